"""A module's syntax tree without its functions' bodies, which are parsed only when reached.

Bodies are most of the source and few run at import. They are cut out by indentation, which a string
or a bracket can mislead. So the result is checked, and the whole file is parsed if it is wrong.
"""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

from .source import UnreadableError, parse

Definition = TypeVar("Definition", bound=ast.FunctionDef | ast.AsyncFunctionDef)

COMPOUND = (
    *(ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Match),
    *(ast.Try, getattr(ast, "TryStar", ast.Try)),
)
QUOTES = '"""', "'''"
DEFINITION = re.compile(r"\n( *)def (\w+)\(")
# With no call among its defaults and annotations, a signature does nothing at import.
IDLE_SIGNATURE = re.compile(r"[^()]*\)(?: -> [^()\n]*[^(),\n])?:[^(\n]*\n")


@functools.cache
def _dedent(indent: int) -> re.Pattern[str]:
    return re.compile(rf"\n {{0,{indent}}}[^ \n#)]")


def nested_statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of one scope, at any depth."""
    for node in body:
        yield node
        if isinstance(node, COMPOUND):
            for field in ("body", "orelse", "finalbody"):
                yield from nested_statements(getattr(node, field, ()))
            for clause in getattr(node, "handlers", None) or getattr(node, "cases", ()):
                yield from nested_statements(clause.body)


def _function_lines(body: Iterable[ast.stmt]) -> set[int]:
    lines = set()
    for node in body:
        if type(node) is ast.FunctionDef:
            lines.add(node.lineno)
        elif type(node) is ast.ClassDef:
            lines |= _function_lines(node.body)
        elif isinstance(node, COMPOUND):
            inner = nested_statements([node])
            lines |= _function_lines(n for n in inner if not isinstance(n, COMPOUND))
    return lines


class Outline:
    def __init__(self, text: str, tree: ast.Module | None = None) -> None:
        """`tree` is the whole file's, where that is at hand."""
        self._text = text
        self._quotes = [quotes for quotes in QUOTES if quotes in text]
        self._cuts: dict[int, tuple[int, int]] = {}  # by line: where the text starts and ends
        self._whole: dict[int, ast.stmt] = {}
        self.tree = tree or self._parse_without_bodies() or self._parse_all()

    def whole(self, function: Definition) -> Definition:
        line = function.lineno
        if line not in self._cuts:
            return function
        if line not in self._whole:
            self._whole[line] = self._parse_function(line, *self._cuts[line])
        found = self._whole[line]
        assert isinstance(found, type(function))
        found.decorator_list = function.decorator_list
        return found

    def end_of(self, node: ast.stmt | ast.expr) -> int:
        """Its last line in the file. In the tree, it may end at a function that was cut short."""
        line = node.end_lineno or node.lineno
        return line + self._text.count("\n", *self._cuts[line]) if line in self._cuts else line

    def _is_inside_string(self, start: int, end: int) -> bool:
        return any(self._text.count(quotes, start, end) % 2 for quotes in self._quotes)

    def _parse_all(self) -> ast.Module:
        self._cuts.clear()
        return parse(self._text)

    def _parse_function(self, line: int, start: int, end: int) -> ast.stmt:
        text = self._text[start:end]
        if text[0] == " ":
            body = parse("if 1:" + "\n" * (line - 1) + text).body
            body = [*getattr(body[0], "body", ()), *body[1:]]
        else:
            body = parse("\n" * (line - 1) + text).body
        if len(body) != 1:
            raise UnreadableError("the function's end is unclear", line)
        return body[0]

    def _end(self, start: int, indent: int, line: int) -> int:
        text, end, detours = self._text, start, 0
        while match := _dedent(indent).search(text, end):
            end = match.start()
            if text[end - 1] != "\\" and not self._is_inside_string(start, end):
                break
            end, detours = end + 1, detours + 1
            if detours > 1000:
                raise UnreadableError("the function's end is unclear", line)
        else:
            end = len(text)
        if detours:  # a quote may have been miscounted, which would swallow the next statement
            self._whole[line] = self._parse_function(line, start, end)
        return end

    def _skeleton(self) -> str:
        text = self._text
        pieces: list[str] = []
        kept, position, line = 0, 0, 1  # `line` is that of `kept`
        while match := DEFINITION.search(text, position):
            start, position = match.start() + 1, match.end()
            if self._is_inside_string(kept, start):
                continue
            line += text.count("\n", kept, start)
            end = self._end(start, len(match[1]), line)
            length = text.count("\n", start, end)
            if IDLE_SIGNATURE.match(text, position, end):
                self._cuts[line] = start, end
                pieces += text[kept:position], "):pass", "\n" * length
            else:
                pieces.append(text[kept:end])
            kept, position, line = end, end, line + length
        return "".join(pieces) + text[kept:]

    def _parse_without_bodies(self) -> ast.Module | None:
        if "\t" in self._text or "\f" in self._text:
            return None
        try:
            tree = parse(self._skeleton())
        except UnreadableError:
            return None
        return tree if self._cuts.keys() <= _function_lines(tree.body) else None
