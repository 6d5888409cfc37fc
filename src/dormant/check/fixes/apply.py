"""Chooses the fixes that the user has asked for, and makes them file by file."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from ...errors import DormantError
from ...events.findings import Report
from ...source_files.loader import UnreadableError
from ..finder import Finder
from ..link import Project, imported_files
from ..request import Diagnostic
from ..store import Store
from .edits import OURS, Fix
from .helper import TORCH, Helpers
from .rewrite import Change, change_for, helpers_of, remove_drafts


def _home(project: Project, helpers: Helpers, fixes: Sequence[Fix], path: str) -> str:
    """Return the file of the project's helpers, which has to define all that the fixes call."""
    imports = helpers.imports(helpers_of(fixes))
    wanted = [name for module, name in imports if module == helpers.module]
    if helpers.module in (OURS, TORCH) or not wanted:
        return ""
    setting = "helper-function" if helpers.function else "helper-module"
    file, rest = project.finder.descend(helpers.module, path)
    if rest or not file or project.store.outline(file).problems:
        advice = "" if helpers.function else " `dormant check --write-helper FILE` writes one."
        raise DormantError(f"{setting}: there is no such module as {helpers.module}.{advice}")
    if missing := sorted(set(wanted) - project.store.summary(file).values.keys()):
        raise DormantError(f"{setting}: {helpers.module} does not define {', '.join(missing)}")
    return file


def _imported_by(project: Project, path: str) -> list[str]:
    """Return the project's files that a module imports, by any route."""
    files = [path]
    for file in files:
        files += filter(project.is_own, set(imported_files(project, file)) - set(files))
    return files


def changes(
    found: Iterable[Diagnostic],
    helpers_for: Callable[[str], Helpers],
    roots: Sequence[str],
    report: Report,
) -> Iterator[Change]:
    by_file: dict[str, list[Fix]] = {}
    for one in found:
        if one.fix:
            by_file.setdefault(one.finding.frame.path, []).append(one.fix)
    project = Project({}, Finder(roots), Store({}))
    for path, fixes in by_file.items():
        home = _home(project, helpers_for(path), fixes, path)
        if home and path in _imported_by(project, home):
            report.limits.append(f"not fixed, because the helper's module is or imports it: {path}")
            continue
        try:
            yield change_for(path, fixes, helpers_for(path))
        except (UnreadableError, UnicodeError) as error:
            report.problems.append(f"cannot fix {path}: {error}")


def write(changes: Sequence[Change], report: Report) -> list[Change]:
    """Write the changes, and return those that were written."""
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
