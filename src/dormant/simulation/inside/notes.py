"""How the simulation owns up to what it does not do."""

import os
import sys

from ...record.journal import Journal, stack_from

_told: set[tuple[str, str]] = set()


class NotSimulatedError(RuntimeError):
    """The program needs something that only hardware can do."""


def record(event: str, **fields: object) -> None:
    if prefix := os.environ.get("DORMANT_RECORD"):
        Journal(prefix).write(event, **fields, stack=stack_from(sys._getframe(1)))


def note(kind: str, name: str = "", aloud: str = "") -> None:
    """Put a gap in the report, once. dormant/diagnose/gaps.py lists the kinds."""
    if (kind, name) not in _told:
        _told.add((kind, name))
        record("gap", kind=kind, name=name)
        if aloud:
            print(f"dormant: {aloud}", file=sys.stderr)


def refusal(what: str) -> NotSimulatedError:
    """The error to raise for `what`, such as "the Triton kernel softmax"."""
    note("function", what)
    return NotSimulatedError(f"dormant's simulated machine cannot run {what}")
