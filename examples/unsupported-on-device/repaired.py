"""Multiplies in float64, which holds these integers exactly."""

import torch

links = torch.ones(4, 4, dtype=torch.int32, device="cuda")
paths = (links.double() @ links.double()).int()
print(paths.sum().item())
