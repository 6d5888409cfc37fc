"""Records what the simulation does not do, so that the report can say so."""

import os
import sys

from ..recording.journal import Journal, stack_from

_recorded: set[tuple[object, ...]] = set()


class NotSimulatedError(RuntimeError):
    """Is raised when the program needs something that only real hardware can do."""


def is_first(*key: object) -> bool:
    """Return True the first time that it is called with this key."""
    is_new = key not in _recorded
    _recorded.add(key)
    return is_new


def start_afresh() -> None:
    """Forget what has been recorded, as between tests."""
    _recorded.clear()


def record(event: str, **fields: object) -> None:
    """Write an event with the caller's stack or the one given, if this process is recorded."""
    # The recorder's own journal, since the program may have cleared its environment.
    if recorder := getattr(sys.modules.get("_dormant.recording.recorder"), "current", None):
        journal = recorder.journal
    elif prefix := os.environ.get("DORMANT_RECORD"):  # it has yet to start
        journal = Journal(prefix)
    else:
        return
    journal.write(event, **{"stack": stack_from(sys._getframe(1)), **fields})


def record_gap(kind: str, name: str = "", aloud: str = "", **fields: object) -> None:
    """Record a gap once, and print `aloud` on stderr. The report has a text for each kind."""
    if is_first(kind, name):
        record("gap", kind=kind, name=name, **fields)
        if aloud:
            print(f"dormant: {aloud}", file=sys.stderr)


def refusal(what: str, advice: str = "", kind: str = "work") -> NotSimulatedError:
    """Record a gap, and return the error to raise. `what` is such as "the Triton kernel fill"."""
    record_gap(kind, what)
    return NotSimulatedError(
        f"dormant's simulated machine cannot run {what}. {advice}".rstrip(". ")
    )


def set_switches(switches: dict[str, str]) -> None:
    """Set a library's environment variables unless the user has, and note each in the report."""
    for name, value in switches.items():
        if name not in os.environ:
            os.environ[name] = value
            record_gap("switch", f"{name}={value}")
