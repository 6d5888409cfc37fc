"""Raises wherever there is no CUDA."""

import time

import torch


def now():
    torch.cuda.synchronize()  # reported: cuda-only-api
    return time.perf_counter()
