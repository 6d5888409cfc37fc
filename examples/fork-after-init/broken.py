"""Logs torch's build settings, which starts the driver, and then forks a worker."""

import multiprocessing

import torch


def work():
    print("working on", torch.empty(4, device="cuda").device)


if __name__ == "__main__":
    settings = torch.__config__.show()  # reported: fork-after-init
    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join()
