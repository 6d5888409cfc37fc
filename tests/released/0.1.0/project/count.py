import functools
import os

import torch


@functools.cache
def gpu_count():
    return torch.cuda.device_count()


gpu_count()
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
gpu_count()
