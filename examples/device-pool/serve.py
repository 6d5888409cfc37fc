"""A config object asks about the GPU, and only then are the workers started.

Forked workers would die here, and ones that set CUDA_VISIBLE_DEVICES themselves could be too late.
Run it with: dormant run --machine 4xh100 -- python serve.py
"""

import torch

import dormant


class Config:
    def __init__(self):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"


def load_shard(config):
    weights = torch.empty(1024, device=config.device)
    (gpu,) = dormant.devices()
    return f"{weights.device} is physical GPU {gpu.physical_index}"


config = Config()
with dormant.DevicePool() as pool:
    for line in pool.map(load_shard, [config] * len(pool.worker_devices)):
        print(line)
