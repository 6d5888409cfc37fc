"""What each module of a package is sure to import, read from its source.

A need is "module", or "module:name" for what a `from` import asks of it. BARRIER stands for a
statement that may change how later imports behave, such as a call or a write to os.environ.
"""

import ast
from collections.abc import Iterator, Mapping

from ..probe.plan import BARRIER
from ..rules import source

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _has_an_effect(statement: ast.stmt) -> bool:
    if isinstance(statement, DEFINITIONS):
        return False
    asked = getattr(statement, "test", None) or getattr(statement, "value", None)
    if asked and any(isinstance(node, ast.Call) for node in ast.walk(asked)):
        return True  # it may be the first to fill a cache, and so the culprit
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Constant)
    if isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Delete)):
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        return not all(isinstance(target, ast.Name) for target in targets)
    inner = (node for node in ast.iter_child_nodes(statement) if hasattr(node, "lineno"))
    blocks = (node for node in inner if not isinstance(node, ast.expr))
    return any(map(_has_an_effect, blocks))  # type: ignore[arg-type]


def _needs(body: list[ast.stmt], package: str, known: Mapping[str, str]) -> Iterator[str]:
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
            if _has_an_effect(statement):
                yield BARRIER


def read_needs(paths: Mapping[str, str]) -> dict[str, list[str]]:
    """`paths` gives each module's file. One that cannot be parsed needs nothing."""
    needs = {}
    for module, path in paths.items():
        package = module if path.endswith("__init__.py") else module.rpartition(".")[0]
        needs[module] = list(dict.fromkeys(_needs(source.parse(path).body, package, paths)))
    return needs
