"""Finds modules as Python would, by looking at folders alone."""

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from ..events.frames import INSTALLED
from .cache import EXISTS, Stamps, listing, stamp

INIT = "__init__.py"
MAX_NAMESPACE_DEPTH = 3  # folders with no __init__.py between a module and its package


class Location(NamedTuple):
    """Where a module is on disk."""

    file: str  # empty for a namespace package or a compiled module
    folders: tuple[str, ...] = ()  # those of its submodules


class Place(NamedTuple):
    """The module that a file would be imported as."""

    root: str  # the folder that would be on sys.path
    name: str
    is_in_package: bool


class Finder:
    def __init__(self, roots: Sequence[str] = ()) -> None:
        self.roots = tuple(roots)
        self.stamps: Stamps = {}  # of every folder that was looked at
        # Each folder and each name is looked up once.
        self.names_in = functools.cache(self._names_in)
        self.find = functools.cache(self._search)
        self.place = functools.cache(self._place)
        self._package_of = functools.cache(self._find_package)

    def _names_in(self, folder: str) -> frozenset[str]:
        names = self.stamps[os.path.join(folder, "")] = listing(folder)
        return frozenset(n.partition(".")[0] + ".so" if n.endswith(".so") else n for n in names)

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

    def package_at(self, folder: str) -> Location:
        file = os.path.join(folder, INIT) if INIT in self.names_in(folder) else ""
        return Location(file, (folder,))

    def top_level(self, name: str, importer: Place) -> Location | None:
        is_own = name == importer.name.partition(".")[0]
        if importer.root in self.roots and not is_own:
            return self.find(self.roots, name)
        return self.find((importer.root, *self.roots), name)

    def descend(self, name: str, importer: str) -> tuple[str, list[str]]:
        """Return the file of the last module in a dotted name, and the parts that are left."""
        parts = list(filter(None, name.split(".")))
        location: Location | None
        if level := len(name) - len(name.lstrip(".")):
            location = self.package_at(importer.rsplit(os.sep, level)[0] or os.sep)
        else:
            location = self.top_level(parts.pop(0), self.place(importer))
        while location and parts and (inner := self.find(location.folders, parts[0])):
            location, parts = inner, parts[1:]
        return location.file if location else "", parts

    def root_of(self, folder: str) -> str:
        """Return the folder above the outermost package that holds this one, or else itself."""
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
        return bool(self.stamps[key][0])

    def _place(self, path: str) -> Place:
        folder, file = os.path.split(path)
        root, package = self._package_of(folder)
        name = ".".join([*package, file.rpartition(".")[0] or file]).removesuffix(".__init__")
        return Place(root, name, is_in_package=bool(package or INSTALLED.search(path)))

    def parents(self, path: str) -> list[str]:
        """Return the __init__.py files that run before a module does, outermost first."""
        root, package = self._package_of(os.path.dirname(path))
        folders = (os.path.join(root, *package[: depth + 1]) for depth in range(len(package)))
        files = (self.package_at(folder).file for folder in folders)
        return [file for file in files if file and file != path]

    def _find_package(self, folder: str) -> tuple[str, list[str]]:
        """Return the folder that would be on sys.path, and the parts of this folder's package."""
        installed = list(INSTALLED.finditer(os.path.join(folder, "")))
        # Among installed packages, any folder is a package.
        root = folder[: installed[-1].end() - 1] if installed else self.root_of(folder)
        return root, list(filter(None, folder[len(root) :].split(os.sep)))
