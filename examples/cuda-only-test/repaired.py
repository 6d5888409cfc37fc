"""Moves a tensor from any accelerator."""

import dormant


def to_numpy(tensor):
    if tensor.device.type == dormant.accelerator_type():
        tensor = tensor.cpu()
    return tensor.numpy()
