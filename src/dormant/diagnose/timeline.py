"""Boils a recording down to the few events in each process that a picture should show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePath

from ..model.effects import QUERY
from ..ranks import RANK_VARIABLES
from ..rules.catalogue import STRAY_CONTEXT
from ..rules.findings import Finding, Place, origin_of
from ..rules.sentences import device_noun
from ..rules.timeline import Context, Kind, Lane, Mark, Stage, Timeline, Trail
from .blame import Blame, call_name
from .failures import error_text
from .recording import Event, Process, Run
from .visibility import Visibility

MAX_ROUTINE_MARKS = 12  # of each kind in a lane: a loop may set a variable a thousand times


def _steps(blame: Blame, finding: Finding, victim: Process) -> list[Event]:
    """The event behind a finding, and then those behind its notes."""
    history = [event for event in victim.history if event.kind != "import"]
    alike = [
        event
        for event in history
        if all(frame in (event.stack or ()) for frame in finding.stack[-1:])  # the quick test first
        and finding.stack == tuple(frame for frame in event.stack or () if not frame.is_importlib)
    ]
    # One line makes many calls. These are the ones that the rules are about.
    wanted = ("context",) if finding.rule == STRAY_CONTEXT.name else ("environ", "failure")
    alike.sort(key=lambda event: (event.kind not in wanted, not event.initialises))
    if not alike:
        return []
    steps = alike[:1]
    for frame, _ in finding.related:
        there = [e for e in history if frame in (e.stack or ()) and blame.line(e) == frame]
        there.sort(key=lambda e: (e.kind not in ("failure", "environ"), e.process is not victim))
        steps += [event for event in there if event not in steps][:1]
    if victim is blame.run.probe and not finding.related:  # it hurts in the fork that is tried
        trials = (c for c in victim.children if any(e.kind == "imported" for e in c.inherited))
        steps += [failure for child in trials if (failure := child.first("failure"))][:1]
    return steps


def _name(call: Event) -> str:
    name = call_name(call)
    if name.endswith("()"):
        return name
    is_inner = "._" in call.name or any(frame.is_framework for frame in call.stack or ())
    return f"use of {call.backend.upper()}" if is_inner else f"{call.name}()"


def _program(process: Process) -> str:
    """Its script, which says more than `python`."""
    stacks = (event.stack or () for event in process.history)
    scripts = (frame.path for stack in stacks for frame in stack[:1] if frame.is_main)
    return next((PurePath(path).name for path in scripts if path[:1] != "<"), process.program)


def _stage_after(event: Event, stage: Stage) -> Stage:
    if stage in ("context", "spoiled"):
        return stage
    if event.kind == "context":
        return "context"
    if event.initialises:
        return "initialised"
    is_query = event.kind == "call" and event.fields["effect"] == QUERY
    return "queried" if is_query and stage == "untouched" else stage


def _first_stage(process: Process) -> Stage:
    stage: Stage = "untouched"
    for event in process.inherited:
        stage = _stage_after(event, stage)
    return "spoiled" if stage in ("initialised", "context") else stage


def _born(process: Process) -> int:
    return process.forked_at or process.started


def _is_startup(event: Event) -> bool:
    """An import that Python makes for itself, before the program's first line."""
    return any(frame.module == "site" for frame in event.stack or ())


class Lanes:
    def __init__(self, run: Run, steps: set[Event]) -> None:
        self.run, self.blame, self.steps = run, Blame(run), steps
        self.marks: dict[Event, Mark] = {}
        self.epochs = {process.host: process.started for process in reversed(run.processes)}
        self.shown: set[Process] = set()
        # A fork that only goes on to exec is the same process as the program that follows it.
        last = {(process.host, process.pid): process for process in run.processes}
        self.processes = [
            p for p in run.processes if p.events or p.children or last[p.host, p.pid] is p
        ]
        for process in reversed(self.processes):
            is_python = process.is_python and process.program != "resource_tracker"
            is_busy = any(event.kind != "import" for event in process.events)
            if is_python or is_busy or not self.shown.isdisjoint(process.children):
                self.shown.add(process)

    def _seconds(self, process: Process, time: int) -> float:
        return (time - self.epochs[process.host]) / 1e9

    def _physical(self, event: Event) -> tuple[int, ...]:
        start = event.process.initialiser(event.backend) or event
        devices = Visibility(self.run, event.backend).view(start.environ).devices
        return devices if isinstance(devices, tuple) else ()

    def _device(self, context: Event) -> int:
        index: int = context.fields["device"]
        physical = self._physical(context)
        return physical[index] if 0 <= index < len(physical) else index

    def _describe(self, event: Event, before: Stage, after: Stage) -> tuple[Kind, str, str] | None:
        """A kind, a label and details, if the event is worth a mark."""
        if event.kind == "context":
            noun = device_noun(event.backend)
            return "context", f"context on {noun} {self._device(event)}", ""
        if event.kind == "environ" and event.name not in RANK_VARIABLES:
            value = event.fields.get("value")
            return "write", f"unset {event.name}" if value is None else f"{event.name}={value}", ""
        if event.kind == "imported":
            error = event.fields.get("error")
            return ("failure", "import fails", error) if error else ("note", "import done", "")
        if event.kind == "failure":
            return "failure", f"{_name(event)} fails", error_text(event)
        if before != after:
            return "query" if after == "queried" else "start", _name(event), ""
        if event in self.steps:
            return "call", _name(event) if event.kind == "call" else f"{event.name}()", ""
        return None

    def _marks(self, process: Process, stage: Stage) -> Iterator[tuple[int, Mark]]:
        said: tuple[object, ...] = ()
        kinds: list[Kind] = []
        imports: list[Event] = []
        for event in process.events:
            if event.kind == "import":
                imports += [event] * (not _is_startup(event))
                continue
            before, stage = stage, _stage_after(event, stage)
            if not (description := self._describe(event, before, stage)):
                continue
            kind, label, detail = description
            frame = self.blame.line(event) if event.stack else None
            # Both recorders see a write, and one bad line fails at several levels.
            saying = kind, frame, label * (kind != "failure")
            is_routine = before == stage and kind != "context" and event not in self.steps
            if is_routine and (saying == said or kinds.count(kind) >= MAX_ROUTINE_MARKS):
                continue
            yield from self._imports(imports, before)
            imports, said = [], saying
            kinds.append(kind)
            mark = Mark(kind, label, self._seconds(process, event.time), stage, frame, detail)
            self.marks[event] = mark
            yield event.time, mark
        yield from self._imports(imports, stage)

    def _imports(self, imports: list[Event], stage: Stage) -> Iterator[tuple[int, Mark]]:
        """One mark for a stretch of imports, named after the one that brought in the most."""
        if not imports:
            return
        inside = Counter(p for e in imports for p in {frame.package for frame in e.stack or ()})
        chief = max(reversed(imports), key=lambda event: inside[event.name])
        label = f"import {chief.name}" + f" +{len(imports) - 1}" * (len(imports) > 1)
        names = ", ".join(event.name for event in imports) * (len(imports) > 1)
        seconds = self._seconds(imports[0].process, imports[0].time)
        yield imports[0].time, Mark("import", label, seconds, stage, self.blame.line(chief), names)

    def _fork(self, children: list[Process], stage: Stage) -> Mark:
        first = children[0]
        verb = "fork" if all(child.forked_at for child in children) else "launch"
        label = f"{verb} {len(children)}" if children[1:] else verb
        frame = self.blame.innermost(first.fork_stack, first) if first.fork_stack else None
        seconds = self._seconds(first, _born(first))
        return Mark("fork", label, seconds, stage, frame, children=list(map(self.lane, children)))

    def lane(self, process: Process) -> Lane:
        origin = origin_of(process)
        lane = Lane(_program(process), origin.pid, origin.host, origin.rank, _first_stage(process))
        happenings: list[tuple[int, Mark | Process]] = [
            *self._marks(process, lane.stage),
            *((_born(child), child) for child in process.children if child in self.shown),
        ]
        in_order = (happening for _, happening in sorted(happenings, key=lambda pair: pair[0]))
        for _, group in groupby(in_order, type):
            alike = list(group)
            lane.marks += [mark for mark in alike if isinstance(mark, Mark)]
            if children := [child for child in alike if isinstance(child, Process)]:
                stage = lane.marks[-1].stage if lane.marks else lane.stage
                lane.marks.append(self._fork(children, stage))

        contexts = [event for event in process.events if event.kind == "context"]
        lane.contexts = [Context(self._device(event), self.marks[event]) for event in contexts]
        if contexts:
            lane.backend, lane.visible = contexts[0].backend, self._physical(contexts[0])
        return lane


def timeline(run: Run, findings: Sequence[Finding]) -> Timeline:
    """`findings` are the run's own, before any are merged."""
    blame = Blame(run)
    # Where a line is found again in the same process, the first time tells the story.
    firsts: dict[tuple[Place, Process], Finding] = {}
    for finding in findings:
        for victim in finding.processes or [run.probe]:
            if isinstance(victim, Process):
                firsts.setdefault((finding.place, victim), finding)
    ways = [(place, _steps(blame, finding, victim)) for (place, victim), finding in firsts.items()]
    lanes = Lanes(run, {step for _, steps in ways for step in steps})
    roots = [lanes.lane(p) for p in run.processes if p.parent is None and p in lanes.shown]
    trails = []
    for place, steps in ways:
        marks = [lanes.marks[e] for e in sorted(steps, key=lambda e: e.time) if e in lanes.marks]
        if steps and steps[0] in lanes.marks:
            trails.append(Trail(place, lanes.marks[steps[0]], tuple(marks)))
    return Timeline(run.target, roots, trails, len(lanes.processes) - len(lanes.shown))
