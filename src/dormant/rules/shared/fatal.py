"""Finds the errors that a device raised, and that the program did not recover from."""

from collections.abc import Iterator

from ...calls.errors import ERRORS_BY_RULE
from ...events.kinds import Failure
from ...events.run import Run, only
from .blame import Blame
from .fallbacks import has_a_fallback, is_caught_in


def _is_recovered_from(run: Run, failure: Failure) -> bool:
    if run.outcome and run.outcome.status == 0 and not failure.is_fatal:
        # A C function's error code raises nothing, so it is harmless if the command succeeded. An
        # exception may still have ended a child.
        return not failure.message or is_caught_in(failure.own_frames, failure)
    return has_a_fallback(run, failure)


def fatal_failures(run: Run, rule: str, code: int | None = None) -> Iterator[Failure]:
    """Yield the most informative unrecovered failure of `rule`, for each line and process.

    The simulation names the rule. Errors from hardware, and from torch's own checks, are known by
    their words or their `code`.
    """
    if run.target or not run.has_devices:  # those are left to the rules about imports and porting
        return
    blame = Blame(run)
    for process in run.processes:
        by_line: dict[object, list[Failure]] = {}
        for failure in only(Failure, process.events):
            is_known = any(words in failure.message for words in ERRORS_BY_RULE[rule])
            if failure.cause == rule or is_known or (code and failure.code == code):
                by_line.setdefault(blame.line(failure), []).append(failure)
        for failures in by_line.values():
            if not all(_is_recovered_from(run, failure) for failure in failures):
                yield max(reversed(failures), key=lambda f: (bool(f.cause), bool(f.message)))
