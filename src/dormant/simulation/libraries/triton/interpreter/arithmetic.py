"""Computes the elementwise operations: arithmetic, comparisons and conversions.

Each function here takes an operation, and returns the function that computes it.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from . import dtypes
from .dtypes import Array, signed, unsigned
from .ttir import Operation, Type

Compute = Callable[..., Any]
Prepare = Callable[[Operation], Compute]


def one_by_one(function: Callable[..., float]) -> Compute:
    return np.vectorize(function, otypes=[np.float64])


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    return a.astype(np.float64 if a.dtype == np.float32 else np.longdouble) * b + c


def high_product(a: Array, b: Array) -> Array:
    """Return the upper half of the product."""
    wide = object if a.itemsize == 8 else np.dtype(f"{a.dtype.kind}8")
    return ((a.astype(wide) * b.astype(wide)) >> 8 * a.itemsize).astype(a.dtype)


def _quotient(a: Array, b: Array) -> Array:
    """Divide as C does, towards zero."""
    return (a - np.fmod(a, b)) // b


ON_FLOATS: dict[str, Compute] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "math.absf": np.abs,
    "math.erf": one_by_one(math.erf),
    "math.fma": fused_multiply_add,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "tt.approx_divf": np.divide,
    "tt.precise_divf": np.divide,
    "tt.precise_sqrt": np.sqrt,
    **{
        f"math.{name}": getattr(np, name)
        for name in ("ceil", "cos", "exp", "exp2", "floor", "log", "log2", "sin", "sqrt", "tanh")
    },
}
ON_BITS = {"arith.andi": np.bitwise_and, "arith.ori": np.bitwise_or, "arith.xori": np.bitwise_xor}
ON_SIGNED: dict[str, Compute] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": _quotient,
    "arith.remsi": np.fmod,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.extsi": lambda x: x,
    "arith.trunci": lambda x: x,
    "arith.sitofp": lambda x: x,
    "math.absi": np.abs,
}
ON_UNSIGNED: dict[str, Compute] = {
    "arith.divui": np.floor_divide,
    "arith.remui": np.fmod,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.shrui": np.right_shift,
    "arith.extui": lambda x: x,
    "arith.uitofp": lambda x: x,
    "tt.mulhiui": high_product,
}
COMPARISONS: dict[str, Compute] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _on_floats(operation: Operation) -> Compute:
    function, element = ON_FLOATS[operation.name], operation.types[-1].element
    return lambda *operands: dtypes.rounded(function(*operands), element)


def _on_integers(operation: Operation) -> Compute:
    name, element = operation.name, operation.types[-1].element
    function, read = (
        (ON_SIGNED[name], signed) if name in ON_SIGNED else (ON_UNSIGNED[name], unsigned)
    )
    return lambda *operands: dtypes.converted(function(*map(read, operands)), element)


def _compare_integers(operation: Operation) -> Compute:
    compare = COMPARISONS[operation.keyword[-2:]]
    read = unsigned if operation.keyword.startswith("u") else signed
    return lambda a, b: compare(read(a), read(b))


def _compare_floats(operation: Operation) -> Compute:
    """Compare floats. With a NaN, an ordered comparison is false and an unordered one true."""
    predicate = operation.keyword
    if predicate in ("oeq", "olt", "ole", "ogt", "oge", "une"):
        return COMPARISONS[predicate[1:]]
    if predicate in ("ord", "uno"):
        return lambda a, b: (np.isnan(a) | np.isnan(b)) == (predicate == "uno")
    compare = COMPARISONS[predicate[1:]]
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), predicate[0] == "u", compare(a, b))


def select(condition: Array, a: Array, b: Array) -> Array:
    """Choose by each element, or for a whole block by a scalar."""
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


def _clamp(operation: Operation) -> Compute:
    if operation.attribute("propagateNan") == "all":
        return lambda x, low, high: np.minimum(np.maximum(x, low), high)
    return lambda x, low, high: np.fmin(np.fmax(x, low), high)


def _between_floats(operation: Operation) -> Compute:
    element = operation.types[-1].element
    if operation.attribute("rounding") == "rtz":
        return lambda x: dtypes.rounded_by(x, element, np.trunc)
    return lambda x: dtypes.rounded(x, element)


def _to_integers(operation: Operation) -> Compute:
    element = operation.types[-1].element
    letter = "u" if operation.name == "arith.fptoui" else "i"
    dtype = np.dtype(f"{letter}{dtypes.size_of(element)}").type
    return lambda x: dtypes.wrapped(dtypes.truncated(x, dtype), element)


def _bitcast(operation: Operation) -> Compute:
    source, target = operation.types
    if source.is_pointer:
        return lambda x: x
    return lambda x: dtypes.decoded(dtypes.encoded(x, source.element), target.element)


def _constant(operation: Operation) -> Compute:
    literal = re.findall(r"(?:dense<)?([^\s>]+)", operation.text)[0]
    kind = operation.types[-1] if operation.types else Type("i1")  # a plain `true` has none
    if literal in ("true", "false"):
        value = np.array([literal == "true"])
    elif kind.element in dtypes.INTEGERS:
        value = dtypes.scalar(int(literal), kind)
    elif literal.startswith("0x"):  # the bits of a float, such as an infinity
        bits = np.array([int(literal, 16)], dtypes.UNSIGNED[dtypes.size_of(kind.element)])
        value = dtypes.decoded(bits, kind.element)
    else:
        value = dtypes.scalar(float(literal), kind)
    value = value.reshape((1,) * (1 + len(kind.shape)))
    return lambda: value


def _poison(operation: Operation) -> Compute:
    """Give zero for a value that the compiler knows not to be used."""
    kind = operation.types[-1]
    if kind.is_descriptor:
        return lambda: np.zeros((1, 1), np.int64)
    return lambda: dtypes.scalar(0, kind).reshape((1,) * (1 + len(kind.shape)))


OPERATIONS: dict[str, Prepare] = {
    **dict.fromkeys(ON_FLOATS, _on_floats),
    **dict.fromkeys(ON_SIGNED | ON_UNSIGNED, _on_integers),
    **dict.fromkeys(ON_BITS, lambda operation: ON_BITS[operation.name]),
    **dict.fromkeys(("arith.truncf", "tt.fp_to_fp"), _between_floats),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _to_integers),
    **dict.fromkeys(("arith.bitcast", "tt.bitcast"), _bitcast),
    "arith.extf": lambda op: lambda x: x.astype(dtypes.HELD_AS[op.types[-1].element], copy=False),
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "arith.select": lambda operation: select,
    "arith.constant": _constant,
    "tt.clampf": _clamp,
    "ub.poison": _poison,
}
