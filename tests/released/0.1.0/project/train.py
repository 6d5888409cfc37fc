import multiprocessing
import os

import torch


def work():
    torch.empty(4, device="cuda")


if __name__ == "__main__":
    torch.cuda.is_available()
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    work()
    multiprocessing.get_context("fork").Process(target=work).start()
