"""Multiplies integer matrices, which CUDA cannot."""

import torch

links = torch.ones(4, 4, dtype=torch.int32, device="cuda")
paths = links @ links  # reported: unsupported-on-device
print(paths.sum().item())
