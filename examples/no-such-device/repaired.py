"""Takes the rank within the node for a device."""

import os

import torch

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
print(torch.ones(2, device="cuda").device)
