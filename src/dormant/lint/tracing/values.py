"""What the interpreter knows of a value. Anything that it cannot work out is UNKNOWN."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ..reading.finder import Location

MAX_CONSTANTS = 256  # in one choice. The rest become unknown; code is kept however much there is.
MAX_TEXT = 120  # a longer text is prose, and forgetting it bounds what is computed

Origin = tuple[str, int, int]  # the file, line and column of a literal


class Value:
    __slots__ = ()


UNKNOWN = Value()
NEVER_RETURNS = Value()  # what a call gives that exits, or is sure to raise
AN_INDEX = Value()  # a process's rank
AT_LEAST_ONE = Value()  # the count of devices, on a machine that has some
# The CUDA version of torch's wheel, and whatever is worked out from it. It is unknown, but it says
# nothing of the machine: for each outcome of a test on it there is a wheel that has that outcome.
CUDA_VERSION, OF_THE_BUILD = Value(), Value()


@dataclass(slots=True, unsafe_hash=True)
class Const(Value):
    value: Any
    unless: str = ""  # the condition under which it would be something else
    origin: Origin | None = None  # kept for the names of devices, when portability is judged


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


@dataclass(slots=True, unsafe_hash=True)
class Decorated(Value):
    """Stands for whatever is being decorated, so that a decorator is traced once for all uses."""

    is_class: bool


@dataclass(slots=True, unsafe_hash=True)
class Choice(Value):
    options: tuple[Value, ...]


@dataclass(slots=True)
class Items(Value):
    values: tuple[Value, ...]
    is_complete: bool  # a list may have been added to since
    origin: Origin | None = None  # of one that starts empty, and so may be a registry

    def __hash__(self) -> int:
        return hash((len(self.values), self.values[:2], self.values[-1:]))  # in constant time


@dataclass(slots=True, unsafe_hash=True)
class Registered(Value):
    """What other code has put in a registry. It is looked for only if it is called."""

    registry: Origin
    key: Value = UNKNOWN


@dataclass(slots=True)
class Table(Value):
    pairs: tuple[tuple[Value, Value], ...]
    is_complete: bool
    origin: Origin | None = None

    def __hash__(self) -> int:
        return hash((len(self.pairs), self.pairs[:1]))

    def get(self, key: Value, default: Value = UNKNOWN) -> Value:
        added = Registered(self.origin, key) if self.origin else UNKNOWN
        if not isinstance(key, Const):
            return added
        found = (v for k, v in self.pairs if isinstance(k, Const) and k.value == key.value)
        return next(found, default if self.is_complete else added)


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
    """A count of devices in a variable."""

    value: Value
    holder: str


@dataclass(slots=True, eq=False)
class Later(Value):
    """A value that is worked out only if it is used."""

    work: Callable[[], Value]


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

    @property
    def values(self) -> tuple[Value, ...]:
        return (*self.positional, *[value for _, value in self.keywords])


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
    """A field whose default is made for each instance."""

    callee: Value


@dataclass(slots=True, eq=False)
class Parser(Value):
    """An `ArgumentParser`, and also the arguments that it returns."""

    defaults: dict[str, Value] = field(default_factory=dict)


@dataclass(slots=True, unsafe_hash=True)
class Workers(Value):
    """A multiprocessing context, a process, a thread or a pool."""

    kind: str
    start_method: str = ""
    name: str = ""
    task: Value = UNKNOWN


def options(value: Value) -> tuple[Value, ...]:
    return value.options if isinstance(value, Choice) else (value,)


def either(values: Iterable[Value]) -> Value:
    values = list(values)
    if len(values) == 1:
        return values[0]
    distinct = tuple(dict.fromkeys([option for value in values for option in options(value)]))
    if len(distinct) > MAX_CONSTANTS:
        excess = set([option for option in distinct if type(option) is Const][MAX_CONSTANTS:])
        distinct = tuple(dict.fromkeys(UNKNOWN if o in excess else o for o in distinct))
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

    return UNKNOWN if type(value) in (Table, Items, Choice) and is_deep(value, levels) else value


def bound(callee: Value, first: Value) -> Value:
    return Partial(callee, Arguments((first,)))


def unwrapped(value: Value) -> Value:
    while isinstance(value, Wrapped):
        value = value.inner
    return value


def called(value: Value) -> Value:
    """The code that a call of it runs: a method without its receiver and its decorators."""
    return unwrapped(value.callee if isinstance(value, Partial) else value)


def texts(value: Value) -> list[str]:
    """The strings that it may be."""
    return [o.value for o in options(value) if isinstance(o, Const) and isinstance(o.value, str)]


def assuming(value: Value, condition: str) -> Value:
    if isinstance(value, Const) and condition:
        return Const(value.value, value.unless or condition, value.origin)
    return value


def is_of_the_build(value: Value) -> bool:
    return value is CUDA_VERSION or value is OF_THE_BUILD


def compute(function: Callable[..., object], *operands: Value) -> Value:
    """Apply one of Python's own operations to constants."""
    if any(map(is_of_the_build, operands)):
        return OF_THE_BUILD
    if Choice not in map(type, operands):
        return _computed(function, operands)
    each = list(map(options, operands))
    if math.prod(map(len, each)) > MAX_CONSTANTS:
        return UNKNOWN
    return either(_computed(function, chosen) for chosen in itertools.product(*each))


def _computed(function: Callable[..., object], operands: tuple[Value, ...]) -> Value:
    constants = [operand for operand in operands if isinstance(operand, Const)]
    if len(constants) < len(operands):
        return UNKNOWN
    try:
        result = function(*(constant.value for constant in constants))
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return UNKNOWN
    origin = constants[0].origin if isinstance(result, str) else None
    return constant(result, next((c.unless for c in constants if c.unless), ""), origin)


def constant(value: object, unless: str = "", origin: Origin | None = None) -> Value:
    is_prose = isinstance(value, (str, bytes)) and len(value) > MAX_TEXT
    return UNKNOWN if is_prose else Const(value, unless, origin)
