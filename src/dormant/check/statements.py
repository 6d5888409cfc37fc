"""Goes through statements in order, and keeps track of the tests around each."""

import ast
from collections.abc import Iterable

from ..calls import CALLS
from ..calls.errors import CATCH_ALL, DEVICE_ERRORS
from ..calls.portability import NVIDIA_LIBRARIES
from ..source_files import last_name
from ..source_files.syntax import Function, defaults_of, inside, key_of, text_of, words_in
from . import spelling
from .conditions import assume, binding_of, enter, join, merged
from .expressions import arm, assign, call, choose, expression, loop
from .scope import Binding, Scope, canonical
from .summary import CALLED, OWN, Body, Branch, Context, Doubt, Kind, Named, Value, is_followed


def _import(node: ast.Import | ast.ImportFrom, context: Context, scope: Scope) -> None:
    for alias in node.names:
        name, bound = alias.name, alias.asname or alias.name.partition(".")[0]
        origin = name if alias.asname else bound
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (f"{node.module}." if node.module else "")
            name = origin = canonical(module + name)
        value = Value(origin, Named(origin, True), Named(origin, False))
        scope.bind(bound, Binding(value, None, context))
        if any(branch.doubt is Doubt.NEVER for branch in context.branches):
            continue  # it is for a type checker, though a lazy package declares its names so
        scope.add(Kind.IMPORT, name, node.lineno, context)
        if bound == "*":
            scope.notes.summary.stars.append(name.removesuffix("*"))
        if NVIDIA_LIBRARIES.match(name):
            scope.nvidia.add(context.block)
        for module in (name, name.rpartition(".")[0]):
            if (row := f"{module}.__import__") in CALLS:
                scope.add(Kind.START, f"import {module}", node.lineno, context, row)


def _is_for_cuda(decorator: ast.expr) -> bool:
    name = last_name(decorator)
    return bool(spelling.NEEDS_CUDA.search(ast.unparse(decorator) if "register" in name else name))


def _define(node: Function | ast.ClassDef, context: Context, scope: Scope) -> None:
    notes, name = scope.notes, scope.qualify(node.name)
    if isinstance(node, ast.ClassDef):
        bases = (base.value if isinstance(base, ast.Subscript) else base for base in node.bases)
        notes.summary.classes[name] = tuple(map(scope.origin, bases))
        for base in filter(is_followed, notes.summary.classes[name]):
            scope.add(Kind.INHERIT, base, node.lineno, context, name)
        inner = Scope(node, name, scope, scope.body, notes, node.name)
        block(node.body, context, inner)
        for attribute, bindings in inner.bindings.items():
            notes.attributes.setdefault(f"{name}.{attribute}", []).extend(bindings)
    else:
        decorators = tuple(map(last_name, node.decorator_list))
        inner = Scope(node, name, scope, Body(decorators=decorators), notes)
        marks = [(sites, len(sites)) for sites in (notes.sites, notes.choices)]
        for _, default in defaults_of(node.args):
            expression(default, context, scope)
        for sites, mark in marks:  # a default matters only where its function uses it
            sites[mark:] = [site._replace(scope=inner, after=0) for site in sites[mark:]]
        is_for_cuda = node.name == "cuda" or any(map(_is_for_cuda, node.decorator_list))
        notes.functions.append((inner, node, Context(is_for_cuda or context.guard)))
    for decorator in (one for one in node.decorator_list if key_of(one) != "setter"):
        call(ast.copy_location(ast.Call(decorator, [], []), decorator), context, scope)
    scope.bind(node.name, Binding(Value(f"{OWN}.{name}"), None, context))


def function(scope: Scope, node: Function, context: Context) -> None:
    """Walk a function's body, once the scope around it has bound all its names."""
    body, signature, outer = scope.body, node.args, scope.parent or scope
    names = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    others = [p.arg for p in (*signature.kwonlyargs, signature.vararg, signature.kwarg) if p]
    for name in (*names, *others):
        scope.bind(name, binding_of(name, None, context, scope)._replace(is_from_parameter=True))
    if names and outer.class_name and "staticmethod" not in body.decorators:
        own = outer.name if "classmethod" in body.decorators else f"{outer.name}.{CALLED}"
        scope.bind(names.pop(0), Binding(Value(f"{OWN}.{own}"), None, context, True))
    body.parameters, body.is_lazy = tuple(names), isinstance(node, ast.AsyncFunctionDef)
    if end := block(node.body, context, scope):
        scope.returns.append(Binding(Value(), ast.Constant(None), end))
    if scope.returns:
        body.result = merged(scope.returns)
        body.asserts_cuda = join(True, (binding.context.guard for binding in scope.returns))
    if "setter" not in body.decorators:
        scope.notes.summary.bodies[scope.name] = body


def _after(node: ast.stmt, context: Context, *ends: Context | None) -> Context | None:
    """Return the context that follows a statement whose arms end in these. None is an exit."""
    left, count = list(filter(None, ends)), len(context.branches)
    if len(left) < 2:
        return context._replace(guard=left[0].guard, branches=left[0].branches) if left else None
    # An arm that may have left early puts what follows in as much doubt as its own tests.
    doubts = {b.doubt for end in left if end.branches[count + 1 :] for b in end.branches[count:]}
    if not doubts or Doubt.MAIN in doubts:
        return context
    doubt = Doubt.VALUES if Doubt.VALUES in doubts else Doubt.TESTED
    return context._replace(branches=(*context.branches, arm(node, 2, doubt)))


def _catches(classes: Iterable[ast.expr | None]) -> bool:
    """Return True if one of these exception classes catches the error for a missing device."""
    names = {last_name(part) for one in classes for part in getattr(one, "elts", [one])}
    return not names.isdisjoint(CATCH_ALL.union(DEVICE_ERRORS))


def _is_exit(node: ast.AST) -> bool:
    """Return True if the statement raises, or ends the program or the test."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        callee = node.value.func
        owner = key_of(getattr(callee, "value", None))
        return bool(spelling.EXIT.fullmatch(f"{owner}.{key_of(callee)}"))
    return isinstance(node, ast.Raise)


def _try(node: ast.Try, context: Context, scope: Scope) -> Context | None:
    carry_on = (h.type for h in node.handlers if not any(map(_is_exit, inside(h.body))))
    attempt = enter(context, arm(node, 0, Doubt.CERTAIN))
    is_caught = context.is_caught or _catches(carry_on)
    end = block(node.body, attempt._replace(is_caught=is_caught), scope)
    ends = [end and block(node.orelse, end._replace(is_caught=context.is_caught), scope)]
    for handler in node.handlers:
        branch = Branch((handler.lineno, 0), 1, Doubt.OPTION, "an error")
        if handler.type and words_in([handler.type]) & {"import", "module"}:
            branch = Branch(branch.test, 1)
        ends.append(block(handler.body, enter(context, branch), scope))
    block(node.finalbody, context, scope)
    return _after(node, context, *ends)


def _with(node: ast.With | ast.AsyncWith, context: Context, scope: Scope) -> Context | None:
    within = context
    for manager, target in ((item.context_expr, item.optional_vars) for item in node.items):
        expression(manager, within, scope)
        if target:
            assign(target, manager, context, scope)
        if last_name(manager) == "defer_init":
            within = within._replace(is_deferred=True)
        elif last_name(manager) == "suppress" and _catches(getattr(manager, "args", ())):
            within = within._replace(is_caught=True)
    end = block(node.body, within, scope)
    return end if within is context else context


def _statement(node: ast.stmt, context: Context, scope: Scope) -> Context | None:
    """Return the context of the next statement, or None if that is never reached."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            _define(node, context, scope)
        case ast.Assign(_, value) | ast.AnnAssign(_, _, value):
            if value:
                expression(value, context, scope)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    assign(target, value, context, scope)
        case ast.If(test, body, orelse) if key_of(test) == "TYPE_CHECKING":
            block(body, enter(context, arm(node, 1, Doubt.NEVER)), scope)
            block(orelse, enter(context, arm(node, 0, Doubt.CERTAIN)), scope)
        case ast.If(test, body, orelse):
            yes, no = choose(test, context, scope)
            scope.notes.summary.is_program |= yes.is_main
            return _after(node, context, block(body, yes, scope), block(orelse, no, scope))
        case ast.Import() | ast.ImportFrom():
            _import(node, context, scope)
        case ast.Return(result):
            expression(result := result or ast.Constant(None), context, scope)
            scope.returns.append(binding_of("", result, context, scope))
            return None
        case ast.Assert(test):
            expression(test, context, scope)
            return context._replace(guard=assume(test, True, context, scope).guard)
        case ast.For(target, items, body, orelse) | ast.AsyncFor(target, items, body, orelse):
            block(body, loop(target, items, context, scope), scope)
            block(orelse, enter(context, arm(node, 0, Doubt.VALUES)), scope)
        case ast.While(test, body, orelse):
            expression(test, context, scope)
            for truth, nodes in ((True, body), (False, orelse)):
                block(nodes, assume(test, truth, context, scope), scope)
        case ast.Match(subject, cases):
            expression(subject, context, scope)
            for number, case in enumerate(cases):
                is_cuda = text_of(getattr(case.pattern, "value", None)) == "cuda"
                block(case.body, enter(context, arm(node, number, Doubt.VALUES), is_cuda), scope)
        case ast.With() | ast.AsyncWith():
            return _with(node, context, scope)
        case ast.Global(names) if scope.parent:
            scope.globals.update(names)
        case ast.Delete(targets):
            for target in (target for target in targets if isinstance(target, ast.Subscript)):
                assign(target, None, context, scope)
        case _ if hasattr(node, "handlers"):  # with `except`, or with Python 3.11's `except*`
            return _try(node, context, scope)  # type: ignore[arg-type]
        case ast.Break() | ast.Continue():
            return None
        case _:
            expression(node, context, scope)
            return None if _is_exit(node) else context
    return context


def block(nodes: Iterable[ast.stmt], context: Context, scope: Scope) -> Context | None:
    """Return the context at the end of these statements, or None if they always leave."""
    for node in nodes:
        after = _statement(node, context, scope)
        if after is None and (scope.parent or context.block):
            return None
        context = after or context  # in a notebook, the next cell still runs
    return context
