"""Selects its device first. Run it with: torchrun --nproc-per-node 2"""

import os

import torch

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
step = torch.empty(1, device="cuda")
weights = torch.empty(4, device="cuda")
print("step on", step.device, "and weights on", weights.device)
