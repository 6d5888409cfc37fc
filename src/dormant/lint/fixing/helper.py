"""Where fixed code gets its helpers from: dormant, or a module of the project's own."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...errors import DormantError
from ..reading.finder import Finder
from ..reading.modules import Library

TEMPLATE = Path(__file__).with_name("accelerator.py")


def write_helper(path: Path) -> str:
    """Returns the new module's name."""
    if path.suffix != ".py" or not path.stem.isidentifier():
        raise DormantError(f"cannot write {path}: that is not the name of a Python module")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(TEMPLATE.read_text(encoding="utf-8"))
    except OSError as error:
        raise DormantError(f"cannot write {path}: {error.strerror}") from None
    return Finder().place(os.path.abspath(path)).name


def find_helper(name: str, needed: Iterable[str], roots: Sequence[str]) -> str:
    """The file of the project's helper module, which has to have all that the fixes call."""
    finder, folders, file = Finder(roots), tuple(roots), ""
    for part in name.split("."):
        file, folders = finder.find(folders, part) or ("", ())
    module = Library(finder).load(file) if file else None
    if module is None:
        raise DormantError(
            f"helper-module is {name}, but there is no such module that can be read. "
            "`dormant check --write-helper FILE` writes one."
        )
    if missing := sorted(set(needed) - module.binders.keys()):
        raise DormantError(f"helper-module {name} does not define {', '.join(missing)}")
    return file
