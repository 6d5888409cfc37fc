"""Checks each access of a launch against the memory that it may use.

A pointer's highest bits are a tag, which says what argument it was computed from. A pointer that
was made from an integer has none, and may lead to any live tensor.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .dtypes import Array
from .ttir import Operation

TAG_SHIFT = 52
FIRST_ADDRESS, LAST_ADDRESS = 4096, 1 << 48  # NumPy would take address 0 for no data


@dataclass(eq=False)
class Buffer:
    """A tensor that a kernel is given."""

    name: str
    address: int
    start: int  # of its storage
    end: int
    is_read: bool = False
    written: tuple[int, int] | None = None  # the lowest address, and the end


class Fault(NamedTuple):
    operation: Operation
    address: int
    element_size: int
    buffer: Buffer | None  # that the pointer was computed from
    writes: bool


@functools.cache
def _all_memory(element: str) -> Array:
    dtype = np.dtype(dtypes.STORED_AS[element])
    shape = ((LAST_ADDRESS - FIRST_ADDRESS) // dtype.itemsize,)
    interface = {"version": 3, "data": (FIRST_ADDRESS, False), "shape": shape, "typestr": dtype.str}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _tag(pointers: Any) -> Any:
    return (pointers + (1 << TAG_SHIFT - 1)) >> TAG_SHIFT  # an address may have gone below zero


def address_of(pointers: Any) -> Any:
    return pointers - (_tag(pointers) << TAG_SHIFT)


class Memory:
    """Turns pointers into indices of host memory, and calls `on_fault` for an invalid one.

    `find_allocation` gives the start and the end of the live tensor around an address.
    """

    def __init__(
        self,
        buffers: Sequence[Buffer],
        find_allocation: Callable[[int], tuple[int, int] | None],
        on_fault: Callable[[Fault], None],
    ) -> None:
        self._buffers = dict(enumerate(buffers, 1))
        self._find_allocation, self._on_fault = find_allocation, on_fault
        self._seen_inside: set[tuple[Operation, int]] = set()  # with the tag

    def pointer_to(self, buffer: Buffer) -> int:
        tag = next(tag for tag, each in self._buffers.items() if each is buffer)
        return buffer.address + (tag << TAG_SHIFT)

    def _note(self, operation: Operation, tag: int, low: int, high: int, writes: bool) -> None:
        self._seen_inside.add((operation, tag))
        buffer = self._buffers[tag]
        if writes:
            before = buffer.written or (low, high)
            buffer.written = min(low, before[0]), max(high, before[1])
        else:
            buffer.is_read = True

    def _in_allocations(self, addresses: Array, size: int) -> Array:
        is_valid, unknown = np.zeros(addresses.shape, bool), addresses
        while unknown.size and (span := self._find_allocation(int(unknown[0]))):
            is_inside = (addresses >= span[0]) & (addresses + size <= span[1])
            is_valid |= is_inside
            unknown = unknown[(unknown < span[0]) | (unknown >= span[1])]
        return is_valid

    def _in_buffers(
        self, operation: Operation, tag: int, addresses: Array, size: int, writes: bool
    ) -> Array:
        def inside(buffer: Buffer) -> Array:
            return (addresses >= buffer.start) & (addresses + size <= buffer.end)

        is_valid = inside(self._buffers[tag])
        if is_valid.any():
            own = addresses[is_valid]
            self._note(operation, tag, int(own.min()), int(own.max()) + size, writes)
        # An access that has run on out of its own tensor is wrong, whatever lies next to that. One
        # that is wholly in another argument was given the distance between the two.
        if (operation, tag) not in self._seen_inside:
            for buffer in self._buffers.values():
                is_valid |= inside(buffer)
        return is_valid

    def _judge(self, operation: Operation, pointers: Array, size: int, writes: bool) -> Array:
        """Return which pointers are valid, and report one that is not."""
        tags, addresses = _tag(pointers), address_of(pointers)
        is_valid = np.zeros(pointers.shape, bool)
        for tag in map(int, np.unique(tags)):
            these = tags == tag
            if tag in self._buffers:
                is_valid[these] = self._in_buffers(operation, tag, addresses[these], size, writes)
            elif not tag:
                is_valid[these] = self._in_allocations(addresses[these], size)
        is_valid &= addresses % size == 0
        if not is_valid.all():
            first = int(pointers[~is_valid][0])
            buffer = self._buffers.get(_tag(first))
            self._on_fault(Fault(operation, address_of(first), size, buffer, writes))
        return is_valid

    def locate(
        self, operation: Operation, pointers: Array, element: str, writes: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return all memory as an array, and the indices in it of the valid pointers.

        The third result says which pointers those are, or is None if all are valid.
        """
        memory, is_valid = _all_memory(element), None
        if not pointers.size:
            return memory, pointers, None
        size, lowest = memory.itemsize, int(pointers.min())
        tag = _tag(lowest)
        offset, buffer = tag << TAG_SHIFT, self._buffers.get(tag)
        low, high = lowest - offset, int(pointers.max()) + size - offset
        is_aligned = not np.bitwise_or.reduce(pointers, axis=None) % size
        if buffer and is_aligned and buffer.start <= low and high <= buffer.end:
            self._note(operation, tag, low, high, writes)
        else:
            is_valid = self._judge(operation, pointers, size, writes)
            pointers, offset = address_of(pointers[is_valid]), 0
        return memory, (pointers - (offset + FIRST_ADDRESS)) >> size.bit_length() - 1, is_valid
