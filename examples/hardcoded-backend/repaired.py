"""NCCL on CUDA, HCCL on Ascend, and Gloo on a CPU."""

import torch.distributed as dist

import dormant


def connect():
    dist.init_process_group(dormant.distributed_backend())
