"""Runs imports: finds each module, and notes that it is loaded."""

import ast
import functools
import os
import sys
from abc import abstractmethod

from ...calls import FRAMEWORKS
from ...model.frames import INSTALLED
from ..events import Kind
from ..reading.finder import Layout, Location
from ..reading.library import Library
from ..reading.modules import ANY_NAME
from . import frameworks
from .contexts import Contexts
from .machine import Machine
from .memory import Memory
from .scope import Flow, Scope
from .sight import OWN_CODE
from .values import (
    UNKNOWN,
    External,
    Imported,
    Member,
    Value,
)

# Like the frameworks and the standard library, these have models, and are not read.
MODELLED = {"multiprocess", "pytest", "fire", "typer", "absl", "tyro", "pydantic", "attr", "attrs"}
NOT_FOLLOWED = FRAMEWORKS | sys.stdlib_module_names | MODELLED | {"__main__"}


class Imports(Contexts):
    def __init__(self, library: Library, machine: Machine, layout: Layout) -> None:
        super().__init__()
        self.is_covered = functools.cache(layout.covers)
        self.library = library
        self.finder = library.finder
        self.machine = machine
        self.memory = Memory(library.reads)

    def is_dependency(self, path: str) -> bool:
        return not self.is_covered(path) and INSTALLED.search(path) is not None

    def is_out_of_sight(self, path: str) -> bool:
        return self.sight is OWN_CODE and self.is_dependency(path)

    def _on_Import(self, node: ast.Import, scope: Scope) -> Flow:
        for alias in node.names:
            top, _, rest = alias.name.partition(".")
            package = self._top_level(top, scope, node.lineno)
            module = self._descend(package, rest, scope, node.lineno)
            scope.names[alias.asname or top] = module if alias.asname else package
        return Flow.ON

    def _on_ImportFrom(self, node: ast.ImportFrom, scope: Scope) -> Flow:
        source = self._source_of(node, scope)
        for alias in node.names:
            if alias.name == ANY_NAME:
                scope.stars.append(source)
            elif scope.only in ("", alias.asname or alias.name):
                scope.names[alias.asname or alias.name] = Member(source, alias.name)
                if not scope.only:
                    self._take_from(source, alias.name, scope, node.lineno)
        return Flow.ON

    @abstractmethod
    def _take_from(self, source: Value, name: str, scope: Scope, line: int) -> None:
        """Note what `from source import name` imports, besides the source."""

    def _source_of(self, node: ast.ImportFrom, scope: Scope) -> Value:
        name = "." * node.level + (node.module or "")
        return self.import_by_name(name, "", scope, node.lineno)

    def import_by_name(self, name: str, package: str, scope: Scope, line: int) -> Value:
        """A relative name starts from `package`, or else from the scope's own."""
        rest = name.lstrip(".")
        level = len(name) - len(rest)
        if level and package:
            name, level = ".".join(filter(None, [package.rsplit(".", level - 1)[0], rest])), 0
        if not level:
            top, _, rest = name.partition(".")
            return self._descend(self._top_level(top, scope, line), rest, scope, line)
        folder = scope.module.path.rsplit(os.sep, level)[0] or os.sep
        return self._descend(Imported(self.finder.package_at(folder)), rest, scope, line)

    def _top_level(self, name: str, scope: Scope, line: int) -> Value:
        place = scope.module.place
        is_own = name == scope.module.package and place.is_in_package
        if name in NOT_FOLLOWED and not is_own:
            return External(name)
        location = self.finder.top_level(name, place)
        if location is None:
            scope.emit(line, Kind.MISSING, name)
            return UNKNOWN
        if self.is_out_of_sight(location.file or "".join(location.folders)):
            return UNKNOWN
        self._note_import(location, scope, line)
        return Imported(location)

    def absence(self, module: str, scope: Scope) -> str:
        """The checked code's own optional packages count as present: its users may have them."""
        name = module.partition(".")[0]
        if not name or name in NOT_FOLLOWED or not self.is_dependency(scope.module.path):
            return ""
        is_installed = self.finder.top_level(name, scope.module.place)
        return "" if is_installed else f"whether {name} is installed"

    def _descend(self, package: Value, path: str, scope: Scope, line: int) -> Value:
        if isinstance(package, External) and path:
            scope.absorb(line, frameworks.on_import(f"{package.name}.{path}"))
            return External(f"{package.name}.{path}")
        for name in filter(None, path.split(".")):
            if not isinstance(package, Imported):
                break
            location = self.finder.find(package.location.folders, name)
            self._note_import(location, scope, line)
            package = Imported(location) if location else UNKNOWN
        return package

    def _note_import(self, location: Location | None, scope: Scope, line: int) -> None:
        if location is None or not location.file or scope.is_muted:
            return
        # What a checked module does is reported there. Only to a script does the moment matter.
        is_known = not (scope.is_body or self.follows_main) and self.is_covered(location.file)
        if not is_known and location.file not in scope.module.loaded:
            scope.emit(line, Kind.IMPORT, location.file)
