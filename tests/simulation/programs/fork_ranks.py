"""Runs a program on two ranks that share one import of torch: fork_ranks.py PROGRAM PORT."""

import os
import runpy
import sys

import rare_gc  # noqa: F401
import torch.distributed.fsdp
import torch.multiprocessing

PROGRAM, PORT = sys.argv[1:]


def run(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    runpy.run_path(PROGRAM, run_name="__main__")


os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=PORT)
torch.set_num_threads(1)
torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
