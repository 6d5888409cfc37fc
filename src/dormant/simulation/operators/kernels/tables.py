"""Holds the tables of kernels, and the decorator that adds a kernel to one."""

from collections.abc import Callable
from typing import Any

import torch

Tensor = Any
Kernel = Callable[..., Any]

# These get CPU tensors, by the names in the operator's schema. They may return a wider dtype than
# the operator does only if its host code always runs, and None for a result that nothing reads.
CPU_KERNELS: dict[str, Kernel] = {}
# Given the arguments by name, these return a kernel for a call that the CPU's own does not take.
SPECIAL_CASES: dict[str, Kernel] = {}
# These get the device's tensors, and autograd follows the operators that they call.
COMPOSITES: dict[str, Kernel] = {}


def stands_for(table: dict[str, Kernel], *names: str) -> Callable[[Kernel], Kernel]:
    """Return a decorator that adds a kernel to a table, under each of these aten names."""

    def add(function: Kernel) -> Kernel:
        table.update({f"aten::{name.removeprefix('aten::')}": function for name in names})
        return function

    return add


def widened(tensor: Tensor) -> Tensor:
    """Return a tensor in the dtype in which a GPU accumulates it, or None for None."""
    return tensor if tensor is None or tensor.dtype is torch.float64 else tensor.float()
