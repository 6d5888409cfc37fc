"""A call whose effect is told by a model, and the register of models."""

from collections.abc import Callable
from typing import NamedTuple

from ..events import Event
from .registries import Registries
from .scope import Scope
from .values import ANY_ARGUMENTS, UNKNOWN, Arguments, Value


class Site(NamedTuple):
    """A call that is being modelled."""

    interpreter: Registries
    arguments: Arguments
    scope: Scope
    line: int

    def call(self, callee: Value, arguments: Arguments = ANY_ARGUMENTS) -> Value:
        return self.interpreter.call(callee, arguments, self.scope, self.line)

    def item_of(self, iterable: Value) -> Value | None:
        return self.interpreter.item_of(iterable, self.scope, self.line)

    def emit(self, events: list[Event]) -> Value:
        self.scope.absorb(self.line, events)
        return UNKNOWN


Model = Callable[[Site], Value]
MODELS: dict[str, Model] = {}


def models(*names: str) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        MODELS.update(dict.fromkeys(names, model))
        return model

    return register
