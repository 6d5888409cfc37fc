"""Trains distilgpt2 on the best device there is. Prints seconds for a step, and peak memory."""

import resource
import statistics
import time

import torch
from transformers import AutoModelForCausalLM

import dormant

BATCH, LENGTH, STEPS = 4, 128, 5

device = dormant.accelerator_device()
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(device).train()
optimiser = torch.optim.AdamW(model.parameters(), lr=1e-5)
tokens = torch.randint(50000, (BATCH, LENGTH)).to(device)

times = []
for _ in range(STEPS + 1):
    began = time.perf_counter()
    model(tokens, labels=tokens).loss.backward()
    optimiser.step()
    optimiser.zero_grad()
    times.append(time.perf_counter() - began)
print(statistics.median(times[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
