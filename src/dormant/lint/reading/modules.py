"""A parsed module."""

import ast
import functools
import re

from ...model.frames import Frame
from ...source.loader import decode, is_notebook, read_bytes, with_plain_line_ends
from .bodies import Bodies
from .finder import Finder
from .notebook import read_notebook
from .source import Source
from .syntax import (
    COMPOUND,
    AnyFunction,
    first_line,
    imported_names,
    is_type_checking,
    names_bound_by,
    names_changed_by,
    nested_statements,
    outer_functions,
)

ANY_NAME = "*"
GLOBAL = re.compile(r"global[ \t]((?:[\w, \t]|\\\n)+)")


def read(path: str) -> Source:
    data = read_bytes(path)
    if is_notebook(path):
        return read_notebook(path, data)
    return Source(path, with_plain_line_ends(decode(data)[0]))


class Module:
    def __init__(self, source: Source, finder: Finder) -> None:
        self.source = source
        self.path = source.path
        self.place = finder.place(source.path)
        self.name = self.place.name
        self.package = self.name.partition(".")[0]
        self.loaded = {*finder.parents(source.path), source.path}  # by the time that it runs
        self.bodies = Bodies(source.text)
        self.tree = self.bodies.outline()
        self.body = self.tree.body
        self.generators: dict[ast.AST, bool] = {}  # of the functions that have been looked at

    def frame(self, line: int, function: str, is_body: bool) -> Frame:
        cell, line = self.source.locate(line) if self.source.cells else (0, line)
        return Frame(self.path, line, function, self.name, is_body, cell)

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.source.text.split("\n")

    def text_of(self, node: ast.stmt | ast.expr) -> str:
        """The whole lines that it stands on."""
        return "\n".join(self.lines[first_line(node) - 1 : node.end_lineno])

    @functools.cached_property
    def binders(self) -> dict[str, list[ast.stmt]]:
        """For each global name, the top-level statements that may bind it or store into it."""
        binders: dict[str, list[ast.stmt]] = {}
        for top in self.body:
            nodes = list(nested_statements([top])) if isinstance(top, COMPOUND) else [top]
            bound = {name for node in nodes for name in names_bound_by(node)}
            changed = {name for node in nodes for name in names_changed_by(node) if name in binders}
            for name in bound | changed:
                binders.setdefault(name, []).append(top)
        return binders

    @functools.cached_property
    def rebinders(self) -> dict[str, list[AnyFunction]]:
        """For each global name, the outer functions whose text declares it `global`."""
        found: dict[str, list[AnyFunction]] = {}
        for function in outer_functions(self.body) if GLOBAL.search(self.source.text) else ():
            for name in set(re.findall(r"\w+", " ".join(GLOBAL.findall(self.text_of(function))))):
                found.setdefault(name, []).append(function)
        return found

    @functools.cached_property
    def needed(self) -> list[str]:
        """The dotted names of what it imports under no test and no `try`."""
        return [name for node in self.body for name in imported_names(node)]

    @functools.cached_property
    def promised(self) -> list[ast.ImportFrom]:
        """The imports by which a lazy package declares its names: a stub's, or those for typing."""
        blocks = (n for n in self.body if isinstance(n, ast.If) and is_type_checking(n.test))
        typed = (node for block in blocks for node in nested_statements(block.body))
        statements = self.body if self.path.endswith(".pyi") else typed
        return [node for node in statements if isinstance(node, ast.ImportFrom)]

    @functools.cached_property
    def is_lazy(self) -> bool:
        """Whether it may make up attributes when they are asked for."""
        assignments = (n for n in nested_statements(self.body) if isinstance(n, ast.Assign))
        targets = (n.targets[0] for n in assignments if isinstance(n.targets[0], ast.Subscript))
        return "__getattr__" in self.binders or "sys.modules[__name__]" in map(ast.unparse, targets)

    @functools.cached_property
    def defers_annotations(self) -> bool:
        futures = (n for n in self.body if getattr(n, "module", "") == "__future__")
        return any("annotations" in names_bound_by(node) for node in futures)
