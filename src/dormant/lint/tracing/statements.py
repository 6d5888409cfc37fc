"""Runs statements. Where a test's outcome is unknown it runs every arm, and joins the results."""

import ast
import itertools
from abc import abstractmethod
from collections.abc import Sequence

from ...calls.errors import CATCH_ALL, DEVICE_ERRORS
from ..events import AS_MAIN, COMPUTED, IN_CHILD, Event, Kind
from ..reading.syntax import (
    COMPOUND,
    Definition,
    caught_by,
    is_type_checking,
    last_name,
    names_bound_by,
    names_changed_by,
    nested_statements,
)
from . import environment, frameworks
from .assignments import Assignments
from .expressions import test_at
from .operators import truth
from .scope import Flow, Scope
from .sight import OWN_CODE
from .values import (
    FALSE,
    NEVER_RETURNS,
    NONE,
    OF_THE_BUILD,
    TRUE,
    UNKNOWN,
    Const,
    Items,
    Table,
    Value,
    assuming,
    constant,
    either,
)

IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}


def _constant_set_by(node: ast.stmt) -> Value:
    match node:
        case ast.Assign([ast.Name()], ast.Constant(value)):
            return constant(value)
    return UNKNOWN


def _imported_by(node: ast.stmt) -> str:
    if isinstance(node, ast.ImportFrom):
        return "." * node.level + (node.module or "")
    return node.names[0].name if isinstance(node, ast.Import) else ""


def escapes(event: Event, caught: set[str]) -> bool:
    if event.kind not in (Kind.FAIL, Kind.RAISE):
        return True
    raised = DEVICE_ERRORS if event.kind is Kind.FAIL else [event.subject]
    return caught.isdisjoint([*CATCH_ALL, *raised])


def _binds(node: ast.stmt, name: str) -> bool:
    statements = nested_statements([node])
    return any(name in names_bound_by(s) or name in names_changed_by(s) for s in statements)


def _holds_code(value: Value) -> bool:
    parts = value.values if isinstance(value, Items) else (value,)
    return any(type(part) not in (Const, Items, Table, Value) for part in parts)


class Statements(Assignments):
    def run(self, body: Sequence[ast.stmt], scope: Scope) -> Flow:
        only, handlers = scope.only, self._handlers
        for node in body:
            if only and not (_binds(node, only) or isinstance(node, ast.Raise)):
                continue
            handler, mark = handlers.get(type(node)), len(scope.events)
            flow: Flow | None = handler(node, scope) if handler else None
            if len(scope.events) > mark and self.follows_main and not isinstance(node, COMPOUND):
                self._weigh_old_counts(node, mark, scope)
            if (sight := self.sight) and sight.last_path == scope.module.path:
                is_past = node.lineno <= sight.last_line <= (node.end_lineno or 0)
                self.sight = OWN_CODE if is_past and not isinstance(node, Definition) else sight
            if flow is not None and flow is not Flow.ON:
                return flow
        return Flow.ON

    def _on_Expr(self, node: ast.Expr, scope: Scope) -> Flow:
        if type(node.value) is ast.Constant:
            return Flow.ON
        value = self.evaluate(node.value, scope)
        return Flow.RAISED if value is NEVER_RETURNS else Flow.ON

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

    def test_of(self, node: ast.If, scope: Scope) -> Value:
        return FALSE if is_type_checking(node.test) else self.tested(node.test, scope)

    def _on_If(self, node: ast.If, scope: Scope) -> Flow:
        test = self.test_of(node, scope)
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
            steps = iterable.values
        else:
            item = self.item_of(iterable, scope, node.lineno)
            steps = () if item is None else (item,)
        for step in steps:
            self.assign(node.target, step, scope)
            if self._loop(node, scope, runs):
                return
        self._arms(node, [node.orelse, []], scope)

    _on_AsyncFor = _on_For

    def _on_While(self, node: ast.While, scope: Scope) -> None:
        known = self.condition(node.test, scope)
        if self.is_false(known or UNKNOWN) or not self._loop(node, scope, known == TRUE):
            self._arms(node, [node.orelse, []], scope)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, scope: Scope, runs: bool) -> bool:
        """One pass stands for all, so what the loop changes is unknown from its start.

        Returns whether it is sure to be left by `break` or `return`.
        """
        for inner in nested_statements(node.body):
            for name in scope.names.keys() & names_bound_by(inner):
                scope.names[name] = either([scope.names[name], _constant_set_by(inner)])
        before, standing = dict(scope.names), scope.standing
        mark, returned = len(scope.events), len(scope.returns)
        if (flow := self.run(node.body, scope)) is Flow.ON and self.follows_main:
            one_pass = scope.events[mark:]
            if any(environment.chooses_devices(e) and e.value == COMPUTED for e in one_pass):
                scope.events += one_pass  # the next one chooses other devices
        scope.names, scope.standing = _joined([before, scope.names]), standing
        if not runs:
            scope.doubt(mark, test_at(node, scope))
        if len(scope.returns) > returned:
            scope.standing += ((test_at(node, scope), 0),)
        inside = map(type, nested_statements(node.body))
        return runs and flow is Flow.LEFT and ast.Continue not in inside

    @abstractmethod
    def absence(self, module: str, scope: Scope) -> str:
        """The condition that a dependency's optional package be installed, if it is not."""

    def sure_failure(self, node: ast.stmt, handler: ast.ExceptHandler, scope: Scope) -> str:
        """If a statement fails into this handler, the condition under which it would not."""
        name = _imported_by(node)
        is_caught = name and caught_by(handler) & {*CATCH_ALL, *IMPORT_ERRORS}
        return self.absence(name, scope) if is_caught else ""

    def _on_Try(self, node: ast.Try, scope: Scope) -> Flow:
        for (index, statement), handler in itertools.product(enumerate(node.body), node.handlers):
            if condition := self.sure_failure(statement, handler, scope):
                self.run(node.body[:index], scope)
                rest = node.body[index:] + node.orelse
                return self._by_default(handler.body + node.finalbody, rest, condition, scope)
        mark = len(scope.events)
        flow = self.run(node.body, scope)
        swallowed = [h for h in node.handlers if not isinstance(h.body[-1], ast.Raise)]
        caught = {name for handler in swallowed for name in caught_by(handler)}
        scope.keep(mark, lambda event: escapes(event, caught))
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


def _joined(outcomes: Sequence[dict[str, Value]]) -> dict[str, Value]:
    joined = outcomes[0]
    for names in outcomes[1:]:
        if names is not joined:
            both = joined.keys() & names.keys()
            changed = {n: either([joined[n], names[n]]) for n in both if joined[n] is not names[n]}
            joined = joined | names | changed
    return joined
