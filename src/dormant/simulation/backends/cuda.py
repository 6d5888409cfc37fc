"""A CUDA build of torch on the native simulation. Its allocator, streams and events are its own."""

import os
from ctypes import c_size_t, c_void_p
from typing import Any

import torch

from ... import torch_compat
from ...hardware import simulated
from .. import collectives
from ..cudart import machine
from ..gaps import NotSimulatedError, record_gap, refusal
from ..operators import extensions, registry
from ..protocol import Backend


def create() -> Backend:
    """Return this backend, or the one in Python where torch or dormant lacks its native half."""
    if not torch_compat.has_cuda() or torch.version.hip:
        reason = f"torch {torch.__version__} is built without CUDA"
    elif simulated.vendor_name():
        reason = "dormant's native libraries are not installed"
    else:
        return Cuda()
    from .cuda_in_python import CudaInPython

    record_gap("python-level", reason)
    return CudaInPython()


class Cuda:
    kind = "cuda"
    dispatch_key = "CUDA"

    def install(self) -> None:
        torch_compat.when_cuda_starts(self._add_kernels)
        extensions.watch_registrations(self)
        collectives.replace_nccl(takes_cpu_tensors=False)

    def launch(self, index: int) -> None:
        torch_compat.cuda_current_device()
        if machine().kernel_results():
            raise NotSimulatedError(
                "a CUDA kernel was launched that dormant's simulated machine cannot run, so the "
                "device's memory does not hold its results. stderr and the report name it."
            )

    def default_generator(self, index: int) -> Any:
        return torch.cuda.default_generators[index]

    def _add_kernels(self) -> None:
        """Run when torch initialises CUDA, which is before it makes the first tensor."""
        registry.install(self, like="CUDA", own={"aten::zero_": self._zeroing()})
        registry.install_other_layouts(self)
        extensions.install(self)
        _switch_off_expandable_segments()
        _switch_off_cudnn()
        _do_without_nccl_in_data_parallel()
        torch.cuda.CUDAGraph.capture_begin = _refuse_capture
        torch_compat.cuda_sleep.replace(lambda cycles: None)
        collectives.install(self)

    def _zeroing(self) -> registry.Kernel:
        """Zero memory in one piece, which gives its pages back to the host."""
        by_element = registry.on_the_host("aten::zero_", self)

        def zero_(tensor: Any) -> Any:
            if not tensor.is_contiguous() or not tensor.numel():
                return by_element(tensor)
            self.launch(tensor.get_device())
            machine().memory_zero(c_void_p(tensor.data_ptr()), c_size_t(tensor.nbytes))
            return tensor

        return zero_


def _switch_off_cudnn() -> None:
    """Switch it off in C++, and let the program still read back its own setting."""
    setting = {"on": torch_compat.get_cudnn_enabled()}
    torch_compat.set_cudnn_enabled(False)
    torch_compat.replace_cudnn_flag(lambda: setting["on"], lambda value: setting.update(on=value))
    torch_compat.flattens_rnn_weights.replace(lambda: False)
    if torch_compat.set_cudnn_attention.is_expected():
        torch_compat.set_cudnn_attention(False)


def _do_without_nccl_in_data_parallel() -> None:
    def broadcast(tensors: list[Any], devices: list[int], buffer_size: int = 0) -> list[list[Any]]:
        return [[tensor.detach().to(device) for tensor in tensors] for device in devices]

    torch_compat.broadcast_coalesced.replace(broadcast)
    torch_compat.broadcast.replace(lambda tensor, devices: [tensor.detach().to(d) for d in devices])
    torch.cuda.nccl.is_available = lambda tensors: False


def _refuse_capture(*args: object, **kwargs: object) -> None:
    raise refusal("a CUDA graph")


def _switch_off_expandable_segments() -> None:
    """They need virtual memory, and change nothing that a program can compute."""
    settings = (os.environ.get(f"PYTORCH{name}_ALLOC_CONF", "") for name in ("", "_CUDA"))
    if any("expandable_segments" in setting for setting in settings):
        torch_compat.set_allocator_settings("expandable_segments:False")
