"""Asks when the answer is needed, and through NVML, which leaves the driver asleep."""

import torch


def make_buffer(size):
    return torch.empty(size, device="cuda" if torch.cuda.device_count() else "cpu")
