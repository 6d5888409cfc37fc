"""Runs the operations on memory: pointers, loads, stores, atomics and tensor descriptors.

An invalid access is left out, and a load then gives what a masked one would.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import dtypes
from .arithmetic import Compute, Prepare
from .dtypes import Array, unsigned
from .memory import address_of
from .programs import Programs
from .ttir import Operation

Update = Callable[..., Array]

ATOMICS: dict[str, Update] = {
    "add": np.add,
    "fadd": np.add,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "max": np.fmax,
    "min": np.fmin,
    "umax": lambda old, new: np.maximum(unsigned(old), unsigned(new)),
    "umin": lambda old, new: np.minimum(unsigned(old), unsigned(new)),
    "exch": lambda old, new: new,
}


def _element(operation: Operation) -> str:
    return operation.types[0].element


def _chosen(
    programs: Programs, operation: Operation, pointers: Array, mask: Array, writes: bool
) -> tuple[Array, Array, Array]:
    """Return all memory, the indices in it to use, and the mask that picks their elements."""
    locate = programs.launch.memory.locate
    memory, indices, is_valid = locate(operation, pointers[mask], _element(operation), writes)
    if is_valid is not None:
        mask = mask.copy()
        mask[mask.copy()] = is_valid
    return memory, indices, mask


def load(
    programs: Programs, operation: Operation, pointers: Array, mask: Array = None, other: Array = 0
) -> Array:
    element = _element(operation)
    if mask is None or mask.all():
        locate = programs.launch.memory.locate
        memory, indices, is_valid = locate(operation, pointers, element, writes=False)
        if is_valid is None:
            return dtypes.decoded(memory.take(indices), element)
        mask = True
    pointers, mask, other = np.broadcast_arrays(pointers, mask, other)
    memory, indices, mask = _chosen(programs, operation, pointers, mask, writes=False)
    result = other.astype(dtypes.HELD_AS[element])
    result[mask] = dtypes.decoded(memory.take(indices), element)
    return result


def store(
    programs: Programs, operation: Operation, pointers: Array, values: Array, mask: Array = True
) -> None:
    pointers, values, mask = np.broadcast_arrays(pointers, values, mask)
    memory, indices, mask = _chosen(programs, operation, pointers, mask, writes=True)
    memory[indices] = dtypes.encoded(values[mask], _element(operation))


def _turns(indices: Array) -> list[Array]:
    """Split positions into turns, so that no turn has an index twice."""
    order = np.argsort(indices, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])


def _atomic(
    programs: Programs,
    operation: Operation,
    update: Update,
    pointers: Array,
    operands: tuple[Array, ...],
    mask: Array = True,
) -> Array:
    """Update each element in turn, and return what each one found."""
    element, shape = _element(operation), (len(programs.numbers), *operation.types[0].shape)
    pointers, mask, *given = (np.broadcast_to(x, shape) for x in (pointers, mask, *operands))
    memory, indices, mask = _chosen(programs, operation, pointers, mask, writes=True)
    given = [operand[mask] for operand in given]
    result = np.zeros(shape, dtypes.HELD_AS[element])
    if isinstance(update, np.ufunc) and not operation.is_used and memory.dtype == result.dtype:
        # Given all memory, `at` would find that it overlaps the operand, and copy it.
        indices, positions = np.unique(indices, return_inverse=True)
        update.at(totals := memory[indices], positions, given[0])
        memory[indices] = totals
        return result
    found = np.empty(len(indices), result.dtype)
    for turn in _turns(indices):
        found[turn] = old = dtypes.decoded(memory[indices[turn]], element)
        new = dtypes.converted(update(old, *(operand[turn] for operand in given)), element)
        memory[indices[turn]] = dtypes.encoded(new, element)
    result[mask] = found
    return result


def _read_modify_write(
    programs: Programs, operation: Operation, pointers: Array, values: Array, mask: Array = True
) -> Array:
    return _atomic(programs, operation, ATOMICS[operation.keyword], pointers, (values,), mask)


def _compare_and_swap(
    programs: Programs, operation: Operation, pointers: Array, *operands: Array
) -> Array:
    def swap(old: Array, expected: Array, new: Array) -> Array:
        return np.where(unsigned(old) == unsigned(expected), new, old)

    return _atomic(programs, operation, swap, pointers, operands)


def descriptor(base: Array, pads_with_nan: bool, *shape_and_strides: Array) -> Array:
    """Return a tensor descriptor, which is held as a row of these numbers."""
    columns = np.broadcast_arrays(base, np.array([pads_with_nan]), *shape_and_strides)
    return np.stack(columns, -1).astype(np.int64)


def _make_descriptor(operation: Operation) -> Compute:
    pads_with_nan = operation.attribute("padding") == "2"
    return lambda base, *sizes: descriptor(base, pads_with_nan, *sizes)


def _described(operation: Operation, fields: Array, offsets: list[Array]) -> tuple[Array, Array]:
    """Return the pointers and the mask of a block. A gather has an offset for each of its rows."""
    shape, rank = operation.types[0].shape, len(offsets)
    base, _, *sizes = fields.T.reshape(-1, len(fields), *(1,) * rank)
    pointers, mask = base, True
    for axis, offset in enumerate(offsets):
        if offset.ndim == 1:
            offset = offset[:, None] + np.arange(shape[axis])
        index = np.expand_dims(offset, [1 + other for other in range(rank) if other != axis])
        pointers = pointers + index * sizes[rank + axis] * dtypes.size_of(_element(operation))
        mask = mask & (index >= 0) & (index < sizes[axis])
    return pointers, mask


def _descriptor_load(
    programs: Programs, operation: Operation, fields: Array, *offsets: Array
) -> Array:
    pointers, mask = _described(operation, fields, list(offsets))
    other = np.where(fields[:, 1], np.nan, 0).reshape(-1, *(1,) * len(offsets))
    result = load(programs, operation, pointers, mask, other)
    if operation.name == "tt.descriptor_gather":
        return result
    return result.reshape(len(result), *operation.types[-1].shape)  # it may drop axes of size 1


def _descriptor_store(
    programs: Programs, operation: Operation, fields: Array, *operands: Array
) -> None:
    *offsets, values = operands
    pointers, mask = _described(operation, fields, offsets)
    values = values.reshape(len(values), *(1,) * (pointers.ndim - values.ndim), *values.shape[1:])
    if operation.name != "tt.descriptor_reduce":
        store(programs, operation, pointers, values, mask)
        return
    name = operation.keyword
    if name in ("max", "min") and "xui" in operation.text:
        name = f"u{name}"
    _atomic(programs, operation, ATOMICS[name], pointers, (values,), mask)


def _add_to_pointer(operation: Operation) -> Compute:
    size = dtypes.size_of(_element(operation))
    return lambda pointers, offsets: pointers + dtypes.signed(offsets).astype(np.int64) * size


OPERATIONS: dict[str, Prepare] = {
    "tt.addptr": _add_to_pointer,
    "tt.ptr_to_int": lambda operation: address_of,
    "tt.int_to_ptr": lambda operation: lambda addresses: addresses,
    "tt.make_tensor_descriptor": _make_descriptor,
}
# These take the programs and the operation, and then its operands.
EFFECTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("tt.load", "tt.atomic_load"), load),
    **dict.fromkeys(("tt.store", "tt.atomic_store"), store),
    "tt.atomic_rmw": _read_modify_write,
    "tt.atomic_cas": _compare_and_swap,
    **dict.fromkeys(("tt.descriptor_load", "tt.descriptor_gather"), _descriptor_load),
    **{f"tt.descriptor_{name}": _descriptor_store for name in ("store", "scatter", "reduce")},
}
