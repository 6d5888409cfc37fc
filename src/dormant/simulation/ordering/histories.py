"""Keeps the uses of each piece of memory, as it passes from one storage to the next."""

import bisect
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ...recording.hooks.wrap import disguise
from . import clocks

ALIAS = "simulated_alias"  # an attribute of a storage that only points at another's memory
MADE_AT = "simulated_line"  # another, with the line that first wrote the storage

# By whether it writes, and then a `Region`'s fields. The values are `races.Use`s, oldest first.
Uses = dict[tuple[Any, ...], Any]


class History:
    """Holds each stream's uses of the memory that starts at one address."""

    __slots__ = ("device", "is_cuda", "owner", "size", "storage", "uses")

    def __init__(self) -> None:
        self.storage: Any = type(None)  # a weak reference, which like this gives None when called
        self.owner: object = None  # a new one for each storage that has had the memory
        self.size = 0
        self.device: Any = "cuda"
        self.is_cuda = True  # until it has an owner, only a graph uses it
        self.uses: dict[clocks.Stream, Uses] = {}

    def inherit(self, other: "History", start: int, end: int) -> None:
        """Copy the uses between two addresses from another history, unless they have ended."""
        for stream, uses in list(other.uses.items()) if other.is_cuda else ():
            ended = clocks.host.get(stream, 0)
            pairs = [
                (key, use)
                for key, use in list(uses.items())
                if use.step.time > ended and use.start < end and start < use.end
            ]
            pairs += self.uses.get(stream, {}).items()
            self.uses[stream] = dict(sorted(pairs, key=lambda pair: pair[1].step.time))


_histories: dict[int, History] = {}
_starts: list[int] = []  # of those that have a size, in order
lock = threading.RLock()
before_resize: list[Callable[[Any], None]] = []  # each is given the storage


def history_of(tensor: Any) -> History | None:
    storage = tensor.untyped_storage()
    history = _histories.get(storage.data_ptr())
    return history if history and history.storage() is storage else None


def history_at(address: int, among: Iterable[History] | None = None) -> History | None:
    """Return the history of the live storage that holds an address, if it is known."""
    if among is None:  # only the last that starts at or before the address can hold it
        with lock:
            index = bisect.bisect_right(_starts, address)
            among = [_histories[_starts[index - 1]]] if index else []
    for history in among:
        if (storage := history.storage()) and 0 <= address - storage.data_ptr() < storage.nbytes():
            return history
    return None


def _place(start: int, size: int) -> History:
    history = _histories.setdefault(start, History())
    if not history.size:
        bisect.insort(_starts, start)
    history.size = size
    return history


def _take_over(start: int, end: int) -> History:
    """Return a history for a range, with the uses of the freed blocks that it overlaps."""
    own = History()
    if (aliased := _histories.get(start)) and not aliased.size:
        own.inherit(aliased, start, end)
    first, last = max(bisect.bisect_left(_starts, start) - 1, 0), bisect.bisect_left(_starts, end)
    for at in _starts[first:last]:
        other = _histories[at]
        # First, because an old torch crashes on a storage that another thread is just freeing.
        if (other_end := at + other.size) <= start:
            continue
        if at != start and (storage := other.storage()) is not None and storage.data_ptr() == at:
            continue
        own.inherit(other, start, end)
        if other_end > end and end not in _histories:
            _place(end, other_end - end).inherit(other, end, other_end)
        if at < start:
            other.size = start - at
        elif at > start:
            del _histories[at], _starts[bisect.bisect_left(_starts, at)]
    history = _place(start, end - start)
    history.uses = own.uses
    return history


def of_freed_memory(start: int, end: int) -> History:
    """Return a history for a range whose storage has gone."""
    history = _take_over(start, end)
    history.storage, history.owner = type(None), object()
    return history


def adopt(storage: Any) -> History:
    """Return the history of a storage's memory, and make the storage its owner."""
    history = _histories.get(address := storage.data_ptr())
    if history and history.storage() is storage and history.size == storage.nbytes():
        return history
    if hasattr(storage, ALIAS) or not (size := storage.nbytes()):
        return history or _histories.setdefault(address, History())
    if not history or history.size != size:
        with lock:
            history = _take_over(address, address + size)
    # Only torch's own allocator for CUDA hands memory out again without waiting for its users.
    is_cuda = storage.device.type == "cuda"
    if not (is_cuda and history.is_cuda):
        history.uses = {}
    history.storage, history.owner = weakref.ref(storage), object()
    history.device, history.is_cuda = storage.device, is_cuda
    return history


def follow_resizing() -> None:
    """Count a resized storage as a new one, though it may well get its old address back."""
    resize = torch.UntypedStorage.resize_

    def resize_(storage: Any, size: int) -> Any:
        if storage.nbytes() and (history := _histories.get(storage.data_ptr())):
            history.storage = type(None)
        for listener in before_resize:
            listener(storage)
        return resize(storage, size)

    torch.UntypedStorage.resize_ = disguise(resize_, resize)


if hasattr(os, "register_at_fork"):  # a thread that is now gone may have held it
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
