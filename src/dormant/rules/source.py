"""Reads the source behind a frame. It may have changed or gone, and it is never run."""

import ast
import functools
import os
import re
import tokenize
import warnings

from .findings import Frame

MAX_BYTES = 16 << 20


@functools.cache
def lines(path: str) -> list[str]:
    try:
        # A recording can name any path, and a pipe or a device would never end.
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_BYTES:
            return []
        with tokenize.open(path) as file:
            return [line.rstrip("\n") for line in file]
    except (OSError, SyntaxError, ValueError):
        return []


def line_at(frame: Frame) -> str:
    source = lines(frame.path)
    return source[frame.line - 1] if 0 < frame.line <= len(source) else ""


@functools.cache
def tree(path: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("\n".join(lines(path)))
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def statements_around(frame: Frame) -> list[ast.stmt]:
    """The statements that hold the frame's line, outermost first."""
    return [
        node
        for node in ast.walk(tree(frame.path))
        if isinstance(node, ast.stmt) and node.lineno <= frame.line <= (node.end_lineno or 0)
    ]


def statement_lines(frame: Frame) -> list[str]:
    """The frame's line, with the rest of a simple statement that runs over several."""
    around = statements_around(frame)
    if not around or hasattr(around[-1], "body"):
        return [line_at(frame)]
    return lines(frame.path)[around[-1].lineno - 1 : around[-1].end_lineno]


IGNORE = re.compile(r"#\s*dormant:\s*ignore(?:\[([^\]]*)\]|(?![\w\[-]))")


@functools.cache
def _has_ignores(path: str) -> bool:
    return any(map(IGNORE.search, lines(path)))


def is_ignored(frame: Frame, rule: str) -> bool:
    if not _has_ignores(frame.path):
        return False
    comments = (match for line in statement_lines(frame) for match in IGNORE.finditer(line))
    return any(c[1] is None or rule in map(str.strip, c[1].split(",")) for c in comments)
