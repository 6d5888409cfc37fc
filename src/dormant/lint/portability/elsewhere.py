"""Statements on a machine that has another accelerator, and no CUDA.

Only the outcomes of tests matter here, so an assignment is worked out only if a test needs it.
"""

import ast
import copy
import functools
from collections.abc import Iterator

from ...calls.portability import NVIDIA_LIBRARIES, RAISING
from ..reading.reads import NEEDED
from ..reading.syntax import (
    Definition,
    dotted,
    imported_names,
    last_name,
    names_bound_by,
    nested_statements,
    suppressed_by,
    text_of,
    words_in,
)
from ..tracing.interpreter import Outcome
from ..tracing.machine import ASKED, COMPARED, OF_THE_MACHINE, SPELLED
from ..tracing.objects import Class, Function, Instance
from ..tracing.operators import plain
from ..tracing.scope import Flow, Scope
from ..tracing.values import (
    NONE,
    UNKNOWN,
    Arguments,
    Const,
    Items,
    Later,
    Table,
    Value,
    assuming,
    called,
    either,
    options,
)
from . import spelling
from .answers import Answers, is_literal
from .traits import Traits, is_exit, is_fallback, traits_of

REFUSES = Value()  # what a call gives that raises for want of CUDA


def assigned_in(body: list[ast.stmt]) -> Iterator[str]:
    for node in nested_statements(body):
        yield from names_bound_by(node)
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        yield from (dotted(target) for target in targets if isinstance(target, ast.Attribute))


def is_an_answer(value: Value) -> bool:
    return isinstance(value, Const) and value.unless in (ASKED, COMPARED)


def _raises_without_cuda(node: ast.stmt) -> bool:
    call = node.value if isinstance(node, (ast.Expr, ast.Assign)) else None
    if not isinstance(call, ast.Call):
        return False
    owner, _, function = dotted(call.func).rpartition(".")
    is_placed = any(
        keyword.arg == "device" and is_literal(keyword.value) for keyword in call.keywords
    )
    return is_placed or last_name(call) == "cuda" or (owner == "torch.cuda" and function in RAISING)


def _says_it_needs_cuda(node: ast.If) -> bool:
    is_refusal = isinstance(node.test, ast.UnaryOp) and isinstance(node.body[-1], ast.Raise)
    messages = map(text_of, ast.walk(node.body[-1])) if is_refusal else ()
    return any(map(spelling.NEEDS_CUDA.matches, messages))


class Elsewhere(Answers):
    def later(self, node: ast.expr, scope: Scope) -> Value:
        if isinstance(node, ast.Constant):
            return self.evaluate(node, scope)
        frozen = copy.copy(scope)
        used = map(dotted, (n for n in ast.walk(node) if isinstance(n, (ast.Name, ast.Attribute))))
        wanted = (next(iter(scope.names), ""), *used)  # the first is what `super()` is given
        frozen.names = {name: scope.names[name] for name in wanted if name in scope.names}
        frozen.events = []
        return Later(functools.partial(self.evaluate, node, frozen))

    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None:
        if isinstance(target, (ast.Tuple, ast.List)):
            for index, element in enumerate(target.elts):
                part = functools.partial(self._part, value, index, len(target.elts), scope)
                self.assign(element, Later(part), scope)
        elif isinstance(target, ast.Subscript):
            old, key = scope.names.get(dotted(target.value)), text_of(target.slice)
            if old and key:
                changed = functools.partial(self._with_item, old, Const(key), value, scope)
                self.assign(target.value, Later(changed), scope)
        elif name := dotted(target):
            scope.names[name] = value
            owner, _, attribute = name.partition(".")
            if scope.attributes is not None:
                scope.attributes[name] = value
            if isinstance(made := scope.names.get(owner), Instance) and made.is_being_made:
                made.attributes[attribute] = either([made.attributes.get(attribute, value), value])

    def _with_item(self, old: Value, key: Value, value: Value, scope: Scope) -> Value:
        return either(
            Table(((key, value), *one.pairs), False) if isinstance(one, Table) else one
            for one in options(self.resolve(old, scope, 0))
        )

    def _part(self, whole: Value, index: int, count: int, scope: Scope) -> Value:
        return either(
            self.resolve(row.values[index], scope, 0)
            if isinstance(row, Items) and len(row.values) == count
            else UNKNOWN
            for row in options(self.resolve(whole, scope, 0))
        )

    def _store(self, targets: list[ast.expr], node: ast.expr, scope: Scope) -> None:
        for target in targets:
            pairs = [(target, node)]
            if isinstance(target, ast.Tuple) and isinstance(node, ast.Tuple):
                pairs = list(zip(target.elts, node.elts, strict=False))
            for part, value in [(part, self.later(source, scope)) for part, source in pairs]:
                self.assign(part, value, scope)

    def _on_Assign(self, node: ast.Assign, scope: Scope) -> Flow:
        flow = self._after_call(node.value, scope)
        self._store(node.targets, node.value, scope)
        return flow

    def _on_AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        self.assign(node.target, UNKNOWN, scope)

    def _on_Delete(self, node: ast.Delete, scope: Scope) -> None:
        return None

    def _on_Return(self, node: ast.Return, scope: Scope) -> Flow:
        scope.returns.append(self.later(node.value, scope) if node.value else NONE)
        return Flow.LEFT

    def _on_Expr(self, node: ast.Expr, scope: Scope) -> Flow:
        return Flow.RAISED if is_exit(node) else self._after_call(node.value, scope)

    def _refusal(self, scope: Scope) -> Flow:
        scope.unless = scope.unless or ASKED
        return Flow.RAISED

    def _on_Assert(self, node: ast.Assert, scope: Scope) -> Flow:
        known = self.condition(node.test, scope)
        if known is None or known.value:
            return Flow.ON
        return self._refusal(scope) if known.unless else Flow.RAISED

    def _on_Import(self, node: ast.Import, scope: Scope) -> Flow:
        super()._on_Import(node, scope)
        return self._after_import(node, scope)

    def _on_ImportFrom(self, node: ast.ImportFrom, scope: Scope) -> Flow:
        super()._on_ImportFrom(node, scope)
        return self._after_import(node, scope)

    def _take_from(self, source: Value, name: str, scope: Scope, line: int) -> None:
        return None

    def _after_import(self, node: ast.stmt, scope: Scope) -> Flow:
        names = imported_names(node)
        is_nvidias = any(map(NVIDIA_LIBRARIES.match, names))
        if not is_nvidias and not scope.is_body:
            paths = self.library.paths_of(names, scope.module.path)
            is_nvidias = any(map(self.needs_nvidia, filter(self._is_own, paths)))
        return self._refusal(scope) if is_nvidias else Flow.ON

    def _is_own(self, path: str) -> bool:
        return not self.is_dependency(path)

    def needs_nvidia(self, path: str) -> bool:
        """Whether it is sure to import an NVIDIA library, or a module of its project that is."""

        def find_out() -> bool:
            modules = self.library.sure_imports(path, self._is_own)
            return any(NVIDIA_LIBRARIES.match(n) for m in modules for n in self.library.needed(m))

        return self.memory.recall((path, NEEDED), find_out, False)

    def absence(self, module: str, scope: Scope) -> str:
        return ASKED if NVIDIA_LIBRARIES.match(module) else ""

    def test_of(self, node: ast.If, scope: Scope) -> Value:
        test = super().test_of(node, scope)
        return Const(True, SPELLED) if test is UNKNOWN and _says_it_needs_cuda(node) else test

    def _by_default(
        self, taken: list[ast.stmt], other: list[ast.stmt], condition: str, scope: Scope
    ) -> Flow:
        """The other arm is for CUDA alone."""
        flow = self.run(taken, scope)
        for name in scope.names.keys() & assigned_in(taken + other):
            scope.names[name] = self._assuming(scope.names[name], condition, scope)
        if flow is not Flow.ON or any(isinstance(n, ast.Return) for n in nested_statements(other)):
            scope.unless = scope.unless or condition
        return flow

    def sure_failure(self, node: ast.stmt, handler: ast.ExceptHandler, scope: Scope) -> str:
        """Also of a call that needs CUDA, as in a test by trial."""
        is_trial = is_fallback(handler) and _raises_without_cuda(node)
        return ASKED if is_trial else super().sure_failure(node, handler, scope)

    def _assuming(self, value: Value, condition: str, scope: Scope) -> Value:
        if isinstance(value, Later):
            return Later(lambda: assuming(self.resolve(value, scope, 0), condition))
        return assuming(value, condition)

    def _on_With(self, node: ast.With | ast.AsyncWith, scope: Scope) -> Flow:
        for item in node.items:
            if item.optional_vars:
                self.assign(item.optional_vars, UNKNOWN, scope)
        is_caught = any(map(suppressed_by, node.items))
        flow = self.run(node.body, scope)
        return Flow.ON if is_caught and flow is Flow.RAISED else flow

    _on_AsyncWith = _on_With

    def _after_call(self, node: ast.expr, scope: Scope) -> Flow:
        """Whether a call that is a statement of its own returns."""
        if not isinstance(node, ast.Call) or not (name := dotted(node.func)):
            return Flow.ON
        callee = self.static_callee(name, node.func, scope)
        given = [self._if_about_cuda(argument, scope) for argument in node.args]
        function = called(callee)
        if isinstance(function, Function) and self._traits(function).never_returns:
            return Flow.RAISED
        if self.may_refuse(callee) or (
            isinstance(function, Function) and any(map(is_an_answer, given))
        ):
            arguments = Arguments(tuple(given), is_complete=False)
            refuses = self.call(callee, arguments, scope, node.lineno) is REFUSES
        else:
            named = [last_name(node), *map(text_of, node.args)]
            is_named = any(spelling.CUDA.is_in(n) or NVIDIA_LIBRARIES.match(n) for n in named[:1])
            is_named |= any(NVIDIA_LIBRARIES.fullmatch(text) for text in named[1:])
            is_check = spelling.CHECK.is_in(named[0]) and callee is UNKNOWN
            refuses = is_check and (is_named or any(map(self.is_false, given[:1])))
        return self._refusal(scope) if refuses else Flow.ON

    def _if_about_cuda(self, node: ast.expr, scope: Scope) -> Value:
        is_question = isinstance(node, (ast.Call, ast.Compare)) and any(
            map(spelling.CUDA.matches, words_in([getattr(node, "func", node)]))
        )
        return self.evaluate(node, scope) if is_question or text_of(node) else UNKNOWN

    def static_callee(self, name: str, node: ast.expr, scope: Scope) -> Value:
        """The function or the class that a name stands for, if no instance need be made to tell."""
        first, _, rest = name.partition(".")
        if not name:
            return UNKNOWN
        owner = scope.names.get(first)
        if isinstance(owner, Instance):
            is_method = owner.of.defines(rest)
        else:
            is_method = not isinstance(owner, Later)
        callee = self.evaluate(node, scope) if is_method else UNKNOWN
        return callee if isinstance(called(callee), (Function, Class)) else UNKNOWN

    def may_refuse(self, callee: Value) -> bool:
        function = called(callee)
        return isinstance(function, Function) and self._traits(function).may_refuse

    def _traits(self, function: Function) -> Traits:
        def find_out() -> Traits:
            traits = traits_of(function.node)
            callees = (self.lookup(name, function.scope, 0) for name in traits.checks)
            return traits._replace(
                may_refuse=traits.may_refuse or any(map(self.may_refuse, callees))
            )

        return self.memory.recall((function, Traits), find_out, Traits(False, False, ()))

    def _call_function(
        self, function: Function, arguments: Arguments, scope: Scope, line: int
    ) -> Value:
        traits = self._traits(function)
        if traits.may_ask or traits.may_refuse or any(map(is_an_answer, arguments.values)):
            return super()._call_function(function, arguments, scope, line)
        return UNKNOWN

    def _on_Dict(self, node: ast.Dict, scope: Scope) -> Value:
        keys = [plain(self.evaluate(key, scope)) if key else UNKNOWN for key in node.keys]
        values = [self.later(value, scope) for value in node.values]
        return Table(tuple(zip(keys, values, strict=True)), False)

    def _decorated(self, value: Value, node: Definition, scope: Scope) -> Value:
        return value  # the few decorators that bear on the machine are looked at by themselves

    def enter(self, function: Function, arguments: Arguments) -> Scope:
        scope = super().enter(function, arguments)
        scope.is_muted = True
        return scope

    def _run_function(self, function: Function, arguments: Arguments) -> Outcome:
        node, scope = function.node, self.enter(function, arguments)
        for name, value in scope.names.items():  # as an argument, "cuda" is what is asked about
            if type(value) is Const and value.origin:
                scope.names[name] = Const(value.value)
        if isinstance(node, ast.Lambda):
            return self.evaluate(node.body, scope), []
        flow = self.run(node.body, scope)
        if flow is Flow.RAISED and not scope.returns:
            return REFUSES if scope.unless in OF_THE_MACHINE else UNKNOWN, []
        return assuming(either([*scope.returns, *[NONE] * (flow is Flow.ON)]), scope.unless), []
