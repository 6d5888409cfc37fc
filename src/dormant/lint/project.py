"""Checks a list of files, doing again only what has changed since the last time."""

import ast
import gc
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import DormantError
from .cache import Cache, Entry
from .outcome import Outcome
from .reading.finder import Finder, Layout
from .reading.stamps import changed, is_about_a_folder

LIBRARIES = ("lib/python3*/site-packages", "lib/python3*/dist-packages", "Lib/site-packages")


def library_path(python: str, may_run: bool) -> list[str]:
    """Where an interpreter finds installed packages."""
    if python == sys.executable:
        has_script_folder = not getattr(sys.flags, "safe_path", False)
        return sys.path[has_script_folder:]
    if not may_run:  # it was not asked for, and may have come with the code that is checked
        prefix = Path(python).parent.parent
        return [str(folder) for pattern in LIBRARIES for folder in sorted(prefix.glob(pattern))]
    import subprocess

    code = "import sys; print(ascii(sys.path[1:]))"
    try:
        done = subprocess.run([python, "-c", code], capture_output=True, check=True, timeout=60)
        return list(map(str, ast.literal_eval(done.stdout.splitlines()[-1].decode())))
    except (OSError, subprocess.SubprocessError, ValueError, SyntaxError, IndexError) as error:
        reason = getattr(error, "strerror", None) or "it did not answer as Python does"
        raise DormantError(f"cannot use {python}: {reason}") from None


def layout_of(
    root: str, paths: Sequence[str], files: Sequence[str], libraries: Sequence[str]
) -> Layout:
    """For imports, what is checked comes before what is installed."""
    finder = Finder()
    covered = [os.path.abspath(path) for path in paths if os.path.isdir(path)]
    given = list(map(finder.root_of, covered))
    folders = dict.fromkeys(map(os.path.dirname, files))
    tops = [folder for folder in folders if os.path.dirname(folder) not in folders]
    packages = sorted({top for folder in tops if (top := finder.root_of(folder)) != folder})
    # A package can lie in a namespace package, which has no __init__.py to mark it.
    above = [os.path.dirname(folder) for folder in (*given, *packages)]
    own = [*given, root, os.path.join(root, "src"), *packages]
    folders = dict.fromkeys(map(os.path.abspath, [*own, *libraries, *above]))
    roots = tuple(filter(os.path.isdir, folders))
    whole = tuple(os.path.join(folder, "") for folder in covered)
    return Layout(roots, whole)


def check(files: list[str], layout: Layout, use_cache: bool) -> Outcome:
    gc.disable()  # it would go over the syntax trees again and again, and they hold no cycles
    try:
        return _check(files, layout, use_cache)
    finally:
        gc.freeze()
        gc.enable()


def _check(files: list[str], layout: Layout, use_cache: bool) -> Outcome:
    cache = Cache(layout) if use_cache else None
    edited: set[str] = set()

    def is_current(entry: Entry) -> bool:
        edited.update(changed(entry.stamps))
        return not edited and entry.files == files

    entry = cache.load(is_current) if cache else None
    if entry and not entry.packed:
        return entry.outcome
    from .analysis import analyse  # most of the linter, which a cached check does without

    # With other files, or other modules in a folder, any import or caller may be another.
    is_of_use = entry and entry.files == files and not any(map(is_about_a_folder, edited))
    entry = analyse(files, layout, entry if is_of_use else None, edited)
    if cache:
        cache.save(entry)
    return entry.outcome
