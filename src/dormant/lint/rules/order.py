"""The rules about the order in which a script does things. They are those of `dormant run`."""

import keyword
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...model.findings import Finding
from ...rules import fork_after_init, late_visibility, stale_count
from ...source import line_at
from ..events import AS_MAIN, LOCAL, SHOWN, Event, Kind
from ..program import Program
from ..tracing.environment import chooses_devices
from .replay import OUT_OF_SIGHT, Replay


def _path_through(turning_point: Event, events: Sequence[Event]) -> list[Event]:
    """The events of one run that gets to this one. It takes the first arm that starts a driver."""
    arms, path = dict(turning_point.branches), []
    for event in events:
        if all(arms.get(test, arm) == arm for test, arm in event.branches):
            path.append(event)
            if event.kind is Kind.INIT:
                arms.update(event.branches)
    return path


def _names_tested(event: Event, other: Event) -> set[str]:
    """The names in the tests that lead to one event, and not to the other."""
    frames = {frame.module: frame for frame in event.chain}
    tests = dict(event.branches).keys() - dict(other.branches)
    lines = (
        line_at(frames[module]._replace(line=line)) for module, line, _ in tests if module in frames
    )
    names = {name for line in lines for name in re.findall(r"(?<![\w.'\"])[a-zA-Z_][\w.]*", line)}
    return {name for name in names if not keyword.iskeyword(name)}


def _may_exclude_each_other(turning_point: Event, path: Sequence[Event]) -> bool:
    """As `if mode == "info":` and a later `if mode == "train":` do."""
    start = next((event for event in path if event.kind is Kind.INIT), turning_point)
    return bool(_names_tested(start, turning_point) & _names_tested(turning_point, start))


def _findings(turning_point: Event, events: Sequence[Event], program: Program) -> Iterator[Finding]:
    path = _path_through(turning_point, events)
    is_unsure = _may_exclude_each_other(turning_point, path)
    replay = Replay(path, program.is_checked)
    # These may be meant to be the old count, as when work is shared out or a total is logged.
    reuses = [event for event in path if event.kind is Kind.REUSE]
    meant = {e.chain[0] for e in reuses if f":{LOCAL} " in e.value or e.subject == SHOWN}
    for rule in (late_visibility, stale_count, fork_after_init):
        for finding in rule.check(replay.run):
            is_doubtful = any(note.frame in (OUT_OF_SIGHT, *meant) for note in finding.related)
            yield replace(
                finding,
                stack=replay.whole_stacks.get(finding.stack, finding.stack),
                related=tuple(note for note in finding.related if note.frame != OUT_OF_SIGHT),
                severity="warning" if is_doubtful or is_unsure else finding.severity,
                processes=frozenset(),
            )


def order_findings(program: Program) -> Iterator[tuple[Finding, str]]:
    """Each finding, with the package that is to blame for it."""
    scripts = (path for path in program.checked if program.summaries[path].as_script)
    writers = program.doing(Kind.SET, Kind.FORK)
    # A module that only sets a variable may be imported too late by a script.
    importers = (path for writer in writers for path in program.importers.get(writer, ()))
    for path in sorted(filter(program.is_checked, {*scripts, *writers, *importers})):
        history = program.history(path, program.summaries[path].as_script)
        events = [event for event in history if event.condition in ("", AS_MAIN)]
        turns = {e.branches: e for e in events if chooses_devices(e) or e.kind is Kind.FORK}
        for turning_point in turns.values():
            for finding in _findings(turning_point, events, program):
                if program.is_checked(finding.frame.path):
                    yield finding, finding.stack[-1].package
