"""Reads the source behind a frame. It may have changed or gone, and it is never run."""

import ast
import functools
import io
import json
import os
import re
import tokenize
import warnings

from .findings import Frame

MAX_BYTES = 16 << 20
MAX_NOTEBOOK_BYTES = 256 << 20  # most of a notebook is its outputs
# With no list it silences every rule, so a slip such as `ignore: some-rule` must not match.
IGNORE = re.compile(r"#\s*dormant:\s*ignore(?: *\[([^\]]*)\]|(?![\w-]|[ :=]*(?:[\[(]|\w+-\w)))")


def _is_readable(path: str, limit: int) -> bool:
    # A recording can name any path, and a pipe or a device would never end.
    return os.path.isfile(path) and os.path.getsize(path) <= limit


@functools.cache
def _cells(path: str) -> list[str]:
    try:
        if not _is_readable(path, MAX_NOTEBOOK_BYTES):
            return []
        with open(path, "rb") as file:
            return ["".join(cell.get("source", "")) for cell in json.load(file)["cells"]]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


@functools.cache
def _text(path: str, cell: int) -> str:
    if cell:
        return re.sub(r"\r\n?", "\n", "".join(_cells(path)[cell - 1 : cell]))
    try:
        if not _is_readable(path, MAX_BYTES):
            return ""
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, ValueError):
        return ""


@functools.cache
def lines(path: str, cell: int = 0) -> list[str]:
    text = _text(path, cell)
    # Not splitlines(), which also breaks at form feeds, where Python does not.
    return text.removesuffix("\n").split("\n") if text else []


def line_at(frame: Frame) -> str:
    source = lines(frame.path, frame.cell)
    return source[frame.line - 1] if 0 < frame.line <= len(source) else ""


def parse(path: str, cell: int = 0) -> ast.Module:
    text = _text(path, cell)
    if cell:  # a magic is no Python, and must not hide the statements around it
        text = re.sub(r"^([ \t]*)[%!]\w.*", r"\1pass", text, flags=re.MULTILINE)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


tree = functools.cache(parse)


def statements_around(frame: Frame) -> list[ast.stmt]:
    """The statements that hold the frame's line, outermost first."""
    around: list[ast.AST] = [tree(frame.path, frame.cell)]
    for node in around:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, (ast.excepthandler, ast.match_case)) or (
                isinstance(child, ast.stmt)
                and child.lineno <= frame.line <= (child.end_lineno or 0)
            ):
                around.append(child)
    return [node for node in around if isinstance(node, ast.stmt)]


def _span(frame: Frame) -> range:
    """The frame's line, with the rest of a simple statement that runs over several."""
    around = statements_around(frame)
    if not around or hasattr(around[-1], "body") or hasattr(around[-1], "cases"):
        return range(frame.line, frame.line + 1)
    return range(around[-1].lineno, (around[-1].end_lineno or 0) + 1)


@functools.cache
def _ignores(path: str, cell: int) -> dict[int, str]:
    """The comments that speak to dormant, by line."""
    text = _text(path, cell)
    if "dormant:" not in text:  # as in most files, which are then never parsed
        return {}
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
        comments = {t.start[0]: t.string for t in tokens if t.type == tokenize.COMMENT}
    except (tokenize.TokenError, SyntaxError):  # as with a notebook's magics
        comments = dict(enumerate(lines(path, cell), start=1))
    return {line: comment for line, comment in comments.items() if "dormant:" in comment}


def is_ignored(frame: Frame, rule: str) -> bool:
    if not (comments := _ignores(frame.path, frame.cell)):
        return False
    found = (match for line in _span(frame) for match in IGNORE.finditer(comments.get(line, "")))
    return any(m[1] is None or rule in map(str.strip, m[1].split(",")) for m in found)


def forget() -> None:
    """Read files anew from now on, because some have been edited."""
    for reader in (_cells, _text, lines, tree, _ignores):
        reader.cache_clear()
