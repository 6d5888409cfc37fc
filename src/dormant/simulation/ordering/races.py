"""Remembers which streams have used each storage, and records two uses that nothing orders."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..callers import Line, current_stack, stack_of
from ..gaps import is_first, record
from . import backlog, clocks
from .histories import MADE_AT, History, Uses, adopt, history_at, history_of, lock, of_freed_memory
from .regions import Region

TIDY_EVERY = 256  # distinct uses of one storage by one stream


class Step(NamedTuple):
    """Describes one kernel on a stream, or one use of memory by the host."""

    stream: clocks.Stream
    time: int
    name: str
    line: Line
    kind: str = "kernel"  # or "collective", "host", "array" (NumPy is given it) or "alias"
    target: Callable[[], Any] | None = None  # a weak reference to the storage that a download fills


class Use(NamedTuple):
    step: Step
    is_partial: bool  # it touches only some elements, which depend on the data
    owner: object  # which of the storages that have had this address
    host_waits: int  # how many times the host had waited before it
    start: int
    end: int


OnRace = Callable[[Step, dict[str, Any]], None]


_ignored: set[int] = set()  # threads
# Most programs use one stream, which cannot race with itself. Until a second comes, its uses are
# only listed, which is far quicker.
_only_stream: list[clocks.Stream | None] = [None]  # None before the first, and empty after a second
_unfiled: dict[tuple[Any, ...], tuple[Step, bool, Callable[[], Any]]] = {}


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    """Ignore this thread's uses of memory inside a `with` block."""
    _ignored.add(threading.get_ident())
    try:
        yield
    finally:
        _ignored.discard(threading.get_ident())


def is_in_use(tensor: Any, only_writes: bool = False) -> bool:
    """Return True if a stream may still be using the tensor's storage."""
    history = history_of(tensor)
    return bool(history) and any(
        not clocks.HOST.is_after(stream, use.step.time)
        for stream, uses in list(history.uses.items())  # type: ignore[union-attr]
        for (writes, *_), use in list(uses.items())
        if writes or not only_writes
    )


def report(earlier: Step, fields: dict[str, Any]) -> None:
    """Record a race once. Races over one freed tensor's memory count as the same."""
    if is_first("race", fields["was_freed"] or fields["stack"], earlier.line):
        record("race", **fields)


def report_write(upload: Step, kind: str, stack: object) -> None:
    """Record that the host wrote to pinned memory, through an alias, during a copy from it."""
    earlier = Use(upload, False, None, 0, 0, 0)
    own = earlier._replace(step=upload._replace(kind=kind))
    fields = _describe(own, True, earlier, False, "cpu")
    report(upload, fields | {"name": "numpy", "stack": stack or fields["stack"]})


def use(
    step: Step, tensor: Any, writes: bool, is_partial: bool = False, on_race: OnRace = report
) -> None:
    """Note that a step uses a tensor, and call `on_race` for each use that it races with."""
    if tensor.layout is not torch.strided or tensor.is_nested or not tensor.numel():
        return
    if _ignored and threading.get_ident() in _ignored:
        return
    key = writes, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.itemsize
    storage = tensor.untyped_storage()
    if writes:
        storage.__dict__.setdefault(MADE_AT, step.line)
    if tensor.device.type != "cuda":  # transfer_to_npu makes `is_cuda` true on an NPU
        backlog.keep(step.stream, storage)  # no allocator does so for the stream
    elif _only_stream:
        if step.stream in _only_stream:
            _unfiled[key] = step, is_partial, weakref.ref(storage)
            return
        if _only_stream == [None]:
            _only_stream[0] = step.stream
        else:
            expect_other_streams()
    _note(step, adopt(storage), key, is_partial, on_race)


def expect_other_streams() -> None:
    """Leave the single-stream fast path, and add the uses so far to their histories."""
    if not _only_stream:
        return
    with lock:
        _only_stream.clear()
        uses = sorted(_unfiled.copy().items(), key=lambda item: item[1][0].time)
        _unfiled.clear()
        for key, (step, is_partial, reference) in uses:
            storage, region = reference(), Region(*key[1:])
            if storage is not None and 0 <= region.start - storage.data_ptr() < storage.nbytes():
                history = adopt(storage)
            else:
                history = of_freed_memory(region.start, region.end)
            _note(step, history, key, is_partial, report)


def _forget_unfiled() -> None:
    stream = _only_stream[0] if _only_stream else None
    if stream and clocks.HOST.is_after(stream, stream.clock.get(stream, 0)):
        _unfiled.clear()


clocks.after_host_wait.append(_forget_unfiled)


def use_bytes(
    step: Step, start: int, size: int, writes: bool, among: Iterable[History] | None = None
) -> None:
    """Note a use by a library that is given addresses, if a known storage holds them."""
    expect_other_streams()
    if size and (history := history_at(start, among)):
        _note(step, history, (writes, start, (size,), (1,), 1), False, report)


def _note(
    step: Step, history: History, key: tuple[Any, ...], is_partial: bool, on_race: OnRace
) -> None:
    uses = history.uses.get(step.stream)
    last = uses.pop(key, None) if uses else None  # so that the newest comes last
    end = last.end if last else Region(*key[1:]).end
    own = Use(step, is_partial, history.owner, clocks.HOST.clock.get(clocks.HOST, 0), key[1], end)
    if len(history.uses) > (uses is not None):
        for other, wrote in _unordered(history, key, own):
            on_race(other.step, _describe(own, key[0], other, wrote, history.device))
    if step.stream is clocks.HOST:
        return
    if uses is None:
        uses = history.uses[step.stream] = {}
    elif not last and not len(uses) % TIDY_EVERY:
        _forget_ended(step.stream, uses)
    uses[key] = own


def _forget_ended(stream: clocks.Stream, uses: Uses) -> None:
    ended = clocks.host.get(stream, 0)
    for key, use in list(uses.items()):
        if use.step.time > ended:
            break
        uses.pop(key, None)


def _unordered(history: History, key: tuple[Any, ...], own: Use) -> Iterator[tuple[Use, bool]]:
    """Yield each conflicting use, with whether it wrote. Forget the streams that are done."""
    for stream, uses in list(history.uses.items()):
        if stream is own.step.stream:
            continue
        ended = clocks.host.get(stream, 0)
        pairs = list(uses.items())
        if not pairs or pairs[-1][1].step.time <= ended:
            history.uses.pop(stream, None)
            continue
        ordered = max(ended, own.step.stream.clock.get(stream, 0))
        for other_key, other in reversed(pairs):
            if other.step.time <= ordered:
                break
            if not (other.start < own.end and own.start < other.end and (key[0] or other_key[0])):
                continue
            # The backend keeps a collective's tensors until it ends, and the allocator polls for
            # the end of the uses that it was told of. Only then is the memory reused.
            is_kept = other.owner is not own.owner and (
                other.step.kind == "collective" or other.step.time <= clocks.polled.get(stream, 0)
            )
            is_abandoned = other.step.target and other.step.target() is None  # so it is never read
            if is_kept or is_abandoned:
                uses.pop(other_key, None)
            elif _share_bytes(own, Region(*key[1:]), other, Region(*other_key[1:])):
                yield other, other_key[0]


def _share_bytes(one: Use, region: Region, other: Use, others: Region) -> bool:
    """Return True if two uses are certain to touch the same bytes."""
    if one.is_partial:
        return not other.is_partial and others.covers(region)
    return region.covers(others) if other.is_partial else region.overlaps(others)


def _describe(later: Use, writes: bool, earlier: Use, wrote: bool, device: Any) -> dict[str, Any]:
    return {
        "name": later.step.name,
        "kind": later.step.kind,
        "writes": writes,
        "earlier_name": earlier.step.name,
        "earlier_kind": earlier.step.kind,
        "earlier_writes": wrote,
        "was_freed": earlier.owner is not later.owner,
        "host_waited": later.host_waits > earlier.host_waits,
        "device": str(device),
        "stack": current_stack(),
        "others": [stack_of(earlier.step.line)],
    }
