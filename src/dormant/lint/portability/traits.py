"""Whether a call is worth following, as far as the callee's own statements tell.

Following every call in every test would read most of a project for each finding.
"""

import ast
from typing import NamedTuple

from ...calls.errors import CATCH_ALL, DEVICE_ERRORS
from ...calls.portability import NVIDIA_LIBRARIES
from ..reading.syntax import (
    AnyFunction,
    caught_by,
    dotted,
    imported_names,
    last_name,
    names_bound_by,
    nested_statements,
    words_in,
)
from . import spelling

FALLBACK_ERRORS = CATCH_ALL.union(DEVICE_ERRORS)


class Traits(NamedTuple):
    may_ask: bool  # its result may depend on the machine
    may_refuse: bool  # so may whether it returns
    checks: tuple[str, ...]  # the functions that it is sure to call for their effect alone
    never_returns: bool = False


def is_exit(node: ast.stmt) -> bool:
    """Whether it is a call that is spelled as one of the standard ways out."""
    call = node.value if isinstance(node, ast.Expr) else None
    return isinstance(call, ast.Call) and spelling.EXIT.matches(dotted(call.func))


def _gives_up(body: list[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.If(_, yes, no)]:  # as after running out of memory, it has a way for one error
            return _gives_up(yes) or _gives_up(no)
        case [ast.Expr(call)]:
            return last_name(call).endswith("exit")
    return any(isinstance(last, ast.Raise) for last in body[-1:])


def is_fallback(handler: ast.ExceptHandler) -> bool:
    """Whether it catches what is raised without CUDA, and carries on."""
    return bool(caught_by(handler) & FALLBACK_ERRORS) and not _gives_up(handler.body)


def _never_returns(body: list[ast.stmt]) -> bool:
    """Unless it only stands for what a subclass will do."""
    last = body[-1]
    raises = isinstance(last, ast.Raise) and last_name(last.exc) != "NotImplementedError"
    returns = any(isinstance(node, ast.Return) for node in nested_statements(body))
    return (raises or is_exit(last)) and not returns


def _is_a_device(word: str) -> bool:
    return spelling.CUDA.matches(word) or spelling.ACCELERATOR.matches(word) or word == "available"


def _may_leave(node: ast.stmt) -> bool:
    inside = nested_statements([node])
    return any(isinstance(n, (ast.Assert, ast.Raise)) or is_exit(n) for n in inside)


def traits_of(function: AnyFunction | ast.Lambda) -> Traits:
    if isinstance(function, ast.Lambda):
        return Traits(True, False, ())
    statements = list(nested_statements(function.body))
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    given = parameters - {"self", "cls"}
    own = given.union(*map(names_bound_by, statements))

    def is_about_the_world(test: ast.expr) -> bool:
        """And not about what the function is given."""
        return own.isdisjoint(part.id for part in ast.walk(test) if isinstance(part, ast.Name))

    tests = [n.test for n in statements if isinstance(n, (ast.If, ast.Assert))]
    values = [n.value for n in statements if isinstance(n, (ast.Return, ast.Assign)) and n.value]
    passes_on = len(values) == 1 and not tests
    imports = any(NVIDIA_LIBRARIES.match(name) for n in statements for name in imported_names(n))
    guards = [n for n in function.body if isinstance(n, (ast.If, ast.Assert)) and _may_leave(n)]
    names_one = any(map(_is_a_device, words_in([*tests, *values])))
    calls = (n.value for n in function.body if isinstance(n, ast.Expr))
    return Traits(
        may_ask=not given or passes_on or imports or names_one or function.name == "__init__",
        never_returns=_never_returns(function.body),
        may_refuse=imports or any(names_one or is_about_the_world(guard.test) for guard in guards),
        checks=tuple(
            c.func.id for c in calls if isinstance(c, ast.Call) and isinstance(c.func, ast.Name)
        ),
    )
