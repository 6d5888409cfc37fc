"""The values that hold code: functions, classes and their instances."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field

from ..reading.syntax import dotted
from .scope import Scope
from .values import Value, unwrapped


@dataclass(slots=True, eq=False)
class Function(Value):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    marks: str = ""  # the names of its decorators, as written

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")


@dataclass(slots=True, eq=False)
class Class(Value):
    node: ast.ClassDef
    scope: Scope
    metaclass: Value | None
    lineage: "tuple[Class, ...]" = ()  # itself and its ancestors with source, in order of look-up
    foreign: frozenset[str] = frozenset()  # the names of its other ancestors

    @property
    def name(self) -> str:
        return self.node.name

    def defines(self, name: str) -> bool:
        return any(name in ancestor.scope.names for ancestor in self.lineage)

    @property
    def fields(self) -> list[str]:
        return [dotted(inner.target) for inner in self.node.body if type(inner) is ast.AnnAssign]

    @property
    def is_enum(self) -> bool:
        return any(name.startswith("enum.") for name in self.foreign)

    @property
    def members(self) -> list[Value]:
        """Those of an enum."""
        return [v for v in self.scope.names.values() if isinstance(v, Instance) and v.of is self]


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


@dataclass(slots=True, eq=False)
class Pending(Value):
    """A generator or a coroutine. `run` traces it from a scope and a line, and gives an item."""

    run: Callable[[Scope, int], Value]


def is_live(value: Value) -> bool:
    """Whether it is part of the module that is being traced, whose globals are still changing."""
    value = value.of if isinstance(value, Instance) else unwrapped(value)
    return isinstance(value, (Function, Class)) and value.scope.is_live
