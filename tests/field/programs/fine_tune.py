"""An ordinary fine-tuning script. It knows nothing of dormant."""

import json
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

NAME = "distilbert/distilgpt2"
# No two kinds of device draw the same masks, so dropout would hide a real difference.
NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, **NO_DROPOUT)
texts = [f"Rank {n} asked for a device, and the driver slept on. " * 4 for n in range(16)]
rows = [tokenizer(text)["input_ids"][:32] for text in texts]
arguments = TrainingArguments(
    "output",
    max_steps=3,
    per_device_train_batch_size=int(sys.argv[1]),
    logging_steps=1,
    report_to=[],
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=[{"input_ids": r, "labels": r} for r in rows])
trainer.train()
if trainer.is_world_process_zero():
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    print(json.dumps({"device": model.device.type, "losses": losses}))
