"""Holds the call table: what each framework call does to the driver, if it comes first.

The recorder loads it into watched programs, so it imports next to nothing. A name that ends in `.*`
stands for the other functions in that namespace.
"""

from . import jax, others, torch
from .call import Call
from .torch import NVML_SWITCH, PLUGIN_BACKENDS

__all__ = [
    "CALLS",
    "FRAMEWORKS",
    "NVML_SWITCH",
    "PLUGIN_BACKENDS",
    "RUNTIMES",
    "TITLES",
    "Call",
    "row_for",
]

CALLS = {row.name: row for row in (*torch.ROWS, *jax.ROWS, *others.ROWS)}

# A finding points at the line that called into these, unless one is itself being judged.
FRAMEWORKS = frozenset(
    {"torch", "torch_npu", "torch_mlu", "torch_musa"}
    | {"jax", "jaxlib", "cupy", "cupy_backends", "numba", "numba_cuda", "triton", "tensorflow"}
    | {"cuda", "pycuda", "pynvml", "dormant", "typing_extensions"}
)

# How a message names a framework other than torch, by its package.
TITLES = {"jax": "JAX", "cupy": "CuPy", "cupy_backends": "CuPy", "numba": "Numba"}
TITLES |= {"triton": "Triton", "tensorflow": "TensorFlow", "cuda": "CUDA", "pycuda": "PyCUDA"}

# These have a runtime that starts once, and that starts CUDA only if they were built for it.
RUNTIMES = {"jax": "JAX's backend", "tensorflow": "TensorFlow's runtime"}


def row_for(name: str) -> Call | None:
    """Return the row for a dotted name, or else the `.*` row of its namespace."""
    namespace, _, last = name.rpartition(".")
    return CALLS.get(name) or (None if last[:1].isupper() else CALLS.get(f"{namespace}.*"))
