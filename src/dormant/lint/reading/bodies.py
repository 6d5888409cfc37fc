"""Parses a module, and puts off each function's body until it is read.

Bodies are three quarters of a tree, and few are ever needed. The tree is the one that `ast.parse`
gives, but for the columns at which functions end. If Python's parser does not bear out where a body
was cut, the text is parsed whole.
"""

import ast
import functools
import re
import symtable
import warnings
from contextlib import suppress

from ...source.loader import UnreadableError, parse
from .syntax import AnyFunction, outer_functions

_PLAIN = r"""[^\n"'#\\]*"""
_STRING = "|".join(
    rf"{q * 3}[^{q}\\]*(?:(?:\\.|{q}(?!{q * 2}))[^{q}\\]*)*{q * 3}"
    rf"|{q}(?!{q * 2})[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}"
    for q in "\"'"
)
_CODE = rf"{_PLAIN}(?:(?:{_STRING}|\\.){_PLAIN})*"  # to the end of a line that no string holds
_COMMENT = r"(?:#[^\n]*)?"
_NEXT_LINE = rf"(?:\n[ \t]*{_COMMENT}(?=\n))*\n(?=[ \t]*[^\s#])"
_DEF = r"(?:async +)?def "
# A header ends at the first line that ends in a colon. A body is the lines that are indented more.
_FUNCTION = (
    rf"(?P<indent>[ \t]*){_DEF}"
    rf"(?:{_CODE}{_COMMENT}{_NEXT_LINE}(?=(?P=indent)[ \t)]))*?{_CODE}(?<=:)[ \t]*{_COMMENT}"
    rf"(?P<body>(?:{_NEXT_LINE}(?P=indent)[ \t]{_CODE}{_COMMENT})+)(?![^\n])"
)
# A function, or else a line and those that follow it as far as the next `def`.
PIECE = re.compile(
    rf"{_FUNCTION}|{_CODE}{_COMMENT}(?:\n(?![ \t]*{_DEF}){_CODE}{_COMMENT})*(?![^\n])", re.DOTALL
)

Span = tuple[int, int]


def _cut(text: str) -> tuple[str, dict[int, Span]]:
    """The text with only `pass` on the last line of each body, and by that line, the functions."""
    kept, spans, done, at, line = [], {}, 0, 0, 1
    while at < len(text) and (piece := PIECE.match(text, at)):
        start, end = piece.span("body")
        if end > 0:
            lines = text.count("\n", start, end)
            line += text.count("\n", done, start) + lines
            kept += [text[done:start], "\n" * lines, piece["indent"], " pass"]
            spans[line], done = piece.span(), end
        at = piece.end() + 1
    return "".join([*kept, text[done:]]), spans


class Bodies:
    """Those of one module's outer functions."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.parsed = 0  # characters
        self.unreadable: set[int] = set()  # the lines of the functions
        self._padding = 0

    def outline(self) -> ast.Module:
        """Raises UnreadableError, though not for every fault in a body: see `check_syntax`."""
        text, spans = _cut(self.text)
        with suppress(UnreadableError):
            tree = parse(text)
            for function in outer_functions(tree.body):
                if len(function.body) == 1 and (span := spans.pop(function.body[0].lineno, None)):
                    del function.body
                    function.__class__ = ON_DEMAND[type(function)]
                    vars(function).update(bodies=self, span=span)
            if not spans:
                return tree
        self.parsed = len(self.text)
        return parse(self.text)

    @functools.cached_property
    def _all(self) -> dict[int, list[ast.stmt]]:
        self.parsed = len(self.text)
        with suppress(UnreadableError):
            return {node.lineno: node.body for node in outer_functions(parse(self.text).body)}
        return {}

    def body_at(self, line: int, start: int, end: int) -> list[ast.stmt]:
        # Blank lines keep its line numbers. To parse them for each function would be quadratic.
        if self._padding < len(self.text) or line not in self._all:
            self._padding += line
            self.parsed += end - start
            opening = "if 1:\n" * (self.text[start] in " \t")
            text = "\n" * (line - 1 - bool(opening)) + opening + self.text[start:end]
            with suppress(UnreadableError):
                return next(outer_functions(parse(text).body)).body
        if line in self._all:
            return self._all[line]
        self.unreadable.add(line)
        return parse("\n" * (line - 1) + "return unknown").body


class _OnDemand:
    lineno: int
    bodies: Bodies
    span: Span

    @functools.cached_property
    def body(self) -> list[ast.stmt]:
        return self.bodies.body_at(self.lineno, *self.span)


# Each has the name of its base, by which the visitors in `ast` go.
ON_DEMAND: dict[type, type[AnyFunction]] = {
    base: type(base.__name__, (base, _OnDemand), {})
    for base in (ast.FunctionDef, ast.AsyncFunctionDef)
}


def check_syntax(text: str) -> None:
    """Raises UnreadableError as `parse` does. It takes half the time, since it makes no tree."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            symtable.symtable(text, "", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        parse(text)  # a table of symbols also refuses some things that the parser takes
