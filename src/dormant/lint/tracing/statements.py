"""Runs statements. Where a test's outcome is unknown it runs every arm, and joins the results."""

import ast
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple

from ...calls.errors import CATCH_ALL, DEVICE_ERRORS
from ..events import AS_MAIN, COMPUTED, IN_CHILD, LOCAL, RESTORED, UNSET, Event, Kind
from ..reading.syntax import (
    Definition,
    dotted,
    is_type_checking,
    last_name,
    names_bound_by,
    names_changed_by,
    nested_statements,
)
from . import environment, frameworks
from .environment import ENVIRON
from .expressions import Expressions, test_at
from .objects import Instance, Pending
from .operators import operate, plain, truth
from .scope import DEFAULT_DEVICE, Scope
from .sight import OWN_CODE, Sight
from .values import (
    FALSE,
    NEVER_RETURNS,
    NO_ARGUMENTS,
    NONE,
    OF_THE_BUILD,
    TRUE,
    UNKNOWN,
    Const,
    External,
    Items,
    Kept,
    Origin,
    Table,
    Value,
    assuming,
    either,
    options,
    shallow,
    texts,
)

IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}


class Flow(Enum):
    ON = auto()
    LEFT = auto()  # by return, break or continue
    RAISED = auto()


class Entry(NamedTuple):
    registry: Origin
    key: Value
    value: Value


def caught_by(handler: ast.ExceptHandler) -> set[str]:
    return set(map(last_name, getattr(handler.type, "elts", [handler.type])))


def _imported_by(node: ast.stmt) -> str:
    if isinstance(node, ast.ImportFrom):
        return "." * node.level + (node.module or "")
    return node.names[0].name if isinstance(node, ast.Import) else ""


def _escapes(event: Event, caught: set[str]) -> bool:
    if event.kind not in (Kind.FAIL, Kind.RAISE):
        return True
    raised = DEVICE_ERRORS if event.kind is Kind.FAIL else [event.subject]
    return caught.isdisjoint([*CATCH_ALL, *raised])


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


def _binds(node: ast.stmt, name: str) -> bool:
    statements = nested_statements([node])
    return any(name in names_bound_by(s) or name in names_changed_by(s) for s in statements)


def _holds_code(value: Value) -> bool:
    parts = value.values if isinstance(value, Items) else (value,)
    return any(type(part) not in (Const, Items, Table, Value) for part in parts)


def _is_tested(name: str, scope: Scope) -> bool:
    """Whether a function of the scope's module branches on the name, as a cache does."""
    branches = (node for node in ast.walk(scope.module.tree) if isinstance(node, ast.If))
    return any(dotted(part) == name for n in branches for part in (n.test, *_operands(n.test)))


def _operands(test: ast.expr) -> list[ast.expr]:
    return [part for part in ast.iter_child_nodes(test) if isinstance(part, ast.expr)]


class Statements(Expressions):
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

    def run(self, body: Sequence[ast.stmt], scope: Scope) -> Flow:
        only, handlers = scope.only, self._handlers
        for node in body:
            if only and not (_binds(node, only) or isinstance(node, ast.Raise)):
                continue
            handler = handlers.get(type(node))
            flow: Flow | None = handler(node, scope) if handler else None
            if (sight := self.sight) and sight.last_path == scope.module.path:
                is_past = node.lineno <= sight.last_line <= (node.end_lineno or 0)
                self.sight = OWN_CODE if is_past and not isinstance(node, Definition) else sight
            if flow is not None and flow is not Flow.ON:
                return flow
        return Flow.ON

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

    def _on_Expr(self, node: ast.Expr, scope: Scope) -> Flow:
        if type(node.value) is ast.Constant:
            return Flow.ON
        value = self.evaluate(node.value, scope)
        return Flow.RAISED if value is NEVER_RETURNS else Flow.ON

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

    def _on_Return(self, node: ast.Return, scope: Scope) -> Flow:
        scope.returns.append(self.evaluate(node.value, scope) if node.value else NONE)
        return Flow.LEFT

    def _on_Break(self, node: ast.stmt, scope: Scope) -> Flow:
        return Flow.LEFT

    _on_Continue = _on_Break

    def _on_Raise(self, node: ast.Raise, scope: Scope) -> Flow:
        if (name := last_name(node.exc)) != "SkipTest":
            scope.emit(node.lineno, Kind.RAISE, name)
        return Flow.RAISED

    def _on_Assert(self, node: ast.Assert, scope: Scope) -> Flow:
        if self.condition(node.test, scope) == FALSE:
            scope.emit(node.lineno, Kind.RAISE, "AssertionError")
        return Flow.ON

    def _on_If(self, node: ast.If, scope: Scope) -> Flow:
        test = FALSE if is_type_checking(node.test) else self.evaluate(node.test, scope)
        if (known := truth(test)) is None:
            return self._arms(node, [node.body, node.orelse], scope, test is not OF_THE_BUILD)
        taken, other = (node.body, node.orelse) if known.value else (node.orelse, node.body)
        if known.unless == IN_CHILD:
            self._in_child(taken, node.lineno, scope)
            return self.run(other, scope)
        if not known.unless or (known.unless == AS_MAIN and not self.follows_main):
            return self.run(taken, scope)
        return self._by_default(taken, other, known.unless, scope)

    def _by_default(
        self, taken: list[ast.stmt], other: list[ast.stmt], condition: str, scope: Scope
    ) -> Flow:
        """Run one arm, and the other as it would go under the condition."""
        changed = self._on_the_side(other, condition, scope)
        flow = self.run(taken, scope)
        for name in changed & scope.names.keys():
            scope.names[name] = assuming(scope.names[name], condition)
        if flow is Flow.LEFT:
            scope.unless = scope.unless or condition
        # An import that fails by default is made to work by meeting the condition.
        return Flow.ON if flow is Flow.RAISED else flow

    def _on_the_side(self, body: list[ast.stmt], condition: str, scope: Scope) -> set[str]:
        """Run an arm for its events alone. Returns the names that it would have changed."""
        if not body:
            return set()
        before, standing = dict(scope.names), scope.standing
        mark, returned = len(scope.events), len(scope.returns)
        flow = self.run(body, scope)
        # If a script chooses its devices only when asked to, it may still be doing so too late.
        asked = flow is Flow.ON and self.follows_main and condition not in ("", AS_MAIN)
        choices = [e for e in scope.events[mark:] if asked and environment.chooses_devices(e)]
        self.aside(mark, condition, scope)
        scope.events += choices
        if len(scope.returns) > returned:
            scope.unless = scope.unless or condition
        changed = {name for name, value in scope.names.items() if before.get(name) is not value}
        del scope.returns[returned:]
        scope.names, scope.standing = {**scope.names, **before}, standing
        return changed

    def _in_child(self, body: list[ast.stmt], line: int, scope: Scope) -> None:
        mark = len(scope.events)
        self._on_the_side(body, "", scope)
        scope.absorb(line, frameworks.in_child("os.fork", scope.take(mark)))

    def _arms(
        self, node: ast.stmt, arms: Sequence[Sequence[ast.stmt]], scope: Scope, doubts: bool = True
    ) -> Flow:
        before, test = scope.names, test_at(node, scope)
        outcomes, flows = [], []
        for arm, body in enumerate(arms):
            scope.names, mark = dict(before) if body else before, len(scope.events)
            flows.append(self.run(body, scope))
            if doubts:
                scope.doubt(mark, test, arm)
            if flows[-1] is Flow.ON:
                outcomes.append(scope.names)
        scope.names = _joined(outcomes or [scope.names])
        # At import, an arm that raises leaves the rest as certain as it was.
        ends = Flow.LEFT in flows or (Flow.RAISED in flows and self.follows_main)
        if doubts and ends and Flow.ON in flows:
            scope.standing += ((test, flows.index(Flow.ON)),)
        return min(flows, key=lambda flow: flow.value)

    def _on_Match(self, node: ast.Match, scope: Scope) -> Flow:
        subject, arms = self.evaluate(node.subject, scope), []
        for case in node.cases:
            matches: Value = UNKNOWN
            if isinstance(case.pattern, ast.MatchValue):
                matches = self.operate(ast.Eq, subject, self.evaluate(case.pattern.value, scope))
            elif isinstance(case.pattern, ast.MatchAs) and not case.pattern.pattern:
                matches = TRUE
            if self.is_false(matches) or (
                case.guard and self.is_false(self.evaluate(case.guard, scope))
            ):
                continue
            arms.append(case.body)
            if matches == TRUE and not case.guard:
                break
        else:
            arms.append([])
        return self._arms(node, arms, scope) if len(arms) > 1 else self.run(arms[0], scope)

    def _on_For(self, node: ast.For | ast.AsyncFor, scope: Scope) -> None:
        iterable = self.evaluate(node.iter, scope)
        runs = isinstance(iterable, Items) and iterable.is_complete
        if isinstance(iterable, Items) and runs and any(map(_holds_code, iterable.values)):
            for step in iterable.values:
                self.assign(node.target, step, scope)
                self._loop(node, scope, runs)
        elif (item := self.item_of(iterable, scope, node.lineno)) is not None:
            self.assign(node.target, item, scope)
            self._loop(node, scope, runs)
        self._arms(node, [node.orelse, []], scope)

    _on_AsyncFor = _on_For

    def _on_While(self, node: ast.While, scope: Scope) -> None:
        known = self.condition(node.test, scope)
        if not self.is_false(known or UNKNOWN):
            self._loop(node, scope, known == TRUE)
        self._arms(node, [node.orelse, []], scope)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, scope: Scope, runs: bool) -> None:
        """One pass stands for all, so what the loop changes is unknown from its start."""
        for inner in nested_statements(node.body):
            for name in scope.names.keys() & names_bound_by(inner):
                scope.names[name] = either([scope.names[name], UNKNOWN])
        before, standing = dict(scope.names), scope.standing
        mark, returned = len(scope.events), len(scope.returns)
        if self.run(node.body, scope) is Flow.ON and self.follows_main:
            one_pass = scope.events[mark:]
            if any(environment.chooses_devices(e) and e.value == COMPUTED for e in one_pass):
                scope.events += one_pass  # the next one chooses other devices
        scope.names, scope.standing = _joined([before, scope.names]), standing
        if not runs:
            scope.doubt(mark, test_at(node, scope))
        if len(scope.returns) > returned:
            scope.standing += ((test_at(node, scope), 0),)

    @abstractmethod
    def absence(self, module: str, scope: Scope) -> str:
        """The condition that a dependency's optional package be installed, if it is not."""

    def _try_absent(self, node: ast.Try, scope: Scope) -> Flow | None:
        """For a `try` that is sure to fail at one of its imports."""
        catching = (h for h in node.handlers if caught_by(h) & {*CATCH_ALL, *IMPORT_ERRORS})
        handler = next(catching, None)
        for index, statement in enumerate(node.body if handler else ()):
            if handler and (condition := self.absence(_imported_by(statement), scope)):
                self.run(node.body[:index], scope)
                rest = node.body[index:] + node.orelse
                return self._by_default(handler.body + node.finalbody, rest, condition, scope)
        return None

    def _on_Try(self, node: ast.Try, scope: Scope) -> Flow:
        if flow := self._try_absent(node, scope):
            return flow
        mark = len(scope.events)
        flow = self.run(node.body, scope)
        swallowed = [h for h in node.handlers if not isinstance(h.body[-1], ast.Raise)]
        caught = {name for handler in swallowed for name in caught_by(handler)}
        scope.keep(mark, lambda event: _escapes(event, caught))
        if flow is Flow.ON:
            flow = self.run(node.orelse, scope)
        handlers = [handler.body for handler in node.handlers]
        mark, is_expected = len(scope.events), flow is Flow.RAISED
        if handlers and flow is not Flow.ON:
            scope.standing += ((test_at(node, scope), -1),)
            flow = min(flow, self._arms(node, handlers, scope), key=lambda flow: flow.value)
        elif handlers:
            self._arms(node, [[], *handlers], scope)
        if not (is_expected or any(map(_imported_by, node.body)) or caught & IMPORT_ERRORS):
            self.aside(mark, f"an error in the `try` at line {node.lineno}", scope)
        last = self.run(node.finalbody, scope)
        return flow if last is Flow.ON else last

    _on_TryStar = _on_Try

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
            elif last_name(node) in ("suppress", "raises") and isinstance(node, ast.Call):
                caught = set(map(last_name, node.args))
                scope.keep(mark, lambda event: _escapes(event, caught))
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


def _joined(outcomes: Sequence[dict[str, Value]]) -> dict[str, Value]:
    joined = outcomes[0]
    for names in outcomes[1:]:
        if names is not joined:
            both = joined.keys() & names.keys()
            changed = {n: either([joined[n], names[n]]) for n in both if joined[n] is not names[n]}
            joined = joined | names | changed
    return joined
