"""Every rank leaves a context on GPU 0. Run it with: torchrun --nproc-per-node 2"""

import os

import torch

step = torch.empty(1, device="cuda")  # reported: stray-context
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
weights = torch.empty(4, device="cuda")
print("step on", step.device, "and weights on", weights.device)
