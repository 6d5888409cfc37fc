"""Runs on the CPU of a machine that has an NPU, an Intel GPU or a Mac's GPU."""

import torch


def best_device():
    return "cuda" if torch.cuda.is_available() else "cpu"  # reported: cuda-or-cpu
