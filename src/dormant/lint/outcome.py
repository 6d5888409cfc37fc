"""What a check comes to."""

from typing import NamedTuple

from ..model.findings import Finding, Report
from .fixing.edits import Fix


class Found(NamedTuple):
    finding: Finding
    fix: Fix | None = None
    culprit: str = ""  # the package to blame, where the finding points at the way there


class Outcome(NamedTuple):
    found: list[Found]
    gaps: Report  # its problems and limits
