"""Python's operators, on values that are only partly known."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from . import frameworks
from .environment import ENVIRON
from .objects import Class, Function, Instance
from .values import (
    AT_LEAST_ONE,
    CUDA_VERSION,
    FALSE,
    NONE,
    OF_THE_BUILD,
    TRUE,
    UNKNOWN,
    Choice,
    Const,
    External,
    Imported,
    Items,
    Partial,
    Table,
    Value,
    Wrapped,
    compute,
    either,
    is_of_the_build,
    texts,
)

COMPARISONS: dict[type, Callable[[Any, Any], object]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
OPERATORS = COMPARISONS | {
    ast.Is: operator.eq,
    ast.In: lambda item, text: item in text,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}
NEGATIONS: dict[type, type] = {ast.IsNot: ast.Is, ast.NotIn: ast.In, ast.NotEq: ast.Eq}
MIRRORS: dict[type, type] = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE}
NEVER_NONE = (Function, Class, Instance, Imported, Items, Table, Partial, Wrapped)
PYTHON_VERSION = External("sys.version_info")
# Values that are known only to lie between two bounds.
RANGES: dict[Value, tuple[Any, Any]] = {
    AT_LEAST_ONE: (1, float("inf")),
    PYTHON_VERSION: ((3, 10), (3, 999)),
}


def truth(value: Value) -> Const | None:
    """Its truth as a constant, or None if that is unknown."""
    match value:
        case Const():
            return Const(bool(value.value), value.unless)
        case Choice():
            truths = list(map(truth, value.options))
            return truths[0] if len({t and t.value for t in truths}) == 1 else None
        case Items(contents, is_complete) | Table(contents, is_complete):
            return Const(bool(contents)) if is_complete else None
        case External(name):
            return TRUE if frameworks.is_function(name) else None
    is_code = isinstance(value, (Function, Class, Imported, Partial, Wrapped))
    return TRUE if is_code or value is AT_LEAST_ONE or value is CUDA_VERSION else None


def negation(value: Value) -> Value:
    return compute(operator.not_, truth(value) or (value if value is OF_THE_BUILD else UNKNOWN))


def plain(value: Value) -> Value:
    """The value of an enum's member, by which it is compared."""
    if isinstance(value, Instance) and value.of.is_enum:
        return value.attributes.get("value", UNKNOWN)
    return value


def _bounds(value: Value) -> tuple[Any, Any] | None:
    return RANGES.get(value) if type(value) in (Value, External) else None


def _compare_range(kind: type, low: Any, high: Any, other: Value) -> Value:
    if isinstance(other, Items) and all(isinstance(part, Const) for part in other.values):
        other = Const(tuple(part.value for part in other.values if isinstance(part, Const)))
    if kind is ast.Eq:
        return FALSE if compute(operator.gt, Const(low), other) == TRUE else UNKNOWN
    answers = {compute(COMPARISONS[kind], Const(end), other) for end in (low, high)}
    return answers.pop() if len(answers) == 1 else UNKNOWN


def operate(kind: type, left: Value, right: Value) -> Value:
    if kind in NEGATIONS:
        return negation(operate(NEGATIONS[kind], left, right))
    if isinstance(left, Choice):
        return either(operate(kind, option, right) for option in left.options)
    if kind is ast.Is and right == NONE and (isinstance(left, NEVER_NONE) or truth(left) == TRUE):
        return FALSE
    left, right = plain(left), plain(right)
    if kind in COMPARISONS and (bounds := _bounds(left)):
        return _compare_range(kind, *bounds, right)
    if kind in COMPARISONS and (bounds := _bounds(right)):
        return _compare_range(MIRRORS.get(kind, kind), *bounds, left)
    if kind is ast.In and right == ENVIRON:
        return either(Const(False, name) for name in texts(left))
    if kind is ast.In and isinstance(right, (Items, Table)) and not is_of_the_build(left):
        return _membership(left, right)
    if kind is ast.Add and isinstance(left, Items) and isinstance(right, Items):
        return Items(tuple(dict.fromkeys(left.values + right.values)), False)
    if kind not in COMPARISONS and any(map(frameworks.is_tensor, (left, right))):
        return frameworks.SOME_TENSOR
    return compute(OPERATORS[kind], left, right) if kind in OPERATORS else UNKNOWN


def _membership(item: Value, container: Items | Table) -> Value:
    if not isinstance(item, Const):
        return UNKNOWN
    keys = container.values if isinstance(container, Items) else [k for k, _ in container.pairs]
    known = [key.value for key in map(plain, keys) if isinstance(key, Const)]
    if item.value in known or (container.is_complete and len(known) == len(keys)):
        return Const(item.value in known, item.unless)
    return UNKNOWN
