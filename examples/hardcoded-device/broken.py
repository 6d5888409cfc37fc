"""Fails on an NPU, an Intel GPU, a Mac and a CPU."""

import torch


def flag(value):
    return torch.tensor([value], device="cuda")  # reported: hardcoded-device
