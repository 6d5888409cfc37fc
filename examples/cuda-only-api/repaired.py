"""Waits for whichever accelerator there is."""

import time

import torch

import dormant


def now():
    torch.get_device_module(dormant.accelerator_type()).synchronize()
    return time.perf_counter()
