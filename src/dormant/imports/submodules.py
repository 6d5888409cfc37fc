"""Lists a package's submodules without importing any. Run by the interpreter under test."""

import mmap
import os
import pkgutil
import sys
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec


def _folders(package: str) -> list[str]:
    top, *parts = package.split(".")
    spec = find_spec(top)
    folders = list(spec.submodule_search_locations or ()) if spec else []
    for part in parts:
        folders = _subfolders(folders, part)
    return folders


def _subfolders(folders: list[str], name: str) -> list[str]:
    return [path for folder in folders if os.path.isdir(path := os.path.join(folder, name))]


def _source(folders: list[str], name: str) -> str:
    ends = f"{os.sep}__init__.py", ".py"
    paths = (os.path.join(folder, name) + end for folder in folders for end in ends)
    return next(filter(os.path.isfile, paths), "")


def _is_plain_library(folders: list[str], name: str) -> bool:
    """Return True if the file is a shared library, and not an extension module."""
    paths = (os.path.join(folder, name) + end for folder in folders for end in EXTENSION_SUFFIXES)
    path = next(filter(os.path.isfile, paths), None)
    if path is None or _source(folders, name) or not name.isascii():
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.find(f"PyInit_{name}".encode()) < 0
    except (OSError, ValueError):
        return False


def _walk(package: str, folders: list[str], visited: set[str]) -> Iterator[str]:
    """Yield a line for each submodule, with its name and the path of its source, if any."""
    folders = [folder for folder in folders if os.path.realpath(folder) not in visited]
    visited = visited | {os.path.realpath(folder) for folder in folders}
    modules = {info.name for info in pkgutil.iter_modules(folders)}
    # Folders with no __init__.py can be imported too, though pkgutil leaves them out.
    entries = {entry for folder in folders if os.path.isdir(folder) for entry in os.listdir(folder)}
    for name in sorted(modules | entries):
        if f"_{name}".isidentifier() and name not in ("__main__", "__pycache__"):
            if name in modules and not _is_plain_library(folders, name):
                yield f"{package}.{name} {_source(folders, name)}"
            yield from _walk(f"{package}.{name}", _subfolders(folders, name), visited)


if __name__ == "__main__":
    folders = _folders(sys.argv[1])
    itself = f"{sys.argv[1]} {_source(folders, os.curdir)}"
    for line in (itself, *_walk(sys.argv[1], folders, set())):
        sys.stdout.buffer.write(f"\nsubmodule {line}\n".encode(errors="replace"))
