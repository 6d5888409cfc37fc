"""What each module of a package is sure to import, read from its source.

A need is "module", or "module:name" for what a `from` import asks of it. BARRIER and QUESTION
stand for the statements between them.
"""

import ast
from collections.abc import Iterator, Mapping

from ..probe.plan import BARRIER, QUESTION
from ..rules import source

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _own_statements(statement: ast.AST) -> Iterator[ast.AST]:
    """It and those in its blocks, less definitions."""
    if not isinstance(statement, DEFINITIONS):
        yield statement
        for node in ast.iter_child_nodes(statement):
            if not isinstance(node, ast.expr):
                yield from _own_statements(node)


def _containers(body: list[ast.stmt]) -> set[str]:
    """The variables that the module gives a list or a dictionary of its own."""
    assignments = (node for node in body if isinstance(node, (ast.Assign, ast.AnnAssign)))
    filled = (node for node in assignments if isinstance(node.value, (ast.Dict, ast.List)))
    return {ast.unparse(target) for node in filled for target in _targets(node)}


def _targets(statement: ast.AST) -> list[ast.expr]:
    if isinstance(statement, (ast.AugAssign, ast.AnnAssign)):
        return [statement.target]
    return getattr(statement, "targets", [])


def _is_its_own(node: ast.expr, containers: set[str]) -> bool:
    """Whether it is part of the module itself, as are the tables of a lazy package."""
    match node:
        case ast.Name(name):
            return name in containers
        case ast.Subscript(_, ast.Name("__name__")):  # sys.modules[__name__]
            return True
        case ast.Call(ast.Name("setattr"), [inner, *_]) | ast.Call(inner):
            return _is_its_own(inner, containers)
        case ast.Subscript(inner) | ast.Attribute(inner):
            return _is_its_own(inner, containers)
    return False


def _has_an_effect(statement: ast.AST, containers: set[str]) -> bool:
    changed = [statement.value] if isinstance(statement, ast.Expr) else _targets(statement)
    return not all(
        isinstance(node, (ast.Name, ast.Constant)) or _is_its_own(node, containers)
        for node in changed
    )


def _asks(statement: ast.AST) -> bool:
    asked = getattr(statement, "test", None) or getattr(statement, "value", None)
    return asked is not None and any(isinstance(node, ast.Call) for node in ast.walk(asked))


def _needs(body: list[ast.stmt], package: str, known: Mapping[str, str]) -> Iterator[str]:
    containers = _containers(body)
    for statement in body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            base = package.rsplit(".", statement.level - 1)[0] if statement.level else None
            module = ".".join(filter(None, [base, statement.module]))
            yield module
            for name in (alias.name for alias in statement.names if alias.name != "*"):
                yield f"{module}.{name}" if f"{module}.{name}" in known else f"{module}:{name}"
        else:
            if isinstance(statement, ast.Try):  # only its first import is sure to be reached
                yield from _needs(statement.body[:1], package, known)
            parts = list(_own_statements(statement))
            if any(_has_an_effect(part, containers) for part in parts):
                yield BARRIER
            elif any(map(_asks, parts)):
                yield QUESTION


def read_needs(paths: Mapping[str, str]) -> dict[str, list[str]]:
    """`paths` gives each module's file. One that cannot be parsed needs nothing."""
    needs = {}
    for module, path in paths.items():
        package = module if path.endswith("__init__.py") else module.rpartition(".")[0]
        needs[module] = list(dict.fromkeys(_needs(source.parse(path).body, package, paths)))
    return needs
