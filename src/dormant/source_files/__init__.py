"""Reads the source behind a frame, from a recording's copy of the file or from the file.

A file that cannot be read or parsed counts as empty.
"""

import ast
import functools
import io
import re
import tokenize

from ..events.frames import Frame
from . import loader, notebook

# With no list it silences every rule, so a typo such as `ignore: some-rule` must not match.
IGNORE = re.compile(r"#\s*dormant:\s*ignore(?: *\[([^\]]*)\]|(?![\w-]|[ :=]*(?:[\[(]|\w+-\w)))")


class SourceFile:
    """A module, or one cell of a notebook."""

    def __init__(self, text: str) -> None:
        self.text = text

    @functools.cached_property
    def lines(self) -> list[str]:
        # Not splitlines(), which also breaks at form feeds, where Python does not.
        return self.text.removesuffix("\n").split("\n") if self.text else []

    @functools.cached_property
    def tree(self) -> ast.Module:
        try:
            return loader.parse(self._code())
        except loader.UnreadableError:
            return ast.Module([], [])

    def _code(self) -> str:
        return self.text

    @functools.cached_property
    def bindings(self) -> dict[str, list[ast.expr]]:
        """Map each name to every value that the file assigns to it, in any scope."""
        bindings: dict[str, list[ast.expr]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Assign):
                targets, value = node.targets, node.value
            elif isinstance(node, ast.AnnAssign) and node.value:
                targets, value = [node.target], node.value
            elif isinstance(node, (ast.For, ast.comprehension)):
                targets, value = [node.target], node.iter
            else:
                continue
            for target in targets:
                bindings.setdefault(ast.unparse(target), []).append(value)
        return bindings

    @functools.cached_property
    def directives(self) -> dict[int, str]:
        """Map line numbers to the comments that contain "dormant:"."""
        if "dormant:" not in self.text:  # as in most files, which are then never parsed
            return {}
        try:
            tokens = list(tokenize.generate_tokens(io.StringIO(self.text).readline))
            comments = {t.start[0]: t.string for t in tokens if t.type == tokenize.COMMENT}
        except (tokenize.TokenError, SyntaxError):  # as with a notebook's magics
            comments = dict(enumerate(self.lines, start=1))
        return {line: comment for line, comment in comments.items() if "dormant:" in comment}


class _Cell(SourceFile):
    def _code(self) -> str:
        return "\n".join(notebook.without_magics(self.text))


_files: dict[tuple[str, int], SourceFile] = {}


@functools.cache
def _cells(path: str) -> dict[int, str]:
    try:
        return notebook.code_cells(loader.read_bytes(path))
    except (loader.UnreadableError, ValueError):
        return {}


def load(path: str) -> SourceFile:
    """Return a module as it is on disk now."""
    try:
        return SourceFile(loader.decode(loader.read_bytes(path)))
    except (loader.UnreadableError, ValueError):  # a recorded path can hold a NUL
        return SourceFile("")


def file_of(frame: Frame) -> SourceFile:
    """Return the frame's module or cell as it was when it ran. The result is cached."""
    path, cell = key = frame.copy or frame.path, frame.cell
    if key not in _files:
        _files[key] = _Cell(_cells(path).get(cell, "")) if cell else load(path)
    return _files[key]


def paths_read() -> set[str]:
    return {path for path, _ in _files}


def forget() -> None:
    """Clear the cache of files, because some have been edited."""
    _files.clear()
    _cells.cache_clear()


def line_at(frame: Frame) -> str:
    lines = file_of(frame).lines
    return lines[frame.line - 1] if 0 < frame.line <= len(lines) else ""


def statements_around(frame: Frame) -> list[ast.stmt]:
    """Return the statements that hold the frame's line, outermost first."""
    around: list[ast.AST] = [file_of(frame).tree]
    for node in around:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, (ast.excepthandler, ast.match_case)) or (
                isinstance(child, ast.stmt)
                and child.lineno <= frame.line <= (child.end_lineno or 0)
            ):
                around.append(child)
    return [node for node in around if isinstance(node, ast.stmt)]


def simple_statement(frame: Frame) -> ast.stmt | None:
    """Return the statement at the frame's line, unless it is one that has a block."""
    statement = next(reversed(statements_around(frame)), None)
    return None if hasattr(statement, "body") or hasattr(statement, "cases") else statement


def last_name(node: ast.AST | None) -> str:
    """Return the `b` of `b`, `a.b` or `a.b()`, or "" for any other expression."""
    if isinstance(node, ast.Call):
        node = node.func
    return getattr(node, "attr", None) or getattr(node, "id", "")


def is_ignored(frame: Frame, rule: str) -> bool:
    """Return True if an ignore comment on the frame's statement silences the rule."""
    if not (comments := file_of(frame).directives):
        return False
    span = range(frame.line, frame.line + 1)
    if statement := simple_statement(frame):
        span = range(statement.lineno, (statement.end_lineno or 0) + 1)
    found = (match for line in span for match in IGNORE.finditer(comments.get(line, "")))
    return any(m[1] is None or rule in map(str.strip, m[1].split(",")) for m in found)
