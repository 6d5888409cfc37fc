"""Chooses the repository's line at which to show a finding, since a review shows no others."""

import functools
import os
from pathlib import Path

from ..events.findings import Finding
from ..events.frames import Frame
from .paths import brief_place
from .words import headline


class Checkout:
    def __init__(self) -> None:
        here = Path.cwd()
        self.root = next((f for f in (here, *here.parents) if (f / ".git").exists()), here)
        self.name = functools.cache(self._name)

    def _name(self, frame: Frame) -> str | None:
        """Return the path of the frame's file from the root, if it is one of the project's."""
        # A virtual environment, or a whole Python, may lie inside the checkout.
        if frame.is_installed or frame.is_standard_library or not os.path.isfile(frame.path):
            return None
        spellings = Path(os.path.abspath(frame.path)), Path(frame.path).resolve()
        inside = (path for path in spellings if path.is_relative_to(self.root))
        return next((path.relative_to(self.root).as_posix() for path in inside), None)

    def anchor(self, finding: Finding) -> Frame:
        """Return the line to change, or else the project's last line on the stack above it."""
        stack = finding.stack
        callers = stack[: stack.index(finding.frame)] if finding.frame in stack else stack
        candidates = finding.frame, *reversed(callers), *(frame for frame, _ in finding.related)
        return next(filter(self.name, candidates), finding.frame)


def annotation(finding: Finding, anchor: Frame) -> str:
    """Return the whole text of a finding, to be shown at the line `anchor`."""
    is_elsewhere = anchor != finding.frame or anchor.cell
    where = f", at {brief_place(finding.frame)}" if is_elsewhere else ""
    return "\n".join(filter(None, [f"{headline(finding)}{where}", finding.breaks, finding.help]))
