"""Which code runs on another accelerator, and where the values that name CUDA go there."""

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from ..reading.finder import Layout
from ..reading.library import Library
from ..reading.modules import Module
from ..reading.reads import WHOLE_FILE
from ..reading.syntax import (
    FUNCTIONS,
    AnyFunction,
    Definition,
    dotted,
    last_name,
    parts_of,
    text_of,
)
from ..tracing.machine import COMPARED, OF_THE_MACHINE
from ..tracing.objects import Class, Function, Pending
from ..tracing.operators import truth
from ..tracing.scope import Flow, Scope
from ..tracing.values import (
    ANY_ARGUMENTS,
    UNKNOWN,
    Arguments,
    Const,
    Decorated,
    Items,
    Origin,
    Partial,
    Value,
    called,
    options,
    unwrapped,
)
from . import spelling
from .answers import CURRENT_DEVICE, SKIPS, is_literal, origins
from .elsewhere import REFUSES, Elsewhere, assigned_in, defaults_of
from .file import File, Unit
from .uses import (
    Use,
    as_an_argument,
    elsewhere_in_a_statement,
    holder_of,
    is_foreign,
    is_only_a_key,
    whole_value,
)

READERS = (ast.For, ast.If, ast.UnaryOp, ast.comprehension)  # of a collection
PRECISION = ("autocast", "GradScaler")
PREPARATIONS = ("__init__", "setUp", "setUpClass", "setup_method", "setup_class")

Flags = Mapping[str, Value]  # the parameters that the machine decides
NO_FLAGS: Flags = MappingProxyType({})


@dataclass
class Study:
    """What is known of one file."""

    file: File
    reached: set[ast.AST] = field(default_factory=set)
    tests: dict[ast.AST, Const] = field(default_factory=dict)  # those that the machine decides
    holders: set[str] = field(default_factory=set)  # the names whose values or results name CUDA
    done: set[Unit] = field(default_factory=set)
    watched: dict[ast.AST, list[Value]] = field(default_factory=dict)  # with the values they take

    def note(self, test: ast.expr, value: Value) -> bool | None:
        """Returns the test's outcome, if that is known."""
        known = truth(value)
        if known and known.unless:
            self.tests[test] = known
        return known.value if known else None


def _role(value: Value) -> spelling.Spelling:
    is_nccl = any(str(getattr(option, "value", "")).lower() == "nccl" for option in options(value))
    return spelling.BACKEND if is_nccl else spelling.DEVICE


class Reach(Elsewhere):
    def __init__(self, library: Library, layout: Layout) -> None:
        super().__init__(library, layout)
        self.uses: dict[Origin, set[Use]] = defaultdict(set)
        self._studies: dict[str, Study] = {}
        self._studied: dict[Scope, Study] = {}
        self._carriers: set[ast.AST] = set()
        self._followed: set[object] = set()
        self._nested: list[tuple[AnyFunction, Scope]] = []

    def forget_files(self) -> None:
        """Free their trees at once. Caches tie each file into a cycle, and the collector is off."""
        for study in self._studies.values():
            vars(study.file).clear()
        for scope in self._studied:
            scope.names = {}
        for held in (self.uses, self._studies, self._studied, self._carriers, self._followed):
            held.clear()

    def study_of(self, module: Module) -> Study:
        if module.path not in self._studies:
            self.library.reads.note(module.path, WHOLE_FILE)
            self.library.load(module.path)  # what is remembered of it holds on to it
            self._studies[module.path] = Study(File(module))
        return self._studies[module.path]

    def study(self, study: Study, unit: Unit) -> None:
        if unit in study.done:
            return
        study.done.add(unit)
        study.file.nodes_in(unit)
        self._calls = 0
        if isinstance(unit, ast.Module):
            scope = Scope(study.file.module)
            scope.is_muted = True
            if self._run_studied(unit.body, scope, study) or self.is_marked(unit, scope):
                study.reached.clear()
        else:
            self.study(study, study.file.tree)
            if unit in study.reached:
                self._run_function_studied(unit, self._home_of(unit, study.file), study)
        self.memory.end_statement()

    def again(self, file: File, unit: Unit, flags: Flags, *watched: ast.expr) -> Study:
        """A study of one unit by itself, with what is known of its parameters."""
        study = Study(file, watched={node: [] for node in watched})
        self._calls = 0
        if isinstance(unit, ast.Module):
            self.study(study, unit)
        else:
            self._run_function_studied(unit, self._home_of(unit, file), study, flags)
        self.memory.end_statement()
        return study

    def _home_of(self, function: AnyFunction, file: File) -> Scope:
        """Its class or its module, as other modules see them."""
        scope, owner = Scope(file.module), file.scope_of(function)
        of = self._class_of(owner, scope) if isinstance(owner, ast.ClassDef) else None
        return of.scope if of else scope

    def _run_function_studied(
        self, node: AnyFunction, home: Scope, study: Study, flags: Flags = NO_FLAGS
    ) -> None:
        scope = self.enter_typically(node, home)
        scope.names |= flags
        outer, self._nested = self._nested, []
        if self._run_studied(node.body, scope, study):
            for _, default in defaults_of(node.args):  # it takes no other device
                study.reached -= set(ast.walk(default))
        nested, self._nested = self._nested, outer
        for inner, closure in nested:
            self._run_function_studied(inner, closure, study)

    def _run_studied(self, body: list[ast.stmt], scope: Scope, study: Study) -> bool:
        """Returns whether it raises for want of CUDA."""
        self._studied[scope] = study
        flow = self.run(body, scope)
        for name, value in scope.names.items():
            if origins(value):
                is_shared = scope.is_body or "." in name
                short = name.rpartition(".")[2]
                # `NCCL_BACKEND = "nccl"` only gives the word a name.
                is_named = _role(value).matches(short) and not spelling.CUDA.is_in(short)
                if is_named and (is_shared or not is_only_a_key(name, body[0], study.file)):
                    self._note(value, {Use.NAMED})
                if is_shared:
                    study.holders.add(short)
                    self._note(value, {Use.SHARED})
        return flow is Flow.RAISED and scope.unless in OF_THE_MACHINE and not scope.returns

    def run(self, body: Sequence[ast.stmt], scope: Scope) -> Flow:
        if (study := self._studied.get(scope)) is None:
            return super().run(body, scope)
        for node in body:
            if isinstance(node, Definition):
                self._define(node, scope, study)
                continue
            self._visit(node, scope, study)
            if _is_fake(node, study.file) or _is_filled_only_for_cuda(node, study):
                continue
            if (flow := super().run([node], scope)) is not Flow.ON:
                return flow
        return Flow.ON

    def _define(self, node: Definition, scope: Scope, study: Study) -> None:
        is_outer = study.file.unit_of(node) is study.file.tree
        if is_outer:
            scope.names.pop(node.name, None)  # it is looked up as other modules would
        else:
            super().run([node], scope)
        self._visit(node, scope, study)
        if isinstance(node, ast.ClassDef):
            body = Scope(scope.module, node.name, scope)
            body.is_muted = True
            body.owner = UNKNOWN
            self._run_studied(node.body, body, study)
        elif not is_outer:
            self._nested.append((node, scope))

    def is_marked(self, node: Definition | ast.Module, scope: Scope) -> bool:
        """Whether a decorator keeps it for CUDA: it skips a test, or registers a kernel."""
        if isinstance(node, ast.Module):
            marks = [
                n.value for n in scope.module.binders.get("pytestmark", ()) if hasattr(n, "value")
            ]
            decorators = [part for mark in marks for part in getattr(mark, "elts", [mark])]
        else:
            decorators = node.decorator_list
        return any(self._is_marker(decorator, scope) for decorator in decorators)

    def _is_marker(self, node: ast.expr, scope: Scope) -> bool:
        name = last_name(node)
        given = [*getattr(node, "args", ()), *(k.value for k in getattr(node, "keywords", ()))]
        is_named = any(spelling.CUDA.is_in(text_of(part) or dotted(part)) for part in given)
        if name == "skip" or (
            is_named and spelling.CHECK.is_in(name) and "skip" not in name.lower()
        ):
            return True
        if spelling.CUDA.is_in(name):
            return True
        result = self.call(self.evaluate(node, scope), Arguments((Decorated(False),)), scope, 0)
        result = self.resolve(result, scope, 0)
        if isinstance(result, Function) and self.may_refuse(result):
            return self.call(result, ANY_ARGUMENTS, scope, 0) is REFUSES
        return SKIPS in options(result) or result is REFUSES

    def _visit(self, node: ast.AST, scope: Scope, study: Study) -> None:
        """Note the parts of a statement's head, or of an expression, that are evaluated."""
        study.reached.add(node)
        if node in study.watched and isinstance(node, ast.expr):
            study.watched[node].append(self.evaluate(node, scope))
        for child in self._evaluated_parts(node, scope, study):
            self._visit(child, scope, study)
        if isinstance(node, ast.expr) and self._may_name_cuda(node, scope, study):
            self._trace(node, self.evaluate(node, scope), scope, study)

    def _decided(self, test: ast.expr, scope: Scope, study: Study) -> bool | None:
        return study.note(test, self.tested(test, scope))

    def test_of(self, node: ast.If, scope: Scope) -> Value:
        value = super().test_of(node, scope)
        if study := self._studied.get(scope):
            study.note(node.test, value)
        return value

    def _evaluated_parts(self, node: ast.AST, scope: Scope, study: Study) -> list[ast.AST]:
        match node:
            case ast.IfExp(test, yes, no):
                known = self._decided(test, scope, study)
                return [test, *([yes, no] if known is None else [yes if known else no])]
            case ast.BoolOp(operator, values):
                for count, value in enumerate(values[:-1], start=1):
                    if self._decided(value, scope, study) == isinstance(operator, ast.Or):
                        return list(values[:count])
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                parts: list[ast.AST] = []
                for clause in node.generators:
                    parts.append(clause.iter)
                    if self._is_empty(clause.iter, scope):
                        return parts
                    for test in clause.ifs:
                        parts.append(test)
                        if self._decided(test, scope, study) is False:
                            return parts
            case ast.Dict(keys, values):
                is_for_cuda = [spelling.CUDA.matches(text_of(key)) for key in keys]
                pairs = zip(keys, values, is_for_cuda, strict=True)
                return [part for k, v, skip in pairs if not skip for part in (k, v) if part]
            case ast.Call(_, _, keywords) if last_name(node) in PRECISION:
                switches = (keyword.value for keyword in keywords if keyword.arg == "enabled")
                if any(
                    self._decided(s, scope, study) is False and s in study.tests for s in switches
                ):
                    return []
        return parts_of(node, with_blocks=False)

    def _is_empty(self, node: ast.expr, scope: Scope) -> bool:
        iterable = self.evaluate(node, scope)
        return isinstance(iterable, (Items, Const)) and self.item_of(iterable, scope, 0) is None

    def _may_name_cuda(self, node: ast.expr, scope: Scope, study: Study) -> bool:
        match node:
            case ast.Subscript(table, _, ast.Load()) | ast.Call(ast.Attribute(table, "get")):
                return last_name(table) in study.holders
            case ast.Call(function):
                is_current = study.file.origin(function) == CURRENT_DEVICE
                return is_current or last_name(node) in study.holders
        if not isinstance(node, (ast.Name, ast.Attribute)) or not isinstance(node.ctx, ast.Load):
            return is_literal(node)
        is_held = last_name(node) in study.holders or origins(scope.names.get(dotted(node)))
        return bool(is_held) or is_literal(node)

    def _note(self, value: Value, uses: set[Use]) -> None:
        for origin in origins(value):
            self.uses[origin] |= uses

    def _trace(self, node: ast.expr, value: Value, scope: Scope, study: Study) -> None:
        if not origins(value):
            return
        file, role = study.file, _role(value)
        whole = whole_value(node, file)
        self._carriers.add(whole)
        parent = file.parents[whole]
        is_device = any(
            file.origin(getattr(n, "func", None)) == "torch.device" for n in ast.walk(whole)
        )
        if is_device and not isinstance(parent, ast.Compare):
            self._note(value, {Use.NAMED})
        if isinstance(parent, ast.Return):
            study.holders.add(getattr(file.scope_of(parent), "name", ""))
        if isinstance(parent, ast.Dict) and (name := holder_of(parent, file)):
            study.holders.add(name)
        if call := file.call_of(whole):
            uses = self._passed(whole, value, call, scope, study)
        else:
            uses = elsewhere_in_a_statement(whole, role, file)
            table = file.call_of(parent) if isinstance(parent, ast.Dict) else None
            if table and self._is_not_torchs(table, scope, file):
                uses = {Use.OTHER}
        self._note(value, uses)

    def _source_of_callee(self, call: ast.Call, scope: Scope) -> tuple[Function | None, int]:
        """The function that runs, and how many of its parameters are bound already."""
        callee = self.static_callee(dotted(call.func), call.func, scope)
        taken = isinstance(callee, (Partial, Class))
        if isinstance(callee, Class):
            callee = self.attribute(callee, "__init__", scope, call.lineno)
        function = called(callee)
        return (function if isinstance(function, Function) else None), taken

    def _is_not_torchs(self, call: ast.Call, scope: Scope, file: File) -> bool:
        """Whether the callee is in another project, and one that does not use torch."""
        if not is_foreign(call, file):
            return False
        callee = unwrapped(self.static_callee(dotted(call.func), call.func, scope))
        if not isinstance(callee, (Function, Class)):
            return True
        module = callee.scope.module
        return not self.is_covered(module.path) and not self.library.uses_torch(module)

    def _passed(
        self, whole: ast.AST, value: Value, call: ast.Call, scope: Scope, study: Study
    ) -> set[Use]:
        file, role = study.file, _role(value)
        function, taken = self._source_of_callee(call, scope)
        name = getattr(file.parents[whole], "arg", None) or ""
        parameters = [p.arg for p in function.node.args.args[taken:]] if function else []
        name = name or next(
            (p for p, a in zip(parameters, call.args, strict=False) if a is whole), ""
        )
        is_own = function and not self.is_dependency(function.scope.module.path)
        if function and is_own and name in parameters and isinstance(function.node, FUNCTIONS):
            self._follow(function.node, function.scope, name, value)
            return set()
        if is_foreign(call, file) and not self._is_not_torchs(call, scope, file):
            return {Use.NAMED if role is spelling.DEVICE and role.matches(name) else Use.OTHER}
        return as_an_argument(whole, call, role, file)

    def _follow(self, node: AnyFunction, home: Scope, parameter: str, value: Value) -> None:
        """Into a function that is passed the value. What is reached there is not recorded."""
        if (key := (node, parameter, *origins(value))) in self._followed:
            return
        self._followed.add(key)
        file = self.study_of(home.module).file
        file.nodes_in(file.unit_at(node.lineno))
        scope = self.enter_typically(node, home)
        scope.names[parameter] = value
        nested, self._nested = self._nested, []
        self._run_studied(node.body, scope, Study(file))
        self._nested = nested

    def later(self, node: ast.expr, scope: Scope) -> Value:
        is_due = node in self._carriers and scope in self._studied
        return self.evaluate(node, scope) if is_due else super().later(node, scope)

    def _by_default(
        self, taken: list[ast.stmt], other: list[ast.stmt], condition: str, scope: Scope
    ) -> Flow:
        if condition == COMPARED and scope in self._studied:
            for name in scope.names.keys() & assigned_in(other):
                self._note(scope.names[name], {Use.REPLACED})
        return super()._by_default(taken, other, condition, scope)

    def _class_of(self, node: ast.ClassDef, scope: Scope) -> Class | None:
        found = (unwrapped(option) for option in options(self.lookup(node.name, scope, 0)))
        return next((one for one in found if isinstance(one, Class) and one.node is node), None)

    def is_fixture_for_cuda(self, name: str, file: File) -> bool:
        scope = Scope(file.module)
        fixture = self.lookup(name, scope, 0)
        if not isinstance(fixture, Function):
            return spelling.answer_elsewhere(name) is False
        result = self.call(fixture, ANY_ARGUMENTS, scope, 0)
        return (result.run(scope, 0) if isinstance(result, Pending) else result) is REFUSES

    def cannot_be_made(self, node: ast.ClassDef, file: File) -> bool:
        """Whether making an instance, or preparing its tests, raises for want of CUDA."""
        scope = Scope(file.module)
        if (of := self._class_of(node, scope)) is None:
            return False
        methods = (c.scope.names.get(name) for c in of.lineage for name in PREPARATIONS)
        for method in (unwrapped(self.resolve(m, scope, 0)) for m in methods if m):
            if isinstance(method, Function) and self.may_refuse(method):
                arguments = Arguments((UNKNOWN,), is_complete=False)
                if self.call(method, arguments, scope, 0) is REFUSES:
                    return True
        return False


def _is_fake(node: ast.stmt, file: File) -> bool:
    """A fake tensor needs no device."""
    items = node.items if isinstance(node, ast.With) else ()
    modes = (mode for item in items for mode in file.values_of(item.context_expr))
    return any(last_name(mode) in ("FakeTensorMode", "fake_mode") for mode in modes)


def _is_filled_only_for_cuda(node: ast.stmt, study: Study) -> bool:
    """Whether it is a loop over a collection that starts empty, and that only CUDA adds to."""
    match node:
        case ast.For(_, ast.Name() as name) | ast.For(
            _, ast.Call(ast.Attribute(ast.Name() as name))
        ):
            file = study.file
        case _:
            return False
    if not all(ast.unparse(v) in ("[]", "{}", "set()", "dict()") for v in file.values_of(name)):
        return False
    unit, scope = file.unit_of(node), file.scope_of(node)
    uses = (use for use in file.reads_in(unit, name.id) if use is not name)
    fills = [u for u in uses if u.lineno < node.lineno and not isinstance(file.parents[u], READERS)]
    return bool(fills) and all(u not in study.reached and file.scope_of(u) is scope for u in fills)
