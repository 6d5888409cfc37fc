"""Computes the functions of libdevice, and of AMD's library of the same purpose."""

import ctypes
import math
import re
import statistics
from collections.abc import Callable

import numpy as np

from . import dtypes
from .arithmetic import Compute, Prepare, fused_multiply_add, high_product, one_by_one
from .dtypes import Array, unsigned
from .ttir import Operation

DIRECTIONS: dict[str, Compute] = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
IN_LIBM = ("lgamma", "tgamma", "remainder", "logb", "j0", "j1", "y0", "y1")
SYMBOL = re.compile(
    r"__(?:nv|ocml|ockl|triton_hip)_(?:fast_)?(\w+?)(?:_(r[nzdu]))?(?:_[fu](?:32|64))?"
)


def _from_libm(name: str) -> Compute:
    def call(*operands: Array) -> Array:
        signature = ctypes.CFUNCTYPE(*[ctypes.c_double] * (1 + len(operands)))
        return one_by_one(signature((name, ctypes.CDLL("libm.so.6"))))(*operands)

    return call


def _normal_quantile(probability: float) -> float:
    if 0 < probability < 1:
        return statistics.NormalDist().inv_cdf(probability)
    return {0.0: -math.inf, 1.0: math.inf}.get(probability, math.nan)


def _of_bits(function: Callable[[str], int]) -> Compute:
    """Return a function of integers from one of their binary digits."""

    def compute(value: Array) -> Array:
        digits = f"0{8 * value.itemsize}b"
        return np.vectorize(lambda x: function(format(x, digits)), [np.uint64])(unsigned(value))

    return compute


_erf, _erfc, _quantile = map(one_by_one, (math.erf, math.erfc, _normal_quantile))


def _inverse_erf(x: Array) -> Array:
    # The quantile loses digits near zero, which a step of Newton's method brings back.
    y = np.copysign(_quantile((1 - np.abs(x)) / 2), x) / math.sqrt(2)
    return np.where(np.abs(x) < 0.5, y - (_erf(y) - x) * np.exp(y * y) * math.sqrt(math.pi) / 2, y)


FUNCTIONS: dict[str, Compute] = {
    **{
        name: getattr(np, name)
        for name in (
            *("abs", "fabs", "floor", "ceil", "trunc", "rint", "sqrt", "cbrt", "hypot", "fmod"),
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "ldexp", "copysign", "i0"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "isnan", "isinf", "isfinite", "signbit"),
        )
    },
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    **{name: _from_libm(name) for name in IN_LIBM},
    **dict.fromkeys(("pow", "powi", "pown"), np.power),
    **dict.fromkeys(("div", "divide"), np.divide),
    **dict.fromkeys(("popc", "popcount"), _of_bits(lambda digits: digits.count("1"))),
    **dict.fromkeys(("mulhi", "mul64hi"), high_product),
    **dict.fromkeys(("umulhi", "umul64hi"), lambda a, b: high_product(unsigned(a), unsigned(b))),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": fused_multiply_add,
    "rcp": np.reciprocal,
    "iabs": np.abs,
    "finite": np.isfinite,
    "nearbyint": np.rint,
    "scalbn": np.ldexp,
    "cyl_bessel_i0": np.i0,
    "round": lambda x: np.trunc(x) + np.trunc(2 * (x - np.trunc(np.nan_to_num(x))).clip(-0.5, 0.5)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "exp10": lambda x: 10**x,
    "sinpi": lambda x: np.sin(np.pi * np.fmod(x, 2)),
    "cospi": lambda x: np.cos(np.pi * np.fmod(x, 2)),
    "fdim": lambda x, y: np.maximum(x - y, 0),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "erf": _erf,
    "erfc": _erfc,
    "erfinv": _inverse_erf,
    "erfcinv": lambda x: -_quantile(x / 2) / math.sqrt(2),
    "normcdf": lambda x: _erfc(-x / math.sqrt(2)) / 2,
    "normcdfinv": _quantile,
    "clz": _of_bits(lambda digits: len(digits) - len(digits.lstrip("0"))),
    "ffs": _of_bits(lambda digits: digits[::-1].find("1") + 1),
    "brev": _of_bits(lambda digits: int(digits[::-1], 2)),
}


def _conversion(source: str, target: str, direction: str, element: str) -> Compute:
    """Return a function such as float2int_rn."""
    if element in dtypes.INTEGERS:
        dtype = np.dtype(f"{'u' if target[0] == 'u' else 'i'}{dtypes.size_of(element)}").type
        return lambda x: dtypes.truncated(DIRECTIONS[direction](x), dtype)
    return unsigned if source[0] == "u" else lambda x: x


def _function(name: str, direction: str, element: str) -> Compute:
    if found := re.fullmatch(r"(float|double|u?int|u?ll)2(float|double|u?int|u?ll)", name):
        return _conversion(found[1], found[2], direction, element)
    # A letter in front or behind gives the type, as in tanhf, fadd, isnand and llabs.
    stems = name, re.sub(r"(f|d|ll)$", "", name), re.sub(r"^(f|d|ll)|f$", "", name)
    for stem in stems:
        if stem in FUNCTIONS:
            return FUNCTIONS[stem]
    raise NotImplementedError(f"libdevice function {name}")


def _call(operation: Operation) -> Compute:
    symbol, element = operation.attribute("symbol"), operation.types[-1].element
    found = SYMBOL.fullmatch(symbol)
    name, direction = (found[1], found[2] or "rn") if found else (symbol, "rn")
    if "_as_" in name:
        return lambda x: dtypes.decoded(x, element)
    if name.startswith("nextafter"):
        return np.nextafter
    function = _function(name, direction, element)
    if direction != "rn" and element == "f64":
        raise NotImplementedError(f"libdevice function {symbol}")

    def call(*operands: Array) -> Array:
        result = function(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in operands))
        if element not in dtypes.INTEGERS and direction != "rn":
            return dtypes.rounded_by(result, element, DIRECTIONS[direction])
        if element in dtypes.INTEGERS and result.dtype.kind == "f":
            result = dtypes.truncated(result, np.int64)
        return dtypes.converted(result, element)

    return call


OPERATIONS: dict[str, Prepare] = {"tt.extern_elementwise": _call}
