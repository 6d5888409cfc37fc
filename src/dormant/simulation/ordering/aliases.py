"""Finds the other tensors and arrays through which a program can reach pinned memory."""

import ctypes
import gc
import itertools
import weakref
import zlib
from typing import Any

import torch

from ... import torch_compat
from . import clocks, races
from .histories import history_of

# By storage: the tensors that were found over it, and how many users only C++ has.
_known: weakref.WeakKeyDictionary[Any, tuple[weakref.WeakValueDictionary[int, Any], int]]
_known = weakref.WeakKeyDictionary()
# By storage, and then by the first address and the size: the copy, and a checksum of what it sends.
_uploads: weakref.WeakKeyDictionary[Any, dict[tuple[int, int], tuple[races.Step, int]]]
_uploads = weakref.WeakKeyDictionary()


def _plain_tensors(generation: int) -> list[Any]:
    """Return the tensors and parameters of no subclass in a generation of the garbage collector."""
    objects: list[Any] = []
    classes = {id(torch.Tensor), id(torch.nn.Parameter)}
    # These steps are lazy, and all run in one call to C, since another thread must not meet an
    # object of its own in the list.
    fill = map(objects.extend, map(gc.get_objects, [generation]))
    pick = itertools.compress(objects, map(classes.__contains__, map(id, map(type, objects))))
    empty = map(list.clear, [objects])
    return list(itertools.chain(filter(None, fill), pick, filter(None, empty)))


def tensors_over(tensor: Any) -> list[Any]:
    """Return the program's tensors that share this one's storage, such as `.data` and views."""
    storage = tensor.untyped_storage()
    users = torch_compat.storage_users(torch_compat.address_of(storage)) - 1
    found, hidden = _known.get(storage) or (weakref.WeakValueDictionary(), 0)
    for each in (tensor, torch_compat.base_of(tensor)):
        if each is not None:
            found[id(each)] = each
    for generation in range(3):  # the youngest are the fewest
        if len(found) + hidden >= users:
            break
        for other in _plain_tensors(generation):
            is_dense = other.is_cpu and torch_compat.has_storage(other) and not other.is_nested
            if is_dense and other.untyped_storage() is storage:
                found[id(other)] = other
    _known[storage] = found, max(users - len(found), 0)
    return list(found.values())


def forget(tensor: Any) -> None:
    """Stop counting a tensor among those over its storage, since it is about to get another."""
    if torch_compat.has_storage(tensor) and (known := _known.get(tensor.untyped_storage())):
        known[0].pop(id(tensor), None)


def _checksum(start: int, size: int) -> int:
    return zlib.crc32((ctypes.c_char * size).from_address(start))


def note_upload(step: races.Step, tensor: Any) -> None:
    """Checksum what a copy to the device sends, so that a write through NumPy can be noticed."""
    check_uploads(tensor, "alias")
    place = tensor.data_ptr(), tensor.nbytes
    _uploads.setdefault(tensor.untyped_storage(), {})[place] = step, _checksum(*place)


def forget_uploads(tensor: Any) -> None:
    """Drop a tensor's checksums, because a write to it has been seen directly."""
    _uploads.pop(tensor.untyped_storage(), None)


def check_uploads(tensor: Any, kind: str, stack: object = None) -> None:
    """Report each copy that has not ended, and whose bytes have changed since it was enqueued."""
    uploads, history = _uploads.get(tensor.untyped_storage(), {}), history_of(tensor)
    if history is None or any(key[0] for uses in history.uses.values() for key in uses):
        uploads.clear()  # a stream writes the memory too
    for place, (copy, checksum) in list(uploads.items()):
        if clocks.HOST.is_after(copy.stream, copy.time):
            del uploads[place]
        elif (kind == "host" or place[0] == tensor.data_ptr()) and _checksum(*place) != checksum:
            del uploads[place]
            races.report_write(copy, kind, stack)
