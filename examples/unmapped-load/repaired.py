"""Loads anywhere, and `load_state_dict` copies to the model's own device."""

import torch


def restore(model, path):
    model.load_state_dict(torch.load(path, map_location="cpu"))
