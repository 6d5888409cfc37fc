"""Means to use the second GPU, and gets the first."""

import os

import torch


class Config:
    def __init__(self):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"  # reported: late-visibility


config = Config()
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
weights = torch.empty(4, device=config.device)
print("GPUs in view:", torch.cuda.device_count())
