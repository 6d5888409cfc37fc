"""Implements `copy_` to, from and between devices, and waits where torch's CUDA copy does."""

import weakref
from functools import cache, partial
from typing import Any

import torch

from ... import torch_compat
from .. import dry_run, host_memory, launches
from ..callers import current_line
from ..dry_run import copies as dry_copies
from ..memory import tracking
from ..ordering import aliases, backlog, clocks, host_tensors, races
from ..ordering.waits import Kind
from ..protocol import Backend
from . import host, host_code

NAME = "aten::copy_"

_keys_above_kernels = cache(torch_compat.keys_above_kernels)


def copy_(backend: Backend, target: Any, source: Any, non_blocking: bool = False) -> Any:
    if not isinstance(source, torch.Tensor):  # a number that stood for one
        return target.fill_(source)
    with torch_compat.without_torch_function():
        launches.unprofiled(_launch, backend, target, source, non_blocking)
    return target


def _launch(backend: Backend, target: Any, source: Any, non_blocking: bool) -> None:
    index = (target if source.is_cpu else source).get_device()
    backend.launch(index)
    own = host_code.of(NAME) if backend.shares_host_code(NAME) else None
    given = {"self": target, "src": source, "non_blocking": non_blocking}
    _enqueue(backend, target, source, non_blocking, bool(own and own(given).host_waits))
    tracking.note(index, current_line(), (target, source))


def _is_direct(on_host: Any, on_device: Any) -> bool:
    """Return True if the copy uses the CPU tensor's own memory, and not a temporary buffer."""
    layouts = [(each.shape, each.stride(), each.dtype) for each in (on_host, on_device)]
    is_alike = layouts[0] == layouts[1] and on_host.stride() == host.dense_strides(on_host)
    return bool(on_host.is_contiguous() or is_alike)


def _are_plain_and_apart(target: Any, source: Any) -> bool:
    """Return True if quick views will do, which hide that two tensors overlap."""
    if len(host.dense_among((target, source))) < 2 or target.is_quantized or source.is_quantized:
        return False
    return target.untyped_storage() is not source.untyped_storage()


def _copy(
    step: races.Step, target: Any, source: Any, blocks: bool, is_pinned: bool, receivers: list[Any]
) -> None:
    host_memory.require("a copy", host.dense_among([target]))
    is_now = blocks or not backlog.holds_up(step.stream)
    if is_now and _are_plain_and_apart(target, source):
        with torch_compat.without_dispatch_keys(_keys_above_kernels()):
            host.quick_view(target).copy_(host.quick_view(source))
        return
    storages: dict[int, Any] = {}
    written, read = host.view(target, storages), host.view(source, storages)
    if is_now:
        written.copy_(read)
    else:
        written.to("meta").copy_(read.to("meta"))  # the host is told at once if they do not fit
        read = read.clone() if source.is_cpu and not is_pinned else read
        launches.run_in_turn(step, partial(written.detach().copy_, read.detach()), *receivers)


def _enqueue(
    backend: Backend, target: Any, source: Any, non_blocking: bool, has_waited: bool
) -> None:
    index = (target if source.is_cpu else source).get_device()
    on_host = target if target.is_cpu else source if source.is_cpu else None
    is_pinned = on_host is not None and non_blocking and on_host.is_pinned()
    # The driver finishes a copy to ordinary memory before it returns, and stages one from it.
    blocks = on_host is not None and (not non_blocking or (target.is_cpu and not is_pinned))
    if (blocks := blocks and target.numel()) and not has_waited:
        backend.before_host_wait(index)
    if capture := backend.current_capture(index):
        capture.add(_enqueue, (backend, target, source, non_blocking, False), {})
        return
    receivers = []
    if on_host is None and target.get_device() != index:  # each device waits for the other
        backend.launch(target.get_device())
        receivers = [launches.current_stream(backend, target.get_device())]
        launches.current_stream(backend, index).wait(receivers[0].clock)
    step = launches.enqueue(backend, index, "copy", Kind.REAL if blocks else Kind.OPTIONAL)
    if is_pinned and target.is_cpu:
        step = step._replace(target=weakref.ref(target.untyped_storage()))
    if dry_run.IS_ON and (write := dry_copies.in_place_of(target, source)):
        launches.run_in_turn(step, write, *receivers)
    else:
        _copy(step, target, source, blocks, is_pinned, receivers)
    for tensor, writes in ((source, False), (target, True)):
        if not tensor.is_cpu:
            races.use(step, tensor, writes)
        elif is_pinned and _is_direct(tensor, source if writes else target):
            races.use(step, tensor, writes)
            host_tensors.watch(tensor, backend.catch_up)
            if writes:
                host_tensors.note_download(tensor, step.line)
            elif tensor.numel():
                aliases.note_upload(step, tensor)
    for receiver in receivers:
        receiver.wait(step.stream.clock)
    if blocks:
        clocks.wait_on_host(step.stream.clock)
