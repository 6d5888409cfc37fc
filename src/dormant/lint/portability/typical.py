"""What parameters, attributes and globals hold in a function that is followed for no caller."""

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from ..reading.modules import Module
from ..reading.syntax import FUNCTIONS, AnyFunction, last_name, nested_statements
from ..tracing.machine import ASKED, OF_THE_MACHINE
from ..tracing.objects import Class, Function, Instance
from ..tracing.operators import truth
from ..tracing.scope import Scope
from ..tracing.values import (
    ANY_ARGUMENTS,
    NO_ARGUMENTS,
    UNKNOWN,
    Const,
    Factory,
    Partial,
    Value,
    either,
    options,
    unwrapped,
)
from .answers import is_literal, origins
from .elsewhere import Elsewhere, assigned_in


@dataclass(slots=True, eq=False)
class Typical(Instance):
    """`self` in a method that is followed for no caller in particular."""

    depth: int = 2  # through how many methods an attribute may be worked out


def defaults_of(signature: ast.arguments) -> Iterator[tuple[ast.arg, ast.expr]]:
    positional = [*signature.posonlyargs, *signature.args]
    yield from zip(reversed(positional), reversed(signature.defaults), strict=False)
    pairs = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    yield from ((parameter, default) for parameter, default in pairs if default)


class Typically(Elsewhere):
    def enter_typically(self, node: AnyFunction | ast.Lambda, home: Scope, depth: int = 2) -> Scope:
        """With any arguments. A default counts only if it names CUDA."""
        scope = self.enter(Function(node, home), ANY_ARGUMENTS)
        for parameter, default in defaults_of(node.args):
            if any(map(is_literal, ast.walk(default))):
                scope.names[parameter.arg] = either([self.evaluate(default, home), UNKNOWN])
        marks = set(map(last_name, getattr(node, "decorator_list", ())))
        if isinstance(home.owner, Class) and node.args.args and "staticmethod" not in marks:
            made = Typical(home.owner, {}, False, depth)
            receiver = self.memory.recall((home.owner, depth), lambda: made, made)
            scope.names[node.args.args[0].arg] = home.owner if "classmethod" in marks else receiver
        return scope

    def attribute(self, owner: Value, name: str, scope: Scope, line: int) -> Value:
        if not isinstance(owner, Typical):
            return self.resolve(super().attribute(owner, name, scope, line), scope, line)
        found = [
            self.resolve(value, scope, line)
            for ancestor in (owner.of.lineage if owner.depth else ())
            for value in self._assigned(ancestor, name, owner.depth - 1)
        ]
        if not found or owner.of.defines(name):
            found.append(super().attribute(owner, name, scope, line))
        value = either(found)
        # Other code may set it to anything, unless it is the machine that decides.
        decided = (truth(option) for option in options(value))
        is_settled = any(known and known.unless in OF_THE_MACHINE for known in decided)
        is_data = origins(value) or (truth(value) and not isinstance(unwrapped(value), Partial))
        return either([value, UNKNOWN]) if is_data and not is_settled else value

    def _bind(self, value: Value, of: Class, receiver: Value, scope: Scope, line: int) -> Value:
        if isinstance(value, Factory) and isinstance(receiver, Typical):
            return self.call(value.callee, NO_ARGUMENTS, scope, line)
        return super()._bind(value, of, receiver, scope, line)

    def _global(self, module: Module, name: str) -> Value | None:
        first = super()._global(module, name)
        if name not in module.rebinders:
            return first
        rebound = functools.partial(self._rebound, module, name, first)
        return self.memory.recall((module, name, ast.Global), rebound, None)

    def _rebound(self, module: Module, name: str, first: Value | None) -> Value | None:
        """A global that functions set is unknown, unless it is the machine that decides."""
        home, found = Scope(module), []
        for node in module.rebinders[name]:
            inner = [n for n in ast.walk(node) if isinstance(n, ast.Global) and name in n.names]
            if not set(inner) <= set(nested_statements(node.body)):
                found.append(UNKNOWN)
            elif inner and name in assigned_in(node.body):
                found.append(self._left_by(node, home, 0, name))
        if not found:
            return first
        value = self.resolve(either([*found, *filter(None, [first])]), home, 0)
        known = truth(value)
        return value if known and known.unless in OF_THE_MACHINE else either([value, UNKNOWN])

    def _assigned(self, of: Class, name: str, depth: int) -> Iterator[Value]:
        """What the class's own methods leave in an attribute."""
        setters: dict[str, list[AnyFunction]]
        setters = self.memory.recall((of, Typical), lambda: self._setters(of), {})
        for node in setters.get(name, ()):
            yield self._left_by(node, of.scope, depth, f"{node.args.args[0].arg}.{name}")

    def _setters(self, of: Class) -> dict[str, list[AnyFunction]]:
        setters: dict[str, list[AnyFunction]] = {}
        for node in of.node.body:
            if isinstance(node, FUNCTIONS) and node.args.args:
                for name in dict.fromkeys(assigned_in(node.body)):
                    owner, _, attribute = name.partition(".")
                    if owner == node.args.args[0].arg:
                        setters.setdefault(attribute, []).append(node)
        return setters

    def _left_by(self, node: AnyFunction, home: Scope, depth: int, name: str) -> Value:
        """In an attribute or a global that the function assigns."""

        def run() -> dict[str, Value]:
            scope = self.enter_typically(node, home, depth)
            scope.attributes = {}
            self.run(node.body, scope)
            return scope.attributes | scope.names  # with those of the arms that returned early

        left = self.memory.recall((node, home.owner, depth), run, {name: UNKNOWN})
        return left.get(name, Const(None, ASKED))  # only CUDA gets as far as setting it
