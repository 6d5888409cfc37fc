"""The rules late-visibility, fork-after-init and stale-count, where one script shows the order."""

import re
from collections.abc import Iterator, Sequence

from ...calls.errors import FORK_REFUSAL
from ...calls.spellings import VISIBILITY
from ...events.effects import CONTEXT, FORK_FLAG
from ...events.findings import Finding, Related, Severity
from ...events.rule import Rule
from ...rules import fork_after_init as forks
from ...rules import late_visibility as late
from ...rules import stale_count as stale
from ..effects import RESTORED, UNSET
from ..link import Project, Target, imported_files
from ..request import Diagnostic
from ..summary import Doubt, Kind
from ..trace import Event, events_in_child, events_of

CHANGED = "the variable is changed here"
Events = Sequence[Event]
Texts = tuple[str, str, str]  # a finding's message, what it breaks, and its help
Notes = dict[str, Event | None]  # its notes, each with the event that it points at


def _finding(rule: Rule, at: Event, texts: Texts, notes: Notes, is_sure: bool) -> Finding:
    related = tuple(Related(event.frame, note) for note, event in notes.items() if event)
    severity: Severity = "error" if is_sure else "warning"
    return Finding(rule.name, *texts, at.frame, at.stack, related, severity)


def _on_same_path(event: Event, others: Events, *kinds: Kind) -> list[Event]:
    """Return the others of these kinds, less those on another arm of a test that leads here."""
    arms = {(path, branch.test): branch.arm for path, branch in event.branches}
    wanted = (other for other in others if other.step.kind in kinds)
    return [o for o in wanted if all(arms.get((p, b.test), b.arm) == b.arm for p, b in o.branches)]


def _doubt_between(event: Event, other: Event) -> Doubt:
    """Return the most doubt among the branches that lead to one event, and not to the other."""
    doubts = {branch.doubt for _, branch in set(event.branches) - set(other.branches)}
    return max(doubts - {Doubt.MAIN}, default=Doubt.CERTAIN)


def _starts(event: Event, others: Events) -> list[Event]:
    """Return the others that start the driver, and are likely to run whenever the event does."""
    starts = _on_same_path(event, others, Kind.START)
    return [start for start in starts if _doubt_between(start, event) < Doubt.OPTION]


def _is_sure(start: Event, event: Event) -> bool:
    """Return False if each is behind a test of its own, since those may exclude each other."""
    return Doubt.CERTAIN in (_doubt_between(start, event), _doubt_between(event, start))


def _change(write: Event) -> str:
    name, value = write.step.name, write.step.value
    return f"unsetting {name}" if value == UNSET else f"{name}={value}"


def _late_write(write: Event, earlier: Events, later: Events) -> Iterator[Finding]:
    name, backend = write.step.name, VISIBILITY[write.step.name]
    starts = _starts(write, earlier)
    starts = [s for s in starts if s.row.backend == backend and s.row.effect != FORK_FLAG]
    if not starts:
        return
    writes = _on_same_path(write, earlier[: earlier.index(starts[0])], Kind.WRITE)
    frozen = [UNSET, *(other.step.value for other in writes if other.step.name == name)][-1]
    if write.step.value in (RESTORED, frozen):
        return
    turns = _on_same_path(write, later, Kind.START, Kind.PLACE, Kind.WRITE)
    use = next((e for e in turns if e.step.kind is not Kind.WRITE or e.step.name == name), None)
    between = later[: later.index(use)] if use else later
    has_a_child = _on_same_path(write, between, Kind.LAUNCH, Kind.POOL, Kind.TASK)
    if use.step.kind is Kind.WRITE if use else has_a_child:
        return  # the value is replaced in time, or is for a child
    at = starts[0]
    notes: Notes = {f"{CHANGED}, too late": write}
    message = f"{at.step.name} starts the {backend.upper()} driver before {_change(write)}"
    help = late.ASK_LATER.format(name, f"torch.{backend}")
    if any(start.row.effect == CONTEXT for start in starts):
        at, notes = write, {"the driver was started here": at}
        message = f"{_change(write)} comes after the program has begun to use the device"
        help = late.SET_IT_FIRST.format(name, f"torch.{backend}.set_device()")
    is_sure = use is not None and not has_a_child and _is_sure(starts[0], write)
    texts = message, late.BREAKS, help
    notes["the driver is used here"] = use
    yield _finding(late.LATE_VISIBILITY, at, texts, notes, is_sure)


def _stale_count(write: Event, earlier: Events, later: Events) -> Iterator[Finding]:
    # After an earlier write there may be as many devices as before, and a count may choose them.
    if _on_same_path(write, earlier, Kind.WRITE) or write.frame in (e.frame for e in earlier):
        return
    help = f"Ask each time, which is cheap, or set {write.step.name} first."
    for use in _on_same_path(write, later, Kind.COUNT, Kind.REUSE, Kind.CLEAR, Kind.WRITE):
        if use.step.kind in (Kind.CLEAR, Kind.WRITE):
            return
        is_compared = sum(other.frame == use.frame for other in later) > 1 and not use.cache
        for count in [] if is_compared else _on_same_path(write, earlier, Kind.COUNT):
            is_cached = bool(use.cache) and use.frame == count.frame
            is_kept = use.frame.path == count.frame.path and use.step.value == str(count.step.line)
            if is_cached or is_kept:
                keeper = f"{use.cache}()" if is_cached else f"`{use.step.name}`"
                texts = f"{keeper} keeps its old answer after {_change(write)}", stale.BREAKS, help
                reader = use._replace(stack=use.stack[:-1]) if is_cached else use
                notes: Notes = {CHANGED: write, "the old answer is used here": reader}
                # A variable may be meant to hold the old count, as when a total is logged.
                yield _finding(stale.STALE_COUNT, count, texts, notes, is_sure=is_cached)


def _writes(events: Events) -> Iterator[Finding]:
    for index, event in enumerate(events):
        if event.step.kind is Kind.WRITE:
            yield from _late_write(event, events[:index], events[index + 1 :])
            yield from _stale_count(event, events[:index], events[index + 1 :])


def _child(task: Event, earlier: Events, events: Events, method: str) -> Iterator[Finding]:
    """Yield the findings of a worker that does `events`. `method` is the default start method."""
    named = re.search(r"\((\w*)\)", task.step.value)
    if (named[1] if named else method) != "fork":  # a fresh interpreter imports the script again
        yield from _writes([*(event for event in earlier if event.doubt < Doubt.VALUES), *events])
        return
    uses = [use for use in _starts(task, events) if use.row.needs_device]
    pools = _on_same_path(task, earlier, Kind.POOL)
    if pools := [pool for pool in pools if pool.step.value == task.step.value]:
        task, earlier = pools[-1], earlier[: earlier.index(pools[-1])]
    if not (starts := _starts(task, earlier)) or not uses:
        yield from _writes(events)
        return
    at, notes = starts[0], {"the child uses the device here": uses[0]}
    message = f"{at.step.name} comes first, so a child forked later cannot use the device"
    help = forks.FORK_FIRST
    if any(start.row.effect == CONTEXT for start in starts):
        at, notes, help = uses[0], {"the parent started the driver here": at}, forks.SPAWN_INSTEAD
        message = "a forked child uses the device, which its parent had already begun to use"
    texts = message, f'The child fails with "{FORK_REFUSAL}".', help
    is_sure = _is_sure(starts[0], task)
    yield _finding(forks.FORK_AFTER_INIT, at, texts, {"forked here": task, **notes}, is_sure)


def _script(project: Project, path: str) -> Iterator[Finding]:
    events = events_of(project, Target(path), project.store.summary(path).bodies[""].steps, False)
    yield from _writes(events)
    # A module that it imports may choose the start method.
    choosers = map(project.store.outline, project.mentioning("set_start_method"))
    method = "fork" if all(outline.is_program for outline in choosers) else ""
    for index, event in enumerate(events):
        if event.step.kind is Kind.METHOD:
            method = event.step.value
        elif event.step.kind is Kind.TASK:
            yield from _child(event, events[:index], events_in_child(project, event), method)


def findings(project: Project) -> Iterator[Diagnostic]:
    outline = project.store.outline
    for path in (path for path in project.files if outline(path).is_program):
        modules = filter(project.files.__contains__, [path, *imported_files(project, path)])
        if any(outline(module).has_order for module in modules):
            own = (f for f in _script(project, path) if f.frame.path in project.files)
            yield from map(Diagnostic, own)
