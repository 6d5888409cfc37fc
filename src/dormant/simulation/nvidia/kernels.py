"""Registers the kernels of a simulated NVIDIA GPU with torch, and wraps its synchronising calls."""

from collections.abc import Callable
from ctypes import c_int64, c_size_t, c_void_p
from typing import Any

import torch

from ... import torch_compat
from ...recording.hooks.wrap import disguise
from .. import dry_run, host_memory, launches
from ..callbacks import deferred
from ..cudart import machine
from ..dry_run import values
from ..memory import tracking
from ..operators import dispatcher, extensions, registry
from ..ordering import backlog, histories, races
from ..ordering.waits import Kind
from ..protocol import Backend
from . import autograd_threads

CYCLES_PER_NANOSECOND = 2


def install(backend: Backend) -> None:
    registry.install(backend, like="CUDA", own={"aten::zero_": _zeroing(backend)})
    registry.install_other_layouts(backend)
    extensions.install(backend)
    _catch_up_after_waits(backend)
    torch_compat.fuse_scripts_on_gpu(False)  # TorchScript would compile kernels once it is warm
    torch_compat.cuda_sleep.replace(_sleep)
    _wait_before_freeing()
    histories.follow_resizing()
    autograd_threads.wait_at_exit()
    host_memory.release = _release_freed_pages


def _catch_up_after_waits(backend: Backend) -> None:
    """Update the stream clocks after each `synchronize` or `query`.

    The next kernel would update them too, but the host may read pinned memory, or exit, before it
    launches one.
    """

    def followed(function: Callable[..., Any]) -> Callable[..., Any]:
        def wait(*args: Any) -> Any:
            with deferred:
                result = function(*args)
            backend.catch_up()
            return result

        return disguise(wait, function)

    for name in (torch_compat.cuda_synchronize, torch_compat.accelerator_synchronize):
        if name.is_expected():
            name.replace(followed(name.get()))
    for kind in (torch.cuda.Stream, torch.cuda.Event):
        kind.synchronize, kind.query = followed(kind.synchronize), followed(kind.query)


def _wait_before_freeing() -> None:
    """Make `empty_cache` wait for queued work before it calls cudaFree.

    cudaFree would wait while holding a lock that the queued work may need.
    """

    def preceded(function: Callable[[], None]) -> Callable[[], None]:
        def empty_cache() -> None:
            for task in backlog.tasks()[-1:]:
                backlog.wait(task.clock, Kind.OPTIONAL)
            with deferred:
                function()

        return disguise(empty_cache, function)

    torch_compat.cuda_empty_cache.wrap(preceded)


def _zeroing(backend: Backend) -> dispatcher.Kernel:
    """Return a kernel for `zero_` that gives a contiguous tensor's pages back to the host."""
    by_element = registry.on_the_host("aten::zero_", backend)

    def zero_(tensor: Any) -> Any:
        if not tensor.is_contiguous() or not tensor.numel():
            return by_element(tensor)
        if capture := backend.current_capture(tensor.get_device()):
            capture.add(zero_, (tensor,), {})
            return tensor
        step = launches.enqueue(backend, tensor.get_device(), "zero_", Kind.OPTIONAL)
        races.use(step, tensor, writes=True)
        extent = c_void_p(tensor.data_ptr()), c_size_t(tensor.nbytes)
        launches.run_in_turn(step, lambda: machine().memory_zero(*extent))
        if dry_run.IS_ON:
            values.set_state(tensor, values.Missing(0) if values.is_large(tensor) else None)
        tracking.note(tensor.get_device(), step.line, (tensor,))
        return tensor

    return zero_


def _release_freed_pages() -> None:
    """Give the pages of the allocator's cached blocks back to the host.

    Blocks are skipped if a CUDA graph or a queued kernel may still use them.
    """
    for segment in [] if backlog.tasks() else torch.cuda.memory_snapshot():
        for block in [] if any(segment["segment_pool_id"]) else segment["blocks"]:
            if block["state"] == "inactive":
                machine().memory_zero(c_void_p(block["address"]), c_size_t(block["size"]))


def _sleep(cycles: int) -> None:
    stream = c_void_p(torch.cuda.current_stream().cuda_stream)
    machine().stream_sleep(stream, c_int64(cycles // CYCLES_PER_NANOSECOND))
