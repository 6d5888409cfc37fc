"""What the interpreter knows of a value. Anything that it cannot work out is UNKNOWN."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..reading.finder import Location
from ..reading.folded import Folded

if TYPE_CHECKING:
    from .scope import Scope

MAX_OPTIONS = 8


class Value:
    __slots__ = ()


UNKNOWN = Value()
NEVER_RETURNS = Value()  # what a call gives that exits, or is sure to raise


@dataclass(slots=True, unsafe_hash=True)
class Const(Value):
    value: Any
    unless: str = ""  # the condition under which it would be something else


@dataclass(slots=True, unsafe_hash=True)
class Decorated(Value):
    """Stands for whatever is being decorated, so that a decorator is traced once for all uses."""

    is_class: bool


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


@dataclass(slots=True, unsafe_hash=True)
class Choice(Value):
    options: tuple[Value, ...]


@dataclass(slots=True, unsafe_hash=True)
class Items(Value):
    values: tuple[Value, ...]
    is_complete: bool  # a list may have been added to since


@dataclass(slots=True, unsafe_hash=True)
class Table(Value):
    pairs: tuple[tuple[Value, Value], ...]
    is_complete: bool

    def get(self, key: Value, default: Value = UNKNOWN) -> Value:
        if not isinstance(key, Const):
            return UNKNOWN
        found = (v for k, v in self.pairs if isinstance(k, Const) and k.value == key.value)
        return next(found, default if self.is_complete else UNKNOWN)


@dataclass(slots=True, unsafe_hash=True)
class External(Value):
    """Part of a framework or the standard library. `()` in its name is the result of a call."""

    name: str


@dataclass(slots=True, unsafe_hash=True)
class Imported(Value):
    """A module that is found in the file system."""

    location: Location


@dataclass(slots=True, unsafe_hash=True)
class Member(Value):
    """What `from owner import name` binds. It is looked up only if it is used."""

    owner: Value
    name: str


@dataclass(slots=True, unsafe_hash=True)
class Kept(Value):
    """A count of devices in a global variable."""

    value: Value
    holder: str


@dataclass(slots=True, eq=False)
class Later(Value):
    """What an idle call or decorator gives. It is worked out only if it is used."""

    work: Callable[[], Value]


@dataclass(slots=True, eq=False)
class Unopened(Value):
    """A folded function or class. It is parsed and defined only if it is used."""

    node: Folded
    scope: "Scope"
    reads: dict[str, Value]  # what the names in its parts meant where it stands
    opened: Value | None = None  # in a live scope, which no other trace shares


@dataclass(slots=True, eq=False)
class Function(Value):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: "Scope"
    marks: str = ""  # the names of its decorators, as written

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


@dataclass(slots=True, eq=False)
class Class(Value):
    scope: "Scope"
    fields: tuple[str, ...]  # the annotated names
    metaclass: Value | None
    lineage: "tuple[Class, ...]" = ()  # itself and its ancestors with source, in order of look-up
    foreign: frozenset[str] = frozenset()  # the names of its other ancestors


@dataclass(slots=True, eq=False)
class Instance(Value):
    of: Class
    attributes: dict[str, Value] = field(default_factory=dict)
    # Traces are shared, so an instance changes only while it is being made.
    is_being_made: bool = True


@dataclass(slots=True, unsafe_hash=True)
class Super(Value):
    after: Class
    instance: Value


@dataclass(slots=True, unsafe_hash=True)
class Wrapped(Value):
    """`inner`, and what a decorator made of its stand-in."""

    inner: Value
    wrapper: Value


@dataclass(slots=True, unsafe_hash=True)
class Arguments:
    positional: tuple[Value, ...] = ()
    keywords: tuple[tuple[str, Value], ...] = ()
    is_complete: bool = True  # there was no * or ** of unknown contents

    def get(self, position: int | None, *names: str, default: Value = UNKNOWN) -> Value:
        if position is not None and position < len(self.positional):
            return self.positional[position]
        found = (value for name, value in self.keywords if name in names)
        return next(found, default if self.is_complete else UNKNOWN)


NO_ARGUMENTS = Arguments()
ANY_ARGUMENTS = Arguments(is_complete=False)


@dataclass(slots=True, unsafe_hash=True)
class Partial(Value):
    """A bound method, or the result of `functools.partial`."""

    callee: Value
    arguments: Arguments


@dataclass(slots=True, unsafe_hash=True)
class Method(Value):
    """An attribute of something with no source to follow. Unless it is called, it is unknown."""

    owner: Value
    name: str


@dataclass(slots=True, unsafe_hash=True)
class Factory(Value):
    """A dataclass field whose default is made for each instance."""

    callee: Value


@dataclass(slots=True, unsafe_hash=True)
class Workers(Value):
    """A multiprocessing context, a process, a thread or a pool."""

    kind: str
    start_method: str = ""
    name: str = ""
    task: Value = UNKNOWN


@dataclass(slots=True, eq=False)
class Pending(Value):
    """A generator or a coroutine. `run` traces it from a scope and a line, and gives an item."""

    run: "Callable[[Scope, int], Value]"


def options(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Choice) else (value,)


def either(values: Iterable[Value]) -> Value:
    values = list(values)
    if len(values) == 1:
        return values[0]
    distinct = tuple(dict.fromkeys([option for value in values for option in options(value)]))
    if len(distinct) > MAX_OPTIONS:
        return Choice(tuple(dict.fromkeys((*distinct[:MAX_OPTIONS], UNKNOWN))))
    return Choice(distinct) if len(distinct) > 1 else next(iter(distinct), UNKNOWN)


def shallow(value: Value, levels: int = 3) -> Value:
    """Forget what is nested too deep, since comparing it would take exponential time."""

    def is_deep(inner: Value, levels: int) -> bool:
        if isinstance(inner, Table):
            return not levels or any(is_deep(item, levels - 1) for _, item in inner.pairs)
        if isinstance(inner, (Items, Choice)):
            parts = inner.values if isinstance(inner, Items) else inner.options
            return not levels or any(is_deep(part, levels - 1) for part in parts)
        return False

    return UNKNOWN if is_deep(value, levels) else value


def bound(callee: Value, first: Value) -> Value:
    return Partial(callee, Arguments((first,)))


def unwrapped(value: Value) -> Value:
    while isinstance(value, Wrapped):
        value = value.inner
    return value


def is_live(value: Value) -> bool:
    """Whether it is part of the module that is being traced, whose globals are still changing."""
    value = value.of if isinstance(value, Instance) else unwrapped(value)
    return isinstance(value, (Function, Class)) and value.scope.is_live


def texts(value: Value) -> list[str]:
    """The strings that it may be."""
    return [o.value for o in options(value) if isinstance(o, Const) and isinstance(o.value, str)]


def assuming(value: Value, condition: str) -> Value:
    return Const(value.value, value.unless or condition) if isinstance(value, Const) else value


def compute(function: Callable[..., object], *operands: Value) -> Value:
    """Apply one of Python's own operations to constants."""
    if not all(isinstance(operand, (Const, Choice)) for operand in operands):
        return UNKNOWN
    for index, operand in enumerate(operands):
        if isinstance(operand, Choice):
            before, after = operands[:index], operands[index + 1 :]
            return either(compute(function, *before, o, *after) for o in operand.options)
    constants = [operand for operand in operands if isinstance(operand, Const)]
    try:
        result = function(*(constant.value for constant in constants))
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return UNKNOWN
    return constant(result, next((c.unless for c in constants if c.unless), ""))


def constant(value: object, unless: str = "") -> Value:
    # A long text is prose. Forgetting it makes more calls alike, and bounds what is computed.
    return UNKNOWN if isinstance(value, (str, bytes)) and len(value) > 120 else Const(value, unless)
