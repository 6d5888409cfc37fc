"""Small questions about syntax trees and names, for the linter and the rules."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
IMPORTS = ast.Import, ast.ImportFrom
WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")


def text_of(node: ast.AST | None) -> str:
    """Return the value of a string literal, and "" for any other node."""
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def key_of(node: ast.AST | None) -> str:
    """Return the `b` of `b`, `a.b`, `a["b"]`, `a.get("b")` and `getattr(a, "b")`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Subscript(_, key) | ast.Call(ast.Attribute(_, "get" | "pop"), [key, *_]):
            return text_of(key)
        case ast.Call(ast.Name("getattr"), [_, key, *_]):
            return text_of(key)
    return ""


def argument(call: ast.Call, position: int | None, *keywords: str | None) -> ast.expr | None:
    """Return what a call passes at this position, or under one of these keywords."""
    if position is not None and position < len(call.args):
        return call.args[position]
    return next((given.value for given in call.keywords if given.arg in keywords), None)


def arguments_of(call: ast.Call) -> list[ast.expr]:
    """Return all that a call passes, by position or by keyword."""
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def line_of(node: ast.expr) -> int:
    """Return the line that a traceback would show: for a method, that of its name."""
    callee = node.func if isinstance(node, ast.Call) else node
    return callee.end_lineno or 0 if isinstance(callee, ast.Attribute) else node.lineno


def first_line(node: ast.stmt) -> int:
    """Return the line on which a statement begins, counting its decorators."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def defaults_of(signature: ast.arguments) -> Iterator[tuple[ast.arg, ast.expr]]:
    """Yield each parameter that has a default, with that default."""
    positional = [*signature.posonlyargs, *signature.args]
    yield from zip(reversed(positional), reversed(signature.defaults), strict=False)
    for parameter, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
        if default:
            yield parameter, default


def inside(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (part for node in nodes for part in ast.walk(node))


@functools.cache
def split_words(name: str) -> tuple[str, ...]:
    """Return `use` and `gpu` for `use_gpu` and for `useGPU`."""
    return tuple(word.lower() for word in WORD.findall(name))


def words_in(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the words of every name, attribute and string in these nodes."""
    return {word for node in inside(nodes) for word in split_words(key_of(node) or text_of(node))}
