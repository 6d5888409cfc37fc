"""Checks a list of files, doing again only what has changed since the last time."""

import gc
import os
import pickle
from collections.abc import Sequence
from pathlib import Path

from ..events.findings import Report
from . import cache
from .finder import Finder
from .request import Diagnostic, Request


def roots_of(
    root: str, paths: Sequence[str], files: Sequence[str], libraries: Sequence[str]
) -> tuple[str, ...]:
    """Return where imports start from. What is checked comes before what is installed."""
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
    return tuple(filter(os.path.isdir, folders))


def check(request: Request, cache_file: Path | None) -> tuple[list[Diagnostic], Report]:
    """Return the findings, and a report of the problems and limits."""
    gc.disable()  # it would go over each syntax tree and summary again and again
    saved = cache.load(cache_file) if cache_file else None
    outcome: tuple[list[Diagnostic], Report]
    asked, stamps, outcome, packed = saved or (None, {}, ([], Report("")), pickle.dumps({}))
    if asked == request and cache.is_unchanged(stamps):
        return outcome
    from .rules import judge
    from .store import Store  # these are most of the linter, which a cached check does without

    store, finder = Store(pickle.loads(packed)), Finder(request.roots)
    outcome = judge(request, store, finder)
    if cache_file:
        packed = pickle.dumps({path: store.records[path] for path in store.stamps})
        cache.save(cache_file, (request, store.stamps | finder.stamps, outcome, packed))
    return outcome
