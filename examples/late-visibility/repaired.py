"""Counts through NVML, so the driver starts only after the variable is set."""

import os

import torch


class Config:
    def __init__(self):
        self.device = "cuda" if torch.cuda.device_count() else "cpu"


config = Config()
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
weights = torch.empty(4, device=config.device)
print("GPUs in view:", torch.cuda.device_count())
