"""A tensor on an NPU is not moved, so `numpy()` fails."""


def to_numpy(tensor):
    if tensor.is_cuda:  # reported: cuda-only-test
        tensor = tensor.cpu()
    return tensor.numpy()
