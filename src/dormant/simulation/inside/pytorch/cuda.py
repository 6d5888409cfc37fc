"""A CUDA build of torch on the simulated driver. Its allocator, streams and events are its own."""

import ctypes
import os
from typing import Any

import torch

from ..notes import NotSimulatedError, refusal
from . import kernels
from .backend import Backend

_simulated = ctypes.CDLL("libdormant-machine.so")


def _use(index: int) -> None:
    torch._C._cuda_getDevice()
    if _simulated.kernel_results():
        raise NotSimulatedError(
            "a CUDA kernel was launched that dormant's simulated machine cannot run, so the "
            "device's memory does not hold its results. stderr and the report name it."
        )


BACKEND = Backend(
    kind="cuda",
    key="CUDA",
    use=_use,
    generator=lambda index: torch.cuda.default_generators[index],
)


def _switch_off_cudnn() -> None:
    """Underneath only: the program still reads back its own setting."""
    setting = {"enabled": torch._C._get_cudnn_enabled()}
    torch._C._set_cudnn_enabled(False)
    torch._C._get_cudnn_enabled = lambda: setting["enabled"]
    torch._C._set_cudnn_enabled = lambda enabled: setting.update(enabled=enabled)
    torch._use_cudnn_rnn_flatten_weight = lambda: False
    getattr(torch._C, "_set_sdp_use_cudnn", bool)(False)
    flag = vars(type(torch.backends.cudnn))["enabled"]
    flag.getter, flag.setter = torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled


def _broadcast(tensors: list[Any], devices: list[int], buffer_size: int = 0) -> list[list[Any]]:
    return [[tensor.detach().to(device) for tensor in tensors] for device in devices]


def _do_without_nccl_in_data_parallel() -> None:
    torch._C._broadcast_coalesced = _broadcast
    torch._C._broadcast = lambda tensor, devices: [one for [one] in _broadcast([tensor], devices)]
    torch.cuda.nccl.is_available = lambda tensors: False


def _refuse_capture(*args: object, **kwargs: object) -> None:
    raise refusal("a CUDA graph")


def _cover_extensions() -> None:
    load_library = type(torch.ops).load_library

    def load_and_cover(ops: Any, path: str) -> None:
        load_library(ops, path)
        kernels.install_extensions(BACKEND)

    kernels.install_extensions(BACKEND)
    type(torch.ops).load_library = load_and_cover


def _use_plain_segments() -> None:
    """Expandable ones need virtual memory, and change nothing that a program can compute."""
    settings = (os.environ.get(f"PYTORCH{name}_ALLOC_CONF", "") for name in ("", "_CUDA"))
    if any("expandable_segments" in setting for setting in settings):
        change = getattr(torch._C, "_accelerator_setAllocatorSettings", None)
        (change or torch.cuda.memory._set_allocator_settings)("expandable_segments:False")


def started() -> None:
    """torch is initialising CUDA, so the first tensor is yet to be made."""
    kernels.install(BACKEND, like="CUDA")
    kernels.install_other_layouts(BACKEND)
    _cover_extensions()
    _use_plain_segments()
    _switch_off_cudnn()
    _do_without_nccl_in_data_parallel()
    torch.cuda.CUDAGraph.capture_begin = _refuse_capture
    torch._C._cuda_sleep = lambda cycles: None
    if torch.distributed.is_available():
        from . import collectives

        collectives.install(BACKEND)
