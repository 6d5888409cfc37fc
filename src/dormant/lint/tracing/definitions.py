"""Defines functions, classes and constants.

Most decorators and most calls at the top of a module are idle: whatever data they are given, they
do nothing that matters here. Each is found to be so once, and is not traced again at every use.
"""

import ast
import functools
from collections.abc import Callable
from contextlib import nullcontext

from ..events import Event, Kind
from ..reading.syntax import AnyFunction, Definition, dotted, names_bound_by
from . import frameworks
from .expressions import line_of
from .names import Names
from .objects import Class, Function, Instance, is_live
from .scope import Scope
from .values import (
    ANY_ARGUMENTS,
    UNKNOWN,
    Arguments,
    Choice,
    Const,
    Decorated,
    External,
    Items,
    Later,
    Method,
    Table,
    Value,
    Wrapped,
    options,
    unwrapped,
)


def decorating(value: Value) -> Arguments:
    """What a decorator is traced with, in place of a function or a class."""
    inner = unwrapped(value)
    return Arguments((inner if type(inner) is Decorated else Decorated(type(inner) is Class),))


def _is_data(value: Value) -> bool:
    """Whether it is no code and no device, so that knowing it can only rule events out."""
    match value:
        case Const():
            return not frameworks.backend_of(value) and not value.unless
        case Items(values) | Choice(values):
            return all(map(_is_data, values))
        case Table(pairs):
            return all(_is_data(key) and _is_data(item) for key, item in pairs)
    return value is UNKNOWN or (isinstance(value, Method) and value.owner is UNKNOWN)


def _are_data(arguments: Arguments) -> bool:
    return all(map(_is_data, arguments.values))


def _is_of_no_account(event: Event) -> bool:
    is_a_last_resort = event.kind is Kind.COMPUTED_IMPORT and bool(event.condition)
    return is_a_last_resort or event.kind in (Kind.RAISE, Kind.MISSING)


def _is_literal(node: ast.expr | None) -> bool:
    match node:
        case ast.Constant():
            return True
        case ast.List(elements) | ast.Tuple(elements) | ast.Set(elements):
            return all(map(_is_literal, elements))
        case ast.Dict(keys, values):
            return all(map(_is_literal, keys)) and all(map(_is_literal, values))
    return False


class Definitions(Names):
    live_classes: list[Class]  # those of the module that is being traced

    def _is_idle(self, callee: Value, scope: Scope, *calls: Arguments) -> bool:
        """Whether nothing comes of calling it, and then its result, with these arguments."""

        def find_out() -> bool:
            trial, value = Scope(scope.module, is_body=False), callee
            for arguments in calls:
                value = self.call(value, arguments, trial, 0)
            return all(map(_is_of_no_account, trial.events))

        if is_live(callee) or not isinstance(unwrapped(callee), (Function, Class)):
            return False
        return self.memory.recall(("idle", callee, calls, self.sight), find_out, False)

    def _later(self, work: Callable[[], Value], scope: Scope) -> Value:
        def quietly() -> Value:
            if scope.is_live:
                self.memory.distrust()
            mark = len(scope.events)
            with nullcontext() if scope.is_live else self.as_an_import():
                value = work()
            scope.take(mark)
            return value

        return Later(quietly)

    def evaluate_for_later(self, node: ast.expr, scope: Scope) -> Value:
        if isinstance(node, ast.Constant):
            return self.evaluate(node, scope)
        if _is_literal(node):
            return self._later(functools.partial(self.evaluate, node, scope), scope)
        if not isinstance(node, ast.Call) or not scope.is_live:
            return self.evaluate(node, scope)
        callee, arguments = self.evaluate(node.func, scope), self.arguments_of(node, scope)
        call = functools.partial(self.call, callee, arguments, scope, line_of(node))
        is_told = isinstance(made := unwrapped(callee), Class) and made.defines("__set_name__")
        if not is_told and _are_data(arguments) and self._is_idle(callee, scope, ANY_ARGUMENTS):
            return self._later(call, scope)
        return call()

    def _on_FunctionDef(self, node: AnyFunction, scope: Scope) -> None:
        signature = node.args
        if (
            signature.args or signature.kwonlyargs or signature.posonlyargs or node.returns
        ) and not scope.is_muted:
            for default in filter(None, [*signature.defaults, *signature.kw_defaults]):
                self.evaluate(default, scope)
            for parameter in (*signature.posonlyargs, *signature.args, *signature.kwonlyargs):
                self.annotation(parameter.annotation, scope)
            self.annotation(node.returns, scope)
        if not node.decorator_list:
            scope.names[node.name] = Function(node, scope)
            return
        marks = " ".join([dotted(getattr(d, "func", d)) for d in node.decorator_list])
        if not marks.endswith((".setter", ".deleter")):
            scope.names[node.name] = self._decorated(Function(node, scope, marks), node, scope)

    _on_AsyncFunctionDef = _on_FunctionDef

    def _on_ClassDef(self, node: ast.ClassDef, scope: Scope) -> None:
        bases = [unwrapped(o) for base in node.bases for o in options(self.evaluate(base, scope))]
        keywords = {keyword.arg: self.evaluate(keyword.value, scope) for keyword in node.keywords}
        parents = [base for base in bases if isinstance(base, Class)]
        ancestors = [ancestor for parent in parents for ancestor in parent.lineage]
        metaclass = next((parent.metaclass for parent in parents if parent.metaclass), None)
        body = Scope(scope.module, node.name, scope)
        made = body.owner = Class(node, body, keywords.get("metaclass", metaclass))
        # An ancestor that is shared comes after all of its children.
        made.lineage = (made, *reversed(dict.fromkeys(reversed(ancestors))))
        foreign = [base.name for base in bases if isinstance(base, External)]
        made.foreign = frozenset(foreign).union(*(parent.foreign for parent in parents))
        if scope.is_live:
            self.live_classes.append(made)
        self.run(node.body, body)
        if made.is_enum:
            self._make_members(made)
        if not scope.is_muted:
            scope.absorb(node.lineno, body.take(0))
            for name, value in list(body.names.items()):
                if type(value) is Instance:
                    self.special(value, "__set_name__", scope, node.lineno, made, Const(name))
            self.run_subclass_hook(made, ANY_ARGUMENTS, scope, node.lineno)
            if isinstance(made.metaclass, Class):
                for name in ("__new__", "__init__"):
                    self._run_hook(made.metaclass.lineage, name, ANY_ARGUMENTS, scope, node.lineno)
            self._decorated(made, node, scope)
        scope.names[node.name] = made

    def _make_members(self, enum: Class) -> None:
        node = enum.node
        assignments = (inner for inner in node.body if isinstance(inner, ast.Assign))
        for name in (name for inner in assignments for name in names_bound_by(inner)):
            if not name.startswith("_") and name in enum.scope.names:
                value = self.resolve(enum.scope.names[name], enum.scope, node.lineno)
                value = Const(name.lower()) if value == External("enum.auto()") else value
                enum.scope.names[name] = Instance(
                    enum, {"name": Const(name), "value": value}, False
                )

    def run_subclass_hook(self, made: Class, given: Arguments, scope: Scope, line: int) -> None:
        self._run_hook(made.lineage[1:], "__init_subclass__", given, scope, line)

    def _run_hook(
        self, lineage: tuple[Class, ...], name: str, given: Arguments, scope: Scope, line: int
    ) -> None:
        for ancestor in lineage:
            if hook := ancestor.scope.names.get(name):
                self.call(self.resolve(hook, scope, line), given, scope, line)
                return

    def _decorated(self, value: Value, node: Definition, scope: Scope) -> Value:
        if not scope.is_muted:
            for decorator in reversed(node.decorator_list):
                self._trace_decorator(decorator, value, scope)
        return self._later(
            functools.partial(self._decorate, value, node.decorator_list, scope), scope
        )

    def _trace_decorator(self, node: ast.expr, value: Value, scope: Scope) -> None:
        stand_in = decorating(value)
        if isinstance(node, ast.Call):
            maker, arguments = self.evaluate(node.func, scope), self.arguments_of(node, scope)
            if _are_data(arguments) and self._is_idle(maker, scope, ANY_ARGUMENTS, stand_in):
                return
            decorator = self.call(maker, arguments, scope, line_of(node))
        else:
            decorator = self.evaluate(node, scope)
        mark = len(scope.events)
        self.call(decorator, stand_in, scope, node.lineno)
        self.call_back(value, ANY_ARGUMENTS, mark, scope, node.lineno)

    def _decorate(self, value: Value, decorators: list[ast.expr], scope: Scope) -> Value:
        for node in reversed(decorators):
            wrapper = self.call(self.evaluate(node, scope), decorating(value), scope, node.lineno)
            is_call = isinstance(wrapper, External) and frameworks.wraps_a_call(wrapper.name)
            if is_call or isinstance(wrapper, Function):
                value = Wrapped(value, wrapper)
        return value

    def call_back(
        self, inner: Value, arguments: Arguments, mark: int, scope: Scope, line: int
    ) -> Value | None:
        """Put `inner`'s events wherever, since `mark`, a decorator called its stand-in."""
        if all(event.kind is not Kind.CALLBACK for event in scope.events[mark:]):
            return None
        around = scope.take(mark)
        value = self.call(inner, arguments, scope, line)
        inside = [event._replace(chain=event.chain[1:]) for event in scope.take(mark)]
        for event in around:
            is_callback = event.kind is Kind.CALLBACK
            scope.events += [e.after(event) for e in inside] if is_callback else [event]
        return value
