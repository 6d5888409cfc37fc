"""The text of a module or a notebook, and the edits that replace parts of it."""

import ast
import functools
from dataclasses import dataclass

from ..source_files.loader import decode, is_notebook
from ..source_files.notebook import Cells, read_cells
from .fixes.edits import Edit, Position


@dataclass
class Source:
    path: str
    text: str  # its lines end in \n. A notebook's code cells stand one after another.
    cells: Cells = ()
    problems: tuple[str, ...] = ()  # about the cells that were left out

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def _position(self, line: int, offset: int) -> Position:
        return line, len(self.lines[line - 1].encode()[:offset].decode(errors="ignore"))

    def start(self, node: ast.expr) -> Position:
        return self._position(node.lineno, node.col_offset)

    def end(self, node: ast.expr | ast.keyword) -> Position:
        return self._position(node.end_lineno or 0, node.end_col_offset or 0)

    def between(self, start: Position, end: Position) -> str:
        lines = self.lines[start[0] - 1 : end[0]]
        return "\n".join([*lines[:-1], lines[-1][: end[1]]])[start[1] :]

    def replace(self, node: ast.expr, text: str) -> Edit:
        line, column = start = self.start(node)
        follows_a_keyword = self.lines[line - 1][:column][-1:].isalpha()  # as in `else"cuda"`
        return Edit(start, self.end(node), f" {text}" if follows_a_keyword else text)

    def open_call(self, call: ast.Call, start: Position, text: str) -> Edit | None:
        """Return the edit that replaces a call up to its bracket, to put in a first argument."""
        line, column = self.end(call.func)
        if call.keywords:
            text += ", " if call.keywords[0].lineno == line else ","
        is_plain = not call.args and self.lines[line - 1][column : column + 1] == "("
        return Edit(start, (line, column + 1), text) if is_plain else None


def source_of(path: str, data: bytes) -> Source:
    if is_notebook(path):
        return Source(path, *read_cells(path, data))
    return Source(path, decode(data))
