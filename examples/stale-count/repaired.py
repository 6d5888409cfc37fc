"""Counts afresh each time."""

import os

import torch

print("installed:", torch.cuda.device_count())
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
print("workers:", torch.cuda.device_count())
