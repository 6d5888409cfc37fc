"""Computes the operations on a whole block: changes of shape, and products of matrices."""

import re

import numpy as np

from . import dtypes
from .arithmetic import Compute, Prepare
from .dtypes import Array, whole
from .ttir import Operation

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)  # the values of four-bit floats
SCALED_FORMATS = {"e4m3": "f8E4M3FN", "e5m2": "f8E5M2"}


def _in_full(operation: Operation, *operands: Array) -> list[Array]:
    """Return the operands at their full sizes, each for the same number of programs."""
    count = max(map(len, operands))
    pairs = zip(operands, operation.types, strict=False)
    return [np.broadcast_to(x, (count, *kind.shape)) for x, kind in pairs]


def _make_range(operation: Operation) -> Compute:
    start, end = int(operation.attribute("start")), int(operation.attribute("end"))
    value = np.arange(start, end, dtype=np.int32)[None]
    return lambda: value


def _splat(operation: Operation) -> Compute:
    shape = (-1,) + (1,) * len(operation.types[-1].shape)
    return lambda x: x.reshape(shape)


def _expand_dims(operation: Operation) -> Compute:
    index = (slice(None),) * (1 + int(operation.attribute("axis"))) + (None,)
    return lambda x: x[index]


def _reshape(operation: Operation) -> Compute:
    source, target = operation.types[0].shape, operation.types[-1].shape
    return lambda x: whole(x, source).reshape(len(x), *target)


def _transpose(operation: Operation) -> Compute:
    order = re.findall(r"array<i32: ([^>]*)>", operation.text)[0].split(",")
    axes = [0, *(1 + int(axis) for axis in order)]
    return lambda x: x.transpose(axes)


def _concatenate(operation: Operation) -> Compute:
    shape = operation.types[0].shape
    return lambda a, b: np.concatenate(np.broadcast_arrays(whole(a, shape), b), 1)


def _gather(operation: Operation) -> Compute:
    axis = int(operation.attribute("axis"))
    last = operation.types[0].shape[axis] - 1

    def gather(source: Array, indices: Array) -> Array:
        source, indices = _in_full(operation, source, indices)
        # An index out of range gives no certain value on a GPU, and no error.
        return np.take_along_axis(source, np.clip(indices.astype(np.int64), 0, last), 1 + axis)

    return gather


def _histogram(operation: Operation) -> Compute:
    shape, (bins,) = operation.types[0].shape, operation.types[-1].shape

    def histogram(values: Array, mask: Array = True) -> Array:
        values, mask = np.broadcast_arrays(whole(values, shape), mask)
        slots = values + bins * np.arange(len(values))[:, None]
        counted = slots[mask & (values >= 0) & (values < bins)]
        return np.bincount(counted, minlength=len(values) * bins).reshape(-1, bins).astype(np.int32)

    return histogram


def _dot(operation: Operation) -> Compute:
    left, right, result = operation.types

    def dot(a: Array, b: Array, total: Array) -> Array:
        a, b = whole(a, left.shape), whole(b, right.shape)
        if result.element not in dtypes.INTEGERS:
            product = np.ascontiguousarray(a) @ np.ascontiguousarray(b)
        else:  # float64 is exact here, and NumPy's product of integers is slow
            product = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
        return dtypes.converted(product + total, result.element)

    return dot


def _unpacked(packed: Array, axis: int) -> Array:
    """Return the two four-bit floats of each byte, with the low one first."""
    codes = np.moveaxis(dtypes.unsigned(packed), axis, -1)
    codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1)
    return np.moveaxis(np.concatenate([E2M1, -E2M1])[codes], -1, axis)


def _scaled(values: Array, scales: Array) -> Array:
    """Multiply each group along the last axis by its scale. An integer is a biased exponent."""
    if scales.dtype.kind == "i":
        exponents = dtypes.unsigned(scales).astype(np.int32)
        scales = np.where(exponents == 255, np.nan, np.ldexp(np.float32(1), exponents - 127))
    return values * np.repeat(scales, values.shape[-1] // scales.shape[-1], -1)


def _dot_scaled(operation: Operation) -> Compute:
    has_scale = [" scale " in part for part in operation.text.split(",")[:2]]

    def dot_scaled(*operands: Array) -> Array:
        blocks = iter(_in_full(operation, *operands))
        sides = []
        for side, is_scaled in zip(("lhs", "rhs"), has_scale, strict=True):
            values, form = next(blocks), operation.attribute(side)
            values = values.swapaxes(-1, -2) if side == "rhs" else values
            if form == "e2m1":
                is_along_k = operation.attribute(f"{side}_k_pack") != "false"
                values = _unpacked(values, -1 if is_along_k else -2)
            elif values.dtype.kind == "i":
                values = dtypes.decoded(values, SCALED_FORMATS.get(form, form.replace("fp", "f")))
            sides.append(_scaled(values, next(blocks)) if is_scaled else values)
        return (sides[0] @ sides[1].swapaxes(-1, -2) + next(blocks)).astype(np.float32)

    return dot_scaled


OPERATIONS: dict[str, Prepare] = {
    "tt.make_range": _make_range,
    "tt.splat": _splat,
    "tt.unsplat": lambda operation: lambda x: x.reshape(-1),
    "tt.broadcast": lambda operation: lambda x: x,
    "tt.expand_dims": _expand_dims,
    "tt.reshape": _reshape,
    "tt.trans": _transpose,
    "tt.cat": _concatenate,
    "tt.join": lambda operation: lambda a, b: np.stack(np.broadcast_arrays(a, b), -1),
    "tt.split": lambda operation: lambda x: [x[..., 0], x[..., -1]],
    "tt.gather": _gather,
    "tt.histogram": _histogram,
    "tt.dot": _dot,
    "tt.dot_scaled": _dot_scaled,
}
