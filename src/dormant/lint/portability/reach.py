"""Which code runs on another accelerator."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from ..reading.finder import Layout
from ..reading.library import Library
from ..reading.modules import Module
from ..reading.reads import WHOLE_FILE
from ..reading.syntax import AnyFunction, Definition, last_name, parts_of, text_of
from ..tracing.machine import OF_THE_MACHINE
from ..tracing.operators import truth
from ..tracing.scope import Flow, Scope
from ..tracing.values import UNKNOWN, Const, Items, Value
from . import spelling
from .file import File, Unit
from .kept import class_of, is_marked
from .typical import Typically, defaults_of

READERS = (ast.For, ast.If, ast.UnaryOp, ast.comprehension)  # of a collection
PRECISION = ("autocast", "GradScaler")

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


class Reach(Typically):
    def __init__(self, library: Library, layout: Layout) -> None:
        super().__init__(library, layout)
        self._studies: dict[str, Study] = {}
        self._studied: dict[Scope, Study] = {}
        self._nested: list[tuple[AnyFunction, Scope]] = []

    def forget_files(self) -> None:
        """Free their trees at once. Caches tie each file into a cycle, and the collector is off."""
        for study in self._studies.values():
            vars(study.file).clear()
        for scope in self._studied:
            scope.names = {}
        self._studies.clear()
        self._studied.clear()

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
            if self._run_studied(unit.body, scope, study) or is_marked(unit, scope, self):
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
        of = class_of(owner, scope, self) if isinstance(owner, ast.ClassDef) else None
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

    def _visit(self, node: ast.AST, scope: Scope, study: Study) -> None:
        """Note the parts of a statement's head, or of an expression, that are evaluated."""
        study.reached.add(node)
        if node in study.watched and isinstance(node, ast.expr):
            study.watched[node].append(self.evaluate(node, scope))
        for child in self._evaluated_parts(node, scope, study):
            self._visit(child, scope, study)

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
    values = file.values_of(name)
    full = [v for v in values if ast.unparse(v) not in ("[]", "{}", "set()", "dict()")]
    if len(full) == len(values):
        return False
    unit, scope = file.unit_of(node), file.scope_of(node)
    uses = (use for use in file.reads_in(unit, name.id) if use is not name)
    fills = [u for u in uses if u.lineno < node.lineno and not isinstance(file.parents[u], READERS)]
    return bool(fills or full) and all(
        u not in study.reached and u.lineno < node.lineno and file.scope_of(u) is scope
        for u in (*fills, *full)
    )
