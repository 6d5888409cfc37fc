"""Finds modules as Python would, by looking at folders alone."""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from ...model.frames import INSTALLED
from .stamps import EXISTS, Stamps, listing, stamp

INIT = "__init__.py"
MAX_NAMESPACE_DEPTH = 3  # folders with no __init__.py between a module and its package


class Location(NamedTuple):
    file: str  # empty for a namespace package or a compiled module
    folders: tuple[str, ...] = ()  # those of its submodules


class Place(NamedTuple):
    root: str  # the folder that would be on sys.path
    name: str
    is_in_package: bool


class Layout(NamedTuple):
    roots: tuple[str, ...]  # where absolute imports start from
    covered: tuple[str, ...]  # the folders that are checked as a whole, each with a last separator
    shipped: tuple[str, ...] = ()  # the files and folders that the project says are its modules
    rules: tuple[str, ...] = ()  # those that are selected, so that no other's work is done

    def covers(self, path: str) -> bool:
        """An environment inside one of those folders is not checked with it."""
        inside = (path[len(folder) - 1 :] for folder in self.covered if path.startswith(folder))
        return any(not INSTALLED.search(rest) for rest in inside)


class Finder:
    def __init__(self, roots: Sequence[str] = ()) -> None:
        self.roots = tuple(roots)
        self.stamps: Stamps = {}  # of every folder that was looked at
        self._names: dict[str, frozenset[str]] = {}
        self._found: dict[tuple[tuple[str, ...], str], Location | None] = {}
        self._home = functools.cache(self._find_home)
        self.package_at = functools.cache(self._package_at)

    def names_in(self, folder: str) -> frozenset[str]:
        if folder not in self._names:
            names = self.stamps[os.path.join(folder, "")] = listing(folder)
            compiled = (n.partition(".")[0] + ".so" for n in names if n.endswith((".so", ".pyd")))
            self._names[folder] = frozenset([*names, *compiled])
        return self._names[folder]

    def find(self, folders: tuple[str, ...], name: str) -> Location | None:
        if (folders, name) not in self._found:
            self._found[folders, name] = self._search(folders, name)
        return self._found[folders, name]

    def _search(self, folders: tuple[str, ...], name: str) -> Location | None:
        portions = []
        for folder in folders:
            names, path = self.names_in(folder), os.path.join(folder, name)
            if name in names and INIT in self.names_in(path):
                return self.package_at(path)
            if f"{name}.py" in names:
                return Location(f"{path}.py")
            if f"{name}.so" in names:
                return Location("")
            if name in names and self.names_in(path):
                portions.append(path)
        return Location("", tuple(portions)) if portions else None

    def _package_at(self, folder: str) -> Location:
        return Location(os.path.join(folder, INIT) * (INIT in self.names_in(folder)), (folder,))

    def top_level(self, name: str, importer: Place) -> Location | None:
        is_own = name == importer.name.partition(".")[0]
        if importer.root in self.roots and not is_own:
            return self.find(self.roots, name)
        return self.find((importer.root, *self.roots), name)

    def innermost(self, name: str, importer: str) -> str:
        """The file of the last module on the way to a dotted name, which may be relative."""
        return self.descend(name, importer)[0]

    def descend(self, name: str, importer: str) -> tuple[str, list[str]]:
        """As `innermost`, with the parts of the name that are left."""
        parts = name.lstrip(".").split(".")
        location: Location | None
        if level := len(name) - len(name.lstrip(".")):
            location = self.package_at(importer.rsplit(os.sep, level)[0] or os.sep)
        else:
            location = self.top_level(parts.pop(0), self.place(importer))
        while location and parts and (inner := self.find(location.folders, parts[0])):
            location, parts = inner, parts[1:]
        return location.file if location else "", parts

    def root_of(self, folder: str) -> str:
        """The folder above the outermost package that holds this one, or else the folder itself."""
        root, gap = folder, 0
        while gap <= MAX_NAMESPACE_DEPTH and folder != os.path.dirname(folder):
            # A stat, because a listing of such folders as /tmp would change all the time.
            marker = os.path.join(folder, INIT)
            if self._exists(marker):
                root, gap = os.path.dirname(folder), 0
            elif not os.path.basename(folder).isidentifier() or self._is_project(folder):
                break
            else:
                gap += 1
            folder = os.path.dirname(folder)
        return root

    def _is_project(self, folder: str) -> bool:
        return any(self._exists(os.path.join(folder, n)) for n in ("pyproject.toml", "setup.py"))

    def _exists(self, path: str) -> bool:
        key = path + EXISTS
        if key not in self.stamps:
            self.stamps[key] = stamp(key)
        return bool(self.stamps[key])

    def place(self, path: str) -> Place:
        folder, file = os.path.split(path)
        root, package, is_in_package, _ = self._home(folder)
        name = ".".join([*package, file.rpartition(".")[0] or file]).removesuffix(".__init__")
        return Place(root, name, is_in_package)

    def parents(self, path: str) -> list[str]:
        """The __init__.py files that run before a module does, outermost first."""
        return [file for file in self._home(os.path.dirname(path))[3] if file != path]

    def _find_home(self, folder: str) -> tuple[str, list[str], bool, list[str]]:
        installed = list(INSTALLED.finditer(os.path.join(folder, "")))
        # Among installed packages, any folder is a package.
        root = folder[: installed[-1].end() - 1] if installed else self.root_of(folder)
        package = list(filter(None, folder[len(root) :].split(os.sep)))
        folders = (os.path.join(root, *package[: depth + 1]) for depth in range(len(package)))
        parents = [file for inner in folders if (file := self.package_at(inner).file)]
        return root, package, bool(package or installed), parents
