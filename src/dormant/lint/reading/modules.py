"""Parsed modules, and the library that loads them on demand."""

import ast
import functools
import os
import re
from contextlib import suppress

from ...calls import FRAMEWORKS
from ...model.frames import Frame
from ...source.loader import UnreadableError, decode, is_notebook, read_bytes, with_plain_line_ends
from .finder import Finder
from .notebook import read_notebook
from .outline import Outline
from .source import Source
from .stamps import Stamp, stamp
from .syntax import COMPOUND, is_type_checking, names_bound_by, nested_statements

ANY_NAME = "*"
RECENT = 8
LARGE = 100_000  # bytes of source. A smaller package is cheap to follow, whatever it imports.
FRAMEWORK = "|".join(sorted(FRAMEWORKS - {"typing_extensions"}))
FRAMEWORK_IMPORTS = [  # two, because a search for a fixed start is much quicker
    re.compile(rf"{keyword} (?<!>>> {keyword} )(?:{FRAMEWORK})\b".encode())
    for keyword in ("import", "from")
]
NOT_IMPORTED = ("tests", "examples", "_examples")
GLOBAL_NAME = re.compile(r"\n(?:class |def )?(\w+)")


def read(path: str) -> Source:
    data = read_bytes(path)
    if is_notebook(path):
        return read_notebook(path, data)
    return Source(path, with_plain_line_ends(decode(data)[0]))


class Module:
    def __init__(self, source: Source, finder: Finder, tree: ast.Module | None = None) -> None:
        self.source = source
        self.path = source.path
        self.place = finder.place(source.path)
        self.name = self.place.name
        self.package = self.name.partition(".")[0]
        self.loaded = {*finder.parents(source.path), source.path}  # by the time that it runs
        self.outline = Outline(source.text, tree)
        self.body = self.outline.tree.body
        self.generators: dict[ast.AST, bool] = {}  # of the functions that have been looked at

    def frame(self, line: int, function: str, is_body: bool) -> Frame:
        cell, line = self.source.locate(line) if self.source.cells else (0, line)
        return Frame(self.path, line, function, self.name, is_body, cell)

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.source.text.split("\n")

    @functools.cached_property
    def binders(self) -> dict[str, list[ast.stmt]]:
        """For each global name, the top-level statements that may bind it."""
        binders: dict[str, list[ast.stmt]] = {}
        for top in self.body:
            nodes = nested_statements([top]) if isinstance(top, COMPOUND) else [top]
            for name in {name for node in nodes for name in names_bound_by(node)}:
                binders.setdefault(name, []).append(top)
        return binders

    @functools.cached_property
    def promised(self) -> list[ast.ImportFrom]:
        """The imports under `if TYPE_CHECKING:`, by which a lazy package declares its names."""
        blocks = (n for n in self.body if isinstance(n, ast.If) and is_type_checking(n.test))
        statements = (node for block in blocks for node in nested_statements(block.body))
        return [node for node in statements if isinstance(node, ast.ImportFrom)]

    @functools.cached_property
    def is_lazy(self) -> bool:
        """Whether it may make up attributes when they are asked for."""
        return "__getattr__" in self.binders or "sys.modules[__name__]" in self.source.text

    @functools.cached_property
    def defers_annotations(self) -> bool:
        futures = (n for n in self.body[:5] if getattr(n, "module", "") == "__future__")
        return any("annotations" in names_bound_by(node) for node in futures)


class Library:
    """The modules that a trace looks into. Each file and folder that it reads is stamped."""

    def __init__(self, finder: Finder) -> None:
        self.finder = finder
        self._modules: dict[str, Module | None] = {}
        self._recent: dict[str, tuple[Stamp, Module]] = {}
        self._is_plain = functools.cache(self._scan)
        self._words: dict[str, frozenset[str]] = {}

    def load(self, path: str) -> Module | None:
        """None if it cannot be read, which is reported where the module is itself traced."""
        if path not in self._modules:
            self.finder.stamps[path], module = self._recent.get(path) or (stamp(path), None)
            with suppress(UnreadableError):
                module = module or Module(read(path), self.finder)
            self._modules[path] = module
        return self._modules[path]

    def loaded(self, path: str) -> Module | None:
        return self._modules.get(path)

    def offer(self, module: Module, before: Stamp) -> None:
        """One that has been read anyway. The files beside it are the likeliest to want it."""
        self._recent[module.path] = before, module
        if len(self._recent) > RECENT:
            del self._recent[next(iter(self._recent))]

    def knows_no_framework(self, module: Module) -> bool:
        """Whether it is part of a large package in which no file imports a framework."""
        return self._is_plain(os.path.join(module.place.root, module.package))

    def _scan(self, package: str) -> bool:
        folders, size = [package], 0
        for folder in folders:
            for name in sorted(self.finder.names_in(folder)):
                path = os.path.join(folder, name)
                if name.isidentifier() and name not in NOT_IMPORTED and not os.path.islink(path):
                    folders.append(path)
                elif name.endswith(".py"):
                    self.finder.stamps[path] = stamp(path)
                    with suppress(UnreadableError):
                        data = read_bytes(path)
                        size += len(data)
                        if any(pattern.search(data) for pattern in FRAMEWORK_IMPORTS):
                            return False
        return size > LARGE

    def defines(self, path: str, name: str) -> bool:
        """Whether a line of a module starts by binding the name. The module is not parsed."""
        if path not in self._words:
            self.finder.stamps[path] = stamp(path)
            try:
                self._words[path] = frozenset(GLOBAL_NAME.findall(f"\n{read(path).text}"))
            except UnreadableError:
                self._words[path] = frozenset()
        return name in self._words[path]

    def promises(self, module: Module) -> list[ast.ImportFrom]:
        """What a lazy package will import, from its own text or from the stub beside it."""
        folder, name = os.path.split(module.path)
        if module.promised or f"{name}i" not in self.finder.names_in(folder):
            return module.promised
        stub = self.load(f"{module.path}i")
        return [node for node in stub.body if isinstance(node, ast.ImportFrom)] if stub else []
