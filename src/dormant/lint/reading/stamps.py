"""Small values that change whenever a file, or the list of a folder's modules, does."""

import os
import time

Stamp = tuple[object, ...]
Stamps = dict[str, Stamp]  # a folder's path ends in a separator

EXISTS = "\0"  # after a path, for a stamp that only says whether it is there
UNSETTLED: Stamp = ("unsettled",)


def listing(folder: str) -> tuple[str, ...]:
    """The entries that could be modules."""
    try:
        names = os.listdir(folder)
    except OSError:
        return ()
    wanted = (n for n in names if n.endswith((".py", ".pyi", ".so", ".pyd")) or n.isidentifier())
    return tuple(sorted(name for name in wanted if name != "__pycache__"))


def stamp(path: str) -> Stamp:
    if path.endswith(os.sep):
        return listing(path)
    if path.endswith(EXISTS):
        return (True,) * os.path.exists(path[:-1])
    try:
        status = os.stat(path)
    except OSError:
        return ()
    # A second write within one tick of the file system's clock would leave the times as they are.
    tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    if abs(time.time_ns() - status.st_ctime_ns) < tick:
        return UNSETTLED
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def is_about_a_folder(path: str) -> bool:
    return path.endswith((os.sep, EXISTS))


def changed(stamps: Stamps) -> set[str]:
    return {path for path, old in stamps.items() if old == UNSETTLED or stamp(path) != old}


def combine(stamps: Stamps, others: Stamps) -> None:
    """A path that two readers saw differently was being changed as they read."""
    for path, other in others.items():
        stamps[path] = other if stamps.get(path, other) == other else UNSETTLED
