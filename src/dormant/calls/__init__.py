"""What each framework call does to the driver, when it is the first call in a process.

The recorder loads it into watched programs, so it imports next to nothing. A name that ends in `.*`
stands for the other functions in that namespace. `spellings` has more, for readers of source.
"""

from . import jax, others, torch
from .call import CONTEXT, FORK_FLAG, INITIALISE, NOTHING, NVML_SWITCH, QUERY, WATCHED_MODULES, Call
from .others import NO_DEVICE_ERRORS, RUNTIMES, TITLES
from .torch import PLUGIN_BACKENDS

__all__ = [
    "CALLS",
    "CONTEXT",
    "FORK_FLAG",
    "FORK_REFUSALS",
    "FRAMEWORKS",
    "INITIALISE",
    "NOTHING",
    "NOT_INITIALIZED",
    "NO_CUDA_ERRORS",
    "NO_DEVICE_ERRORS",
    "NVML_SWITCH",
    "PLUGIN_BACKENDS",
    "QUERY",
    "RUNTIMES",
    "TITLES",
    "WATCHED_MODULES",
    "Call",
    "row_for",
]

# A finding points at the line that called into these, unless one is itself being judged.
FRAMEWORKS = frozenset(
    {"torch", "torch_npu", "torch_mlu", "torch_musa"}
    | {"jax", "jaxlib", "cupy", "cupy_backends", "numba", "numba_cuda", "triton", "tensorflow"}
    | {"cuda", "pycuda", "pynvml", "dormant", "typing_extensions"}
)

NOT_INITIALIZED = 3  # the error of the driver and the runtime, in a child that was forked too late
FORK_REFUSALS = (*torch.FORK_REFUSALS, *others.FORK_REFUSALS)

# What torch says when it is asked for CUDA where there is none.
NO_CUDA_ERRORS = (
    "no NVIDIA driver",
    "No CUDA GPUs",
    "no CUDA-capable device",
    "CUDA driver version is insufficient",
    "not compiled with CUDA",
    "no attribute '_cuda_",
    "without ATen_cuda",
    "dummy base class",
    "deserialize object on a CUDA device",
    "Tensor not available. Torch not compiled",
)

CALLS = {row.name: row for row in (*torch.ROWS, *jax.ROWS, *others.ROWS)}


def row_for(name: str) -> Call | None:
    namespace, _, last = name.rpartition(".")
    return CALLS.get(name) or (None if last[:1].isupper() else CALLS.get(f"{namespace}.*"))
