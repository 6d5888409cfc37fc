"""gloo's own groups: their collectives on a device's tensors, and what they wait for."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ... import torch_compat
from ...intercept.wrap import leave_traceback
from .. import launches
from ..operators import host
from ..operators.host import tensors_in
from ..ordering import clocks
from ..protocol import Backend
from . import job, waiting
from .work import finished_work

POINT_TO_POINT = ("send", "recv_", "recv_any_source_")
# No rank leaves these before all have come, or before the root has.
BLOCKING = {"barrier": "barrier", "allreduce": "all_reduce", "allgather": "all_gather"}
BLOCKING |= {"broadcast": "broadcast"}

_in_flight: list[tuple[Any, ...]] = []  # a transfer, and the tensors whose memory it uses
_unnoted: dict[int, Callable[..., None]] = {}  # by thread: notes the wait of its call underway


def on_the_cpu(gloo: Any) -> Any:
    group = dist.ProcessGroup(gloo.rank(), gloo.size())
    kind = dist.ProcessGroup.BackendType.GLOO
    torch_compat.register_group_backend(group, host.CPU, kind, gloo)
    torch_compat.set_default_group_backend(group, kind)
    return group.boxed()


def _viewed(value: Any) -> Any:
    if isinstance(value, list):
        return [_viewed(item) for item in value]
    return host.view(value) if isinstance(value, torch.Tensor) else value


def run(name: str, given: dict[str, Any], group: Any, device: Any, backend: Backend) -> Any:
    """Run a collective on views of the device's memory. Returns its Work."""
    step = launches.enqueue(backend, device.index, name)
    clocks.wait_on_host(step.stream.clock)  # gloo copies to the host first
    viewed = {key: _viewed(value) for key, value in given.items()}
    viewed["process_group"] = on_the_cpu(torch_compat.get_group_backend(group, device))
    result = torch_compat.operator(f"c10d::{name}")(**viewed)
    work = dist.Work.unbox(result[-1] if isinstance(result, tuple) else result)
    if name in POINT_TO_POINT:
        _in_flight[:] = [transfer for transfer in _in_flight if not transfer[0].is_completed()]
        _in_flight.append((work, viewed, given))
        return work
    if note := _unnoted.pop(threading.get_ident(), None):
        note(sys._getframe())
    work.wait()  # the future must hold the device's tensors, and gloo's holds their views
    return finished_work(list(tensors_in(next(iter(given.values())))))


def _note_wait(group: Any, method: str, args: Any, frame: Any, waiter: Any = None) -> None:
    """Count the call, and note whom the thread will wait for, in `waiter` or else in `frame`."""
    if frame.f_globals is not vars(dist.distributed_c10d) or not job.peer_of(dist.get_rank()):
        return
    lane = f"{group.group_name} {method}"
    waiting.host_calls[lane] += 1
    ranks = dist.get_process_group_ranks(group)
    ranks = [ranks[args[-1].rootRank]] if method == "broadcast" else ranks
    peers = [job.peer_of(rank) for rank in ranks if rank != dist.get_rank()]
    needed = [(peer, lane, waiting.host_calls[lane]) for peer in peers if peer]
    action = f"{BLOCKING[method]}() in a gloo group"
    if waiter or not frame.f_locals.get("async_op", True):
        wait = waiting.HostWait(id(waiter or frame), action, needed)
        waiting.host_waits[threading.get_ident()] = wait


def forget_call() -> None:
    """Say that this thread's call has not gone to gloo."""
    _unnoted.pop(threading.get_ident(), None)


def _watched(method: str) -> Callable[..., Any]:
    original = getattr(dist.ProcessGroup, method)

    def call(group: Any, *args: Any, **options: Any) -> Any:
        thread = threading.get_ident()
        waiting.host_waits.pop(thread, None)
        _unnoted[thread] = functools.partial(_note_wait, group, method, args, sys._getframe(1))
        try:
            work = original(group, *args, **options)
        except BaseException as error:
            leave_traceback(error)
            raise
        finally:
            note = _unnoted.pop(thread, None)
            waiting.host_waits.pop(thread, None)
        if note:
            note()
        return work

    call.__name__, call.__doc__ = method, original.__doc__
    return call


def watch_waits() -> None:
    for method in BLOCKING:
        setattr(dist.ProcessGroup, method, _watched(method))
