"""The input and the results of a check."""

from collections.abc import Iterable
from typing import NamedTuple

from ..events.findings import Finding, Report
from ..events.frames import Frame
from .fixes.edits import Fix


class Request(NamedTuple):
    """All that a check depends on, apart from the contents of files."""

    files: list[str]
    roots: tuple[str, ...]  # where absolute imports start from
    rules: frozenset[str]
    after_a_run: bool = False  # a run has failed in this code, so every use of CUDA is wanted


class Diagnostic(NamedTuple):
    """A finding, with what the linter needs to fix it or to merge it with others."""

    finding: Finding
    fix: Fix | None = None
    owner: str = ""  # the qualified name of the function that a fix would port
    helper: Frame | None = None  # the line through which other statements may start the driver too


def add_limit(gaps: Report, start: str, names: Iterable[str], most: int = 3) -> None:
    """Add one line that names the first few, if there are any."""
    if listed := list(dict.fromkeys(names)):
        rest = f", and {len(listed) - most} more" if len(listed) > most else ""
        gaps.limits.append(f"{start}: {', '.join(listed[:most])}{rest}")
