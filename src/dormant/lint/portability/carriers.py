"""Where the values that name CUDA go, on another accelerator."""

import ast
from collections import defaultdict

from ..reading.finder import Layout
from ..reading.library import Library
from ..reading.syntax import FUNCTIONS, AnyFunction, dotted, last_name
from ..tracing.machine import COMPARED
from ..tracing.objects import Class, Function
from ..tracing.scope import Flow, Scope
from ..tracing.values import Origin, Partial, Value, called, options, unwrapped
from . import spelling
from .answers import CURRENT_DEVICE, is_literal, origins
from .elsewhere import assigned_in
from .file import File
from .reach import Reach, Study
from .uses import (
    Use,
    as_an_argument,
    elsewhere_in_a_statement,
    holder_of,
    is_foreign,
    is_only_a_key,
    whole_value,
)


def _role(value: Value) -> spelling.Spelling:
    is_nccl = any(str(getattr(option, "value", "")).lower() == "nccl" for option in options(value))
    return spelling.BACKEND if is_nccl else spelling.DEVICE


class Carriers(Reach):
    def __init__(self, library: Library, layout: Layout) -> None:
        super().__init__(library, layout)
        self.uses: dict[Origin, set[Use]] = defaultdict(set)
        self._carriers: set[ast.AST] = set()
        self._followed: set[object] = set()

    def forget_files(self) -> None:
        super().forget_files()
        for held in (self.uses, self._carriers, self._followed):
            held.clear()

    def _run_studied(self, body: list[ast.stmt], scope: Scope, study: Study) -> bool:
        refuses = super()._run_studied(body, scope, study)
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
        return refuses

    def _visit(self, node: ast.AST, scope: Scope, study: Study) -> None:
        super()._visit(node, scope, study)
        if isinstance(node, ast.expr) and self._may_name_cuda(node, scope, study):
            self._trace(node, self.evaluate(node, scope), scope, study)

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
