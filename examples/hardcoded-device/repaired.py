"""The same on CUDA, and right on every other machine."""

import torch

import dormant


def flag(value):
    return torch.tensor([value], device=dormant.accelerator_type())
