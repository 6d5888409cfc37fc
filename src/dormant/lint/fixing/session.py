"""Chooses the fixes that the user has asked for, and makes them file by file."""

import os
from collections.abc import Iterator, Sequence

from ...model.findings import Report
from ...model.frames import INSTALLED
from ...source.loader import UnreadableError
from ..outcome import Found
from ..reading.finder import Finder
from ..reading.library import Library
from .edits import Fix
from .helper import Helpers
from .rewrite import Change, change_for, helpers_of, remove_drafts


def _imported_by(path: str, roots: Sequence[str]) -> set[str]:
    """The project's files that a module is sure to import, by any route."""
    modules = Library(Finder(roots)).sure_imports(path, lambda other: not INSTALLED.search(other))
    return set(modules if path else ())


def changes(
    found: Sequence[Found],
    unsafe: bool,
    helpers: Helpers,
    roots: Sequence[str],
    report: Report,
) -> Iterator[Change]:
    by_file: dict[str, list[Fix]] = {}
    for finding, fix, _ in found:
        if fix and (fix.is_safe or unsafe):
            by_file.setdefault(finding.frame.path, []).append(fix)
    if by_file:
        needed = helpers_of([fix for fixes in by_file.values() for fix in fixes])
        home = helpers.file(needed, roots)
        by_file.pop(home, None)  # it would call itself
        for path in sorted(by_file.keys() & _imported_by(home, roots)):
            del by_file[path]
            report.limits.append(f"not fixed, because the helper's module imports it: {path}")
    for path, fixes in by_file.items():
        try:
            yield change_for(path, fixes, helpers)
        except (UnreadableError, UnicodeError) as error:
            report.problems.append(f"cannot fix {path}: {error}")


def write(changes: Sequence[Change], report: Report) -> list[Change]:
    """Returns those that were written."""
    for folder in {os.path.dirname(os.path.realpath(change.path)) for change in changes}:
        remove_drafts(folder)
    written = []
    for change in changes:
        try:
            change.write()
            written.append(change)
        except (UnreadableError, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            report.problems.append(f"cannot fix {change.path}: {reason}")
    return written
