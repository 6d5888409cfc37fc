"""Tests the machine, and only when asked."""

import torch


def capability():
    return torch.cuda.get_device_capability() if torch.cuda.is_available() else None
