"""Chooses the fixes that the user has asked for, and makes them file by file."""

import os
from collections.abc import Iterator, Sequence

from ...model.findings import Report
from ...source.loader import UnreadableError
from ..outcome import Found
from .edits import Fix
from .helper import Helpers
from .rewrite import Change, change_for, helpers_of, remove_drafts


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
        by_file.pop(helpers.file(needed, roots), None)  # it would call itself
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
