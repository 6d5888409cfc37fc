"""Writes what `tune download` would, for a tiny Llama 2, and a few instructions to learn."""

import json
from pathlib import Path

import sentencepiece
import torch
from safetensors.torch import save_file
from torchtune.models.convert_weights import tune_to_hf
from torchtune.models.llama2 import llama2

folder = Path("llama")
folder.mkdir()
sample = {"instruction": "Name a colour.", "input": "", "output": "The sky is blue."}
Path("data.json").write_text(json.dumps([sample] * 8))
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter(sample.values()),
    model_prefix=folder / "tokenizer",
    model_type="char",
    minloglevel=2,
)
torch.manual_seed(0)
model = llama2(64, num_layers=2, num_heads=4, num_kv_heads=4, embed_dim=128, max_seq_len=512)
save_file(tune_to_hf(model.state_dict(), 4, 4, 128), folder / "model.safetensors")
shape = {"num_attention_heads": 4, "num_key_value_heads": 4, "hidden_size": 128}
(folder / "config.json").write_text(json.dumps(shape))
