"""Plans for two workers after it has limited itself to one GPU."""

import functools
import os

import torch


@functools.cache
def gpu_count():
    return torch.cuda.device_count()  # reported: stale-count


print("installed:", gpu_count())
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
print("workers:", gpu_count())
