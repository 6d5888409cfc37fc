"""Runs assignments, and notes the counts of devices that variables keep."""

import ast
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..events import LOCAL, SHOWN, UNSET, Kind
from ..reading.syntax import (
    dotted,
    last_name,
)
from . import environment, frameworks
from .environment import ENVIRON
from .expressions import Expressions
from .objects import Instance, Pending
from .operators import operate, plain
from .scope import Flow, Scope
from .sight import Sight
from .values import (
    UNKNOWN,
    Const,
    Items,
    Kept,
    Origin,
    Table,
    Value,
    either,
    options,
    shallow,
)

SHOWS = ("print", "debug", "info", "warning")


class Entry(NamedTuple):
    registry: Origin
    key: Value
    value: Value


def _holds_a_call(node: ast.expr) -> bool:
    match node:
        case ast.Name() | ast.Constant():
            return False
        case ast.Subscript(_, inner) | ast.Attribute(inner):
            return _holds_a_call(inner)
        case ast.BinOp(left, _, right):
            return _holds_a_call(left) or _holds_a_call(right)
        case ast.Tuple(elements) | ast.List(elements):
            return any(map(_holds_a_call, elements))
    return True


def _kept(value: Value, holder: str, mark: int, scope: Scope) -> Value:
    """The value, noted as a count if one has been taken since `mark`."""
    kept = frameworks.kept_in(holder, scope.events[mark:])
    scope.events += kept
    return Kept(value, holder) if kept else value


def _is_tested(name: str, scope: Scope) -> bool:
    """Whether a function of the scope's module branches on the name, as a cache does."""
    branches = (node for node in ast.walk(scope.module.tree) if isinstance(node, ast.If))
    return any(dotted(part) == name for n in branches for part in (n.test, *_operands(n.test)))


def _operands(test: ast.expr) -> list[ast.expr]:
    return [part for part in ast.iter_child_nodes(test) if isinstance(part, ast.expr)]


class Assignments(Expressions):
    sight: Sight | None = None  # None while a module is traced as an import
    entries: list[Entry] | None = None  # while registries are being filled

    @property
    def follows_main(self) -> bool:
        return self.sight is not None

    @contextmanager
    def as_an_import(self, entries: list[Entry] | None = None) -> Iterator[None]:
        """For what is shared by all traces."""
        before = self.sight, self.entries
        self.sight, self.entries = None, entries
        try:
            yield
        finally:
            self.sight, self.entries = before

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope.names[name] = value
                if name in scope.globals:
                    scope.globals[name].append(value)
            case ast.Tuple(elements) | ast.List(elements):
                rows = [self._unpack(o, target, len(elements), scope) for o in options(value)]
                for element, parts in zip(elements, zip(*rows, strict=True), strict=True):
                    self.assign(element, either(parts), scope)
            case ast.Starred(inner):
                self.assign(inner, UNKNOWN, scope)
            case ast.Attribute(owner_node, name):
                owner = self.evaluate(owner_node, scope)
                if isinstance(owner, Instance) and owner.is_being_made:
                    owner.attributes[name] = either([owner.attributes.get(name, value), value])
                if isinstance(owner_node, ast.Name):
                    scope.names[dotted(target)] = value
            case ast.Subscript(owner_node, key_node):
                owner, key = self.evaluate(owner_node, scope), self.evaluate(key_node, scope)
                if owner == ENVIRON:
                    scope.absorb(target.lineno, environment.writes([(key, value)]))
                elif isinstance(owner, Table) and (name := dotted(owner_node)):
                    self.store(owner, plain(key), value)
                    pairs = (plain(key), shallow(value)), *owner.pairs
                    scope.names[name] = Table(pairs, False, owner.origin)

    def _unpack(self, value: Value, node: ast.expr, count: int, scope: Scope) -> Sequence[Value]:
        item = self.item_of(value, scope, node.lineno) or UNKNOWN
        if isinstance(value, Items) and len(value.values) == count:
            return value.values
        return [item if isinstance(value, Pending) else UNKNOWN] * count

    def _on_Global(self, node: ast.Global, scope: Scope) -> None:
        scope.globals = {**{name: [] for name in node.names}, **scope.globals}

    def _on_Assign(self, node: ast.Assign, scope: Scope) -> Flow:
        self._store(node.targets, node.value, scope)
        return Flow.ON

    def _on_AnnAssign(self, node: ast.AnnAssign, scope: Scope) -> None:
        if node.value:
            self._store([node.target], node.value, scope)
        if scope.is_body and not scope.is_muted:
            self.annotation(node.annotation, scope)

    def annotation(self, node: ast.expr | None, scope: Scope) -> None:
        # Few hold a call, and looking up the names in the others would load many modules.
        if node and _holds_a_call(node) and not scope.module.defers_annotations:
            self.evaluate(node, scope)

    @abstractmethod
    def evaluate_for_later(self, node: ast.expr, scope: Scope) -> Value:
        """Trace the expression, but put off working out its value if that saves anything."""

    def _store(self, targets: list[ast.expr], node: ast.expr, scope: Scope) -> None:
        mark = len(scope.events)
        can_wait = scope.is_body and not any(isinstance(t, (ast.Tuple, ast.List)) for t in targets)
        value = self.evaluate_for_later(node, scope) if can_wait else self.evaluate(node, scope)
        if len(scope.events) > mark and isinstance(targets[0], ast.Subscript):
            # A count that goes into choosing the devices is meant to be the whole machine's.
            scope.revise(mark, lambda e: e._replace(kind=Kind.CLEAR) if e.kind is Kind.REUSE else e)
        elif scope.globals and self.follows_main and (name := dotted(targets[0])) in scope.globals:
            holder = f"{scope.module.path}:global:{name}"
            # Another module's globals stay as they began, so there a cache is seen to fill anew.
            if scope.is_live or len(scope.events) == mark or not _is_tested(name, scope):
                scope.emit(node.lineno, Kind.CLEAR, value=holder)
            value = _kept(value, holder, mark, scope)
        elif len(scope.events) > mark and scope.is_body and (name := dotted(targets[0])):
            value = _kept(value, f"{scope.module.path}:{node.lineno}:{name}", mark, scope)
        elif self.follows_main and any(e.kind is Kind.COUNT for e in scope.events[mark:]):
            holder = f"{scope.module.path}:{LOCAL} {node.lineno}:{dotted(targets[0])}"
            scope.emit(node.lineno, Kind.CLEAR, value=holder)  # each call counts anew
            value = _kept(value, holder, mark, scope)
        for target in targets:
            self.assign(target, value, scope)

    def _weigh_old_counts(self, node: ast.stmt, mark: int, scope: Scope) -> None:
        """A count that stands beside a new one is meant to be old. One that is shown may be."""
        events = scope.events[mark:]
        own = [event for event in events if event.kind is Kind.REUSE and len(event.chain) == 1]
        if not own:
            return
        counts = {e.kind for e in events if e.subject.endswith(".device_count()")}
        is_cached = any(e.kind is Kind.KEEP and e.value.endswith("()") for e in events)
        if Kind.COUNT in counts and not is_cached:
            scope.keep(mark, lambda event: event not in own)
        elif isinstance(node, ast.Expr) and last_name(node.value) in SHOWS:
            scope.revise(mark, lambda e: e._replace(subject=SHOWN) if e in own else e)

    def _on_AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        old, change = self.quietly(node.target, scope), self.evaluate(node.value, scope)
        if old == ENVIRON and isinstance(change, Table):
            return scope.absorb(node.lineno, environment.writes(change.pairs))
        return self.assign(node.target, operate(type(node.op), old, change), scope)

    def _on_Delete(self, node: ast.Delete, scope: Scope) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript) and self.evaluate(target.value, scope) == ENVIRON:
                pair = self.evaluate(target.slice, scope), Const(UNSET)
                scope.absorb(node.lineno, environment.writes([pair]))
