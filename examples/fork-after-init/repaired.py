"""Spawns the worker, so it starts with a driver of its own."""

import multiprocessing

import torch


def work():
    print("working on", torch.empty(4, device="cuda").device)


if __name__ == "__main__":
    settings = torch.__config__.show()
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
