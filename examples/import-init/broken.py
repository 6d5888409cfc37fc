"""Whoever imports this can no longer choose a GPU, or fork."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # reported: import-init


def make_buffer(size):
    return torch.empty(size, device=DEVICE)
