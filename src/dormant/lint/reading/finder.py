"""Finds modules as Python would, by looking at folders alone."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ...rules.findings import INSTALLED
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


class Finder:
    def __init__(self, roots: Sequence[str] = ()) -> None:
        self.roots = tuple(roots)
        self.stamps: Stamps = {}  # of every folder that was looked at
        self._names: dict[str, frozenset[str]] = {}
        self._found: dict[tuple[tuple[str, ...], str], Location | None] = {}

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

    def package_at(self, folder: str) -> Location:
        return Location(os.path.join(folder, INIT) * (INIT in self.names_in(folder)), (folder,))

    def top_level(self, name: str, importer: Place) -> Location | None:
        is_own = name == importer.name.partition(".")[0]
        if importer.root in self.roots and not is_own:
            return self.find(self.roots, name)
        return self.find((importer.root, *self.roots), name)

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
        folder = os.path.dirname(path)
        root = self.root_of(folder)
        is_in_package = root != folder
        if installed := list(INSTALLED.finditer(path)):  # there, any folder is a package
            root = path[: installed[-1].end() - 1]
            is_in_package = True
        parts = os.path.splitext(path[len(root) :])[0].strip(os.sep).split(os.sep)
        return Place(root, ".".join(parts).removesuffix(".__init__"), is_in_package)

    def parents(self, path: str) -> list[str]:
        """The __init__.py files that run before a module does, outermost first."""
        root, folder, found = self.place(path).root, os.path.dirname(path), []
        while len(folder) > len(root):
            found.append(self.package_at(folder).file)
            folder = os.path.dirname(folder)
        return [file for file in reversed(found) if file not in ("", path)]
