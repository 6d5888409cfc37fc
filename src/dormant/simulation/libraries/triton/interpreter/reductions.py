"""Runs the operations that apply a function of the kernel's: reductions, scans and maps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from . import dtypes
from .arithmetic import ON_BITS, ON_FLOATS, ON_SIGNED
from .dtypes import Array
from .programs import Programs
from .ttir import Operation, Region, entry

RunRegion = Callable[[Programs, Region, list[Array]], list[Array]]

# NumPy has these reductions itself.
UFUNCS: dict[str, Any] = {
    name: (ON_FLOATS | ON_SIGNED | ON_BITS)[name]
    for name in (
        *("arith.addf", "arith.mulf", "arith.addi", "arith.muli", "arith.maxsi", "arith.minsi"),
        *("arith.maxnumf", "arith.minnumf", "arith.maximumf", "arith.minimumf", *ON_BITS),
    )
}


def _ufunc(operation: Operation) -> Any:
    """Return NumPy's function, if the region only applies that to its two parameters."""
    block = entry(operation.regions[0])
    first, last = block.operations[0], block.operations[-1]
    is_plain = sorted(first.operands) == sorted(block.parameters) and first.results == last.operands
    is_boolean_sum = operation.types[0].element == "i1" and first.name not in ON_BITS
    return UFUNCS.get(first.name) if is_plain and not is_boolean_sum else None


def _apply(
    run: RunRegion, programs: Programs, operation: Operation, operands: list[Array]
) -> list[Array]:
    """Run the region for each element, as if each were a program of its own."""
    count, shape = len(programs.numbers), operands[0].shape[1:]
    flat = [np.broadcast_to(x, (count, *shape)).reshape(-1) for x in operands]
    elements = programs.only(np.repeat(np.arange(count), math.prod(shape)))
    results = run(elements, operation.regions[0], flat)
    return [np.broadcast_to(x, flat[0].shape).reshape(count, *shape) for x in results]


def _along_the_last_axis(operation: Operation, operands: tuple[Array, ...]) -> list[Array]:
    axis, shape = 1 + int(operation.attribute("axis")), operation.types[0].shape
    return [np.moveaxis(dtypes.whole(x, shape), axis, -1) for x in operands]


def reduce(run: RunRegion, programs: Programs, operation: Operation, *operands: Array) -> Any:
    values = _along_the_last_axis(operation, operands)
    if ufunc := _ufunc(operation):
        return dtypes.converted(ufunc.reduce(values[0], -1), operation.types[0].element)
    while values[0].shape[-1] > 1:  # a block's sizes are powers of two
        pairs = [x[..., 0::2] for x in values] + [x[..., 1::2] for x in values]
        values = _apply(run, programs, operation, pairs)
    return [x[..., 0] for x in values]


def scan(run: RunRegion, programs: Programs, operation: Operation, *operands: Array) -> Any:
    step = -1 if operation.attribute("reverse") == "true" else 1
    values = [x[..., ::step] for x in _along_the_last_axis(operation, operands)]
    if ufunc := _ufunc(operation):
        # A GPU adds in a tree, which loses far less than adding in a row does.
        wide = values[0].astype(np.float64) if values[0].dtype.kind == "f" else values[0]
        values = [dtypes.converted(ufunc.accumulate(wide, -1), operation.types[0].element)]
    else:
        values = [np.broadcast_to(x, (len(programs.numbers), *x.shape[1:])).copy() for x in values]
        for power in range(values[0].shape[-1].bit_length() - 1):
            gap = 1 << power
            pairs = [x[..., :-gap] for x in values] + [x[..., gap:] for x in values]
            combined = [x.copy() for x in _apply(run, programs, operation, pairs)]
            for value, later in zip(values, combined, strict=True):
                value[..., gap:] = later
    axis = 1 + int(operation.attribute("axis"))
    return [np.moveaxis(x[..., ::step], -1, axis) for x in values]


def map_elementwise(
    run: RunRegion, programs: Programs, operation: Operation, *operands: Array
) -> Any:
    """Apply a function that takes `pack` elements of each operand, and gives as many back."""
    pack, shape = int(operation.attribute("pack")), operation.types[0].shape
    packed = [dtypes.whole(x, shape).reshape(len(x), -1, pack) for x in operands]
    results = _apply(run, programs, operation, [x[..., at] for x in packed for at in range(pack)])
    starts = range(0, len(results), pack)
    return [np.stack(results[at : at + pack], -1).reshape(-1, *shape) for at in starts]


OPERATIONS = {"tt.reduce": reduce, "tt.scan": scan, "tt.map_elementwise": map_elementwise}
