"""NCCL needs CUDA."""

import torch.distributed as dist


def connect():
    dist.init_process_group("nccl")  # reported: hardcoded-backend
