"""Takes the global rank for a device, which fails on the second node."""

import os

import torch

torch.cuda.set_device(int(os.environ["RANK"]))  # reported: no-such-device
print(torch.ones(2, device="cuda").device)
