"""Wraps torch's collectives and their `Work` objects, to see what NCCL itself is not told.

Each wrapper passes its call on unchanged.
"""

import contextlib
import functools
import os
import sys
import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ... import torch_compat
from ...recording.errors import is_interrupted
from ...recording.hooks.wrap import disguise
from ...recording.tracebacks import without_our_frames
from ..callbacks import deferred
from ..operators.host import tensors_in
from ..ordering import backlog, clocks, histories, races, waits
from ..ordering.waits import Kind, Wait
from . import calls, communicator, departures, expectations, failure, refusals
from .calls import Call

SPELLINGS = {"allreduce": "all_reduce", "allgather": "all_gather", "alltoall": "all_to_all"}
FORMS = ("_coalesced", "_base", "_into_tensor", "_tensor", "_single")
BLOCKING_WAIT = ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")

_calls: weakref.WeakKeyDictionary[Any, Call] = weakref.WeakKeyDictionary()  # by Work


def _public_name(operator: str) -> str:
    name = functools.reduce(str.removesuffix, FORMS, operator.partition("::")[2].strip("_"))
    return SPELLINGS.get(name, name)


def _backend_of(group: Any, device: Any) -> Any:
    is_served = device.type in (each.type for each in torch_compat.device_types_of(group))
    return torch_compat.get_group_backend(group, device) if is_served else None


class Operator:
    """Notes each call to one `torch.ops.c10d` operator, and passes it on to the device's kernel."""

    def __init__(self, name: str) -> None:
        self.op, self.name = torch_compat.operator(name), _public_name(name)
        self.names = [argument.name for argument in torch_compat.schema_of(self.op).arguments]

    def __call__(self, keys: Any, *args: Any, **options: Any) -> Any:
        keys = torch_compat.below_backend_select(keys)
        with torch_compat.without_torch_function():
            given = dict(zip(self.names, args, strict=False))
            tensors = list(tensors_in(args))
            group = dist.ProcessGroup.unbox(given["process_group"])
            backend = _backend_of(group, tensors[0].device) if tensors else None
            call = self._call(group, tensors)
            call.result.is_awaited_by_its_future = torch_compat.waits_for_a_future_at_once(backend)
            expected = expectations.of(call, group, backend, given)
        with calls.making(call), contextlib.ExitStack() as stack:
            if expected:
                wait = Wait(Kind.REAL, lambda: [expected], is_in_torch=True)
                stack.enter_context(waits.noted(wait))
            try:
                with deferred:
                    return self.op.redispatch(keys, *args, **options)
            except Exception as error:
                expectations.withdraw(call)
                failure.note_torchs_check(error, f"{call.name}()")
                refusals.note(error, backend)
                raise

    def _call(self, group: Any, tensors: list[Any]) -> Call:
        call = Call(self.name, calls.name_of(group), calls.ranks_of(group))
        if outer := calls.current.call:
            call.result = outer.result
        if tensors:
            own = tensors[-1] if self.name in ("all_gather", "gather", "all_to_all") else tensors[0]
            call.dtype, call.shape = own.dtype, own.shape
        if dense := [t for t in tensors if t.is_cuda and t.layout is torch.strided and t.numel()]:
            races.expect_other_streams()
        call.memory = [histories.adopt(tensor.untyped_storage()) for tensor in dense]
        return call


def _put_in_place(kind: type, name: str, wrapper: Any) -> None:
    """Replace a pybind11 method. The wrapper takes its name, or it would count as an override."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=name)
    setattr(kind, name, disguise(without_our_frames(wrapper), getattr(kind, name)))


def _watch_method(name: str) -> None:
    """Wrap a ProcessGroup method, to remember which call made each `Work` that it returns."""
    original = getattr(dist.ProcessGroup, name)

    def method(group: Any, *args: Any, **options: Any) -> Any:
        call = Call("", calls.name_of(group), calls.ranks_of(group))
        call.result.is_in_python = True
        with calls.making(call), deferred:
            work = original(group, *args, **options)
        if name == torch_compat.END_COALESCING:
            expectations.batches.discard(call.group)
        if isinstance(work, dist.Work):
            _calls[work] = call
        return work

    _put_in_place(dist.ProcessGroup, name, method)


def _watch_batches(start: Callable[..., None]) -> Callable[..., None]:
    def start_batch(group: Any, device: Any) -> None:
        expectations.batches.add(calls.name_of(group))
        start(group, device)

    return disguise(start_batch, start)


def _watch_shutdown(original: Callable[..., None]) -> None:
    def shutdown(group: Any) -> None:
        name = calls.name_of(group)
        for each in [each for each in communicator.live if each.group == name]:
            if is_interrupted():  # the other ranks may never make the last calls
                each.leave("")
            backlog.synchronize(each.clock)  # torch would poll, where that cannot be seen
        with deferred:
            original(group)

    _put_in_place(dist.ProcessGroup, "shutdown", shutdown)


def _tell_host(clock: clocks.Clock) -> None:
    """Order the host after a finished collective, which torch only polled and did not wait for."""
    if not backlog.ahead_of(clock):
        clocks.wait_on_host(clock)


def note_poll(clock: clocks.Clock, has_ended: bool) -> None:
    """Note an answer of `is_completed`, and raise if the collective needs a rank that has left."""
    if has_ended:
        _tell_host(clock)
    else:
        departures.judge(Wait(Kind.REAL, lambda: backlog.underway(clock)))
    backlog.raise_error()


def _hold_stream(result: calls.Result) -> None:
    """Order the current stream after a collective. torch skips that if it has seen it end."""
    if result.current_stream:
        result.current_stream().wait(result.clock)


def _blocks_in_wait(result: calls.Result) -> bool:
    switches = (os.environ.get(name, "").lower() for name in BLOCKING_WAIT)
    return result.is_barrier or any(switch in ("1", "y", "yes", "t", "true") for switch in switches)


def _watch_works() -> None:
    wait_for, ask, make_future = dist.Work.wait, dist.Work.is_completed, dist.Work.get_future

    def wait(work: Any, *args: Any, **options: Any) -> Any:
        result = _calls[work].result if work in _calls else calls.Result()
        has_timeout = any((*args, *options.values()))
        blocks = has_timeout or _blocks_in_wait(result)
        own = Wait(Kind.REAL, result.obstacles, id(sys._getframe()), is_in_torch=True)
        is_certain = not has_timeout and (blocks or result.expected)
        with waits.noted(own) if is_certain else contextlib.nullcontext(), deferred:
            answer = wait_for(work, *args, **options)
        if blocks or own.error:
            backlog.raise_error()
            _tell_host(result.clock)
        _hold_stream(result)
        return answer

    def get_future(work: Any) -> Any:
        future = make_future(work)
        if (call := _calls.get(work)) and call.result.is_awaited_by_its_future:
            _hold_stream(call.result)
        return future

    def is_completed(work: Any) -> Any:
        answer = ask(work)
        if (call := _calls.get(work)) and call.result.clock:
            note_poll(call.result.clock, answer)
        return answer

    _put_in_place(dist.Work, "wait", wait)
    _put_in_place(dist.Work, "get_future", get_future)
    _put_in_place(dist.Work, "is_completed", is_completed)


@functools.cache
def install() -> Any:
    """Put the wrappers in place, and return the library that keeps the kernels registered."""
    library = torch.library.Library("c10d", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        for name in torch_compat.collective_operators():
            if "process_group" in (operator := Operator(name)).names:
                library.impl(operator.op, operator, "BackendSelect", with_keyset=True)
    for name, value in list(vars(dist.ProcessGroup).items()):
        if callable(value) and "-> c10d::Work" in (value.__doc__ or ""):
            _watch_method(name)
    torch_compat.start_coalescing.wrap(_watch_batches)
    if shutdown := getattr(dist.ProcessGroup, "shutdown", None):  # torch 2.6 has none
        _watch_shutdown(shutdown)
    _watch_works()
    return library
