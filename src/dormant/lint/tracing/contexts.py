"""Runs `with` blocks: what each context sets for its block, and what it catches."""

import ast
from collections.abc import Callable
from typing import Any

from ..events import RESTORED, Kind
from ..reading.syntax import (
    suppressed_by,
)
from . import environment, frameworks
from .objects import Pending
from .scope import DEFAULT_DEVICE, Flow, Scope
from .statements import Statements, escapes
from .values import (
    NO_ARGUMENTS,
    UNKNOWN,
    Const,
    External,
    Value,
    texts,
)


class Contexts(Statements):
    def _on_With(self, node: ast.With | ast.AsyncWith, scope: Scope) -> Flow:
        exits = [self._enter(item, scope) for item in node.items]
        flow = self.run(node.body, scope)
        for leave in reversed(exits):
            leave()
        return Flow.ON if flow is Flow.RAISED else flow

    _on_AsyncWith = _on_With

    def _enter(self, item: ast.withitem, scope: Scope) -> Callable[[], object]:
        """Enter a context. Returns the function that leaves it."""
        node, line = item.context_expr, item.context_expr.lineno
        manager, later = self.evaluate(node, scope), []
        mark = len(scope.events)
        if isinstance(manager, Pending):  # a generator under contextmanager
            value = manager.run(scope, line)
            events = scope.take(mark)
            pause = next((i for i, e in enumerate(events) if e.kind is Kind.YIELD), len(events))
            scope.events += events[:pause]
            later = [event for event in events[pause:] if event.kind is not Kind.YIELD]
        else:
            enter = self.attribute(manager, "__enter__", scope, line)
            value = self.call(enter, NO_ARGUMENTS, scope, line)
        if item.optional_vars:
            self.assign(item.optional_vars, value, scope)
        # However it does so, a context that is handed a variable sets it for the block.
        pairs = self._variables_in(node, scope)
        scope.absorb(line, environment.writes(pairs))
        mark, default = len(scope.events), scope.names.get(DEFAULT_DEVICE, UNKNOWN)
        if is_device := isinstance(manager, Const):
            scope.names[DEFAULT_DEVICE] = manager

        def leave() -> None:
            if is_device:
                scope.names[DEFAULT_DEVICE] = default
            if manager == External("dormant.defer_init()"):
                scope.revise(mark, frameworks.deferred)
            elif caught := suppressed_by(item):
                scope.keep(mark, lambda event: escapes(event, caught))
            scope.events += later
            scope.absorb(line, environment.writes([(key, Const(RESTORED)) for key, _ in pairs]))

        return leave

    def _variables_in(self, node: ast.expr, scope: Scope) -> list[tuple[Value, Value]]:
        pairs: list[tuple[Value, Any]] = []
        if isinstance(node, ast.Call):
            pairs += [(Const(keyword.arg), keyword.value) for keyword in node.keywords]
            for table in (n for n in node.args if isinstance(n, ast.Dict)):
                keys = (self.quietly(key, scope) if key else UNKNOWN for key in table.keys)
                pairs += zip(keys, table.values, strict=True)
        watched = (p for p in pairs if not environment.WATCHED.isdisjoint(texts(p[0])))
        return [(key, self.quietly(value, scope)) for key, value in watched]
