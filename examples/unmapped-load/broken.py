"""A checkpoint that was saved from a GPU cannot be loaded without one."""

import torch


def restore(model, path):
    model.load_state_dict(torch.load(path))  # reported: unmapped-load
