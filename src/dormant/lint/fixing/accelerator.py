"""Which accelerator to use. This needs only torch, and choosing starts no driver."""

import contextlib
import functools
import importlib
import sys

import torch

# In order of preference: the device type, the package that adds it to torch, and its backend.
_ACCELERATORS = (
    ("npu", "torch_npu", "hccl"),
    ("cuda", None, "nccl"),
    ("mlu", "torch_mlu", "cncl"),
    ("musa", "torch_musa", "mccl"),
    ("xpu", None, "xccl"),
)


@functools.cache
def _load_plugins() -> None:
    for kind, package, _ in _ACCELERATORS:
        if package and not hasattr(torch, kind):
            with contextlib.suppress(ImportError, OSError):  # it is absent, or its driver is
                importlib.import_module(package)


def accelerator_type() -> str:
    """The device type to compute on. It has no index, so it is safe in a constant or a default."""
    _load_plugins()
    for kind, _, _ in _ACCELERATORS:
        # Unlike is_available(), a count leaves the driver asleep.
        if hasattr(torch, kind) and getattr(torch, kind).device_count() > 0:
            return kind
    return "mps" if torch.backends.mps.is_available() else "cpu"


def accelerator_device() -> torch.device:
    """The current device. It follows `set_device`, so do not keep it."""
    kind = accelerator_type()
    if kind in ("cpu", "mps"):
        return torch.device(kind)
    module = getattr(torch, kind)
    return torch.device(kind, module.current_device() if module.is_initialized() else 0)


def distributed_backend() -> str:
    """The torch.distributed backend for `accelerator_type()`."""
    backends = {kind: backend for kind, _, backend in _ACCELERATORS}
    return "gloo" if sys.platform == "win32" else backends.get(accelerator_type(), "gloo")
