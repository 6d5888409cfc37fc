"""Reduces a run to the few events in each process that a picture should show.

Processes that a finding touches are kept first, with their ancestors. The runs of one job are drawn
together. For `imports` with several modules, only the first import that shows each finding is.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePath

from ..events.effects import QUERY
from ..events.findings import Finding
from ..events.frames import Place
from ..events.kinds import (
    CacheHit,
    ContextCreated,
    DeviceCall,
    Event,
    Failure,
    ImportEnd,
    Mismatch,
    PackageImport,
    Race,
    VariableWrite,
)
from ..events.run import Process, Run, only
from ..events.timeline import Context, Kind, Lane, Mark, Stage, Timeline, Trail
from ..ranks import RANK_VARIABLES
from ..rules.shared.blame import Blame
from ..rules.shared.naming import call_name, device_noun, error_text
from ..rules.shared.stacks import is_framework
from ..rules.shared.visibility import Visibility
from ..rules.stray_context import STRAY_CONTEXT

MAX_ROUTINE_MARKS = 12  # of each kind in a lane: a loop may set a variable a thousand times


def _initialises(event: Event) -> bool:
    return isinstance(event, DeviceCall) and event.initialises


def _steps(blame: Blame, finding: Finding, victim: Process) -> list[Event]:
    """Return the event behind a finding, followed by the events behind its notes."""
    history = [event for event in victim.history if not isinstance(event, PackageImport)]
    alike = [
        event
        for event in history
        if all(frame in event.stack for frame in finding.stack[-1:])  # the quick test first
        and finding.stack == tuple(frame for frame in event.stack if not frame.is_importlib)
    ]
    # One line makes many calls. These are the ones that the rules are about.
    harms = VariableWrite, Failure, Race, Mismatch
    wanted = (ContextCreated,) if finding.rule == STRAY_CONTEXT.name else harms
    alike.sort(key=lambda event: (not isinstance(event, wanted), not _initialises(event)))
    if not alike:
        return []
    steps = alike[:1]
    # Kernels and collectives are not events, so a search by line would find an unrelated call.
    for frame, _ in () if isinstance(steps[0], (Race, Mismatch)) else finding.related:
        there = [event for event in history if frame in event.stack and blame.line(event) == frame]
        there.sort(key=lambda e: (not isinstance(e, harms), blame.run.process_of(e) is not victim))
        steps += [event for event in there if event not in steps][:1]
    # The failure is in the child that `imports` forks.
    if victim is blame.run.importer and not finding.related:
        test_forks = (child for child in victim.children if any(only(ImportEnd, child.inherited)))
        steps += [failure for child in test_forks if (failure := child.first(Failure))][:1]
    return steps


def _name(call: DeviceCall | Failure) -> str:
    name = call_name(call)
    if name.endswith("()"):
        return name
    is_inner = "._" in call.name or any(map(is_framework, call.stack))
    return f"use of {call.backend.upper()}" if is_inner else f"{call.name}()"


def _program(process: Process) -> str:
    """Return the name of the process's script, or else of its program."""
    outermost = (frame for event in process.history for frame in event.stack[:1])
    scripts = (frame.path for frame in outermost if frame.is_main)
    return next((PurePath(path).name for path in scripts if path[:1] != "<"), process.program)


def _stage_after(event: Event, stage: Stage) -> Stage:
    if stage in ("context", "bad-fork"):
        return stage
    if isinstance(event, ContextCreated):
        return "context"
    if _initialises(event):
        return "initialised"
    is_query = isinstance(event, DeviceCall) and event.effect == QUERY
    return "queried" if is_query and stage == "untouched" else stage


def _first_stage(process: Process) -> Stage:
    stage: Stage = "untouched"
    for event in process.inherited:
        stage = _stage_after(event, stage)
    return "bad-fork" if stage in ("initialised", "context") else stage


class Lanes:
    """Builds a timeline's lane for each process. The events in `steps` always get a mark."""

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
            is_busy = any(not isinstance(event, PackageImport) for event in process.events)
            if is_python or is_busy or not self.shown.isdisjoint(process.children):
                self.shown.add(process)

    def _seconds(self, process: Process, time: int) -> float:
        return (time - self.epochs[process.host]) / 1e9

    def _physical(self, context: ContextCreated) -> tuple[int, ...]:
        start = self.run.process_of(context).driver_start(context.backend) or context
        devices = Visibility(self.run, context.backend).view(start.environ).devices
        return devices if isinstance(devices, tuple) else ()

    def _device(self, context: ContextCreated) -> int:
        index, physical = context.device, self._physical(context)
        return physical[index] if 0 <= index < len(physical) else index

    def _describe(self, event: Event, before: Stage, after: Stage) -> tuple[Kind, str, str] | None:
        """Return the kind, label and detail of the event's mark, or None if it gets no mark."""
        match event:
            case ContextCreated(backend=backend):
                return "context", f"context on {device_noun(backend)} {self._device(event)}", ""
            case VariableWrite(name=name, value=value) if name not in RANK_VARIABLES:
                return "write", f"unset {name}" if value is None else f"{name}={value}", ""
            case ImportEnd(error=error):
                return ("failure", "import fails", error) if error else ("note", "import done", "")
            case Failure():
                return "failure", f"{_name(event)} fails", error_text(event)
            case Race(name=name, earlier_name=earlier):
                return "failure", f"{name} races with {earlier}", ""
            case Mismatch(positions=positions):
                ranks = (f"rank {each.rank}: {each.action or 'ended'}" for each in positions)
                return "failure", "collective cannot finish", "; ".join(ranks)
            case DeviceCall() if before != after:
                return "query" if after == "queried" else "start", _name(event), ""
            case DeviceCall() if event in self.steps:
                return "call", _name(event), ""
            case CacheHit(name=name) if event in self.steps:
                return "call", f"{name}()", ""
        return None

    def _marks(self, process: Process, stage: Stage) -> Iterator[tuple[int, Mark]]:
        previous: tuple[object, ...] = ()
        counts: Counter[Kind] = Counter()
        imports: list[PackageImport] = []
        for event in process.events:
            if isinstance(event, PackageImport):
                if not any(frame.module == "site" for frame in event.stack):  # Python's own
                    imports.append(event)
                continue
            before, stage = stage, _stage_after(event, stage)
            if not (description := self._describe(event, before, stage)):
                continue
            kind, label, detail = description
            frame = self.blame.line(event) if event.stack else None
            # Both recorders see a write, and one bad line fails at several levels.
            key = (kind, frame) if kind == "failure" else (kind, frame, label)
            is_routine = before == stage and kind != "context" and event not in self.steps
            if is_routine and (key == previous or counts[kind] >= MAX_ROUTINE_MARKS):
                continue
            yield from self._imports(process, imports, before)
            imports, previous = [], key
            counts[kind] += 1
            mark = Mark(kind, label, self._seconds(process, event.time), stage, frame, detail)
            self.marks[event] = mark
            yield event.time, mark
        yield from self._imports(process, imports, stage)

    def _imports(
        self, process: Process, imports: list[PackageImport], stage: Stage
    ) -> Iterator[tuple[int, Mark]]:
        """Yield one mark for consecutive imports, named after the one that loaded the most."""
        if not imports:
            return
        inside = Counter(p for event in imports for p in {frame.package for frame in event.stack})
        largest = max(reversed(imports), key=lambda event: inside[event.name])
        label, names = f"import {largest.name}", ""
        if len(imports) > 1:
            label += f" +{len(imports) - 1}"
            names = ", ".join(event.name for event in imports)
        time, frame = imports[0].time, self.blame.line(largest)
        yield time, Mark("import", label, self._seconds(process, time), stage, frame, names)

    def _fork(self, children: list[Process], stage: Stage) -> Mark:
        first = children[0]
        verb = "fork" if all(child.forked_at for child in children) else "launch"
        label = f"{verb} {len(children)}" if children[1:] else verb
        frame = self.blame.innermost(first.fork_stack, first) if first.fork_stack else None
        seconds = self._seconds(first, first.born)
        return Mark("fork", label, seconds, stage, frame, children=list(map(self.lane, children)))

    def lane(self, process: Process) -> Lane:
        stage = _first_stage(process)
        lane = Lane(_program(process), process.pid, process.host, process.rank, stage)
        happenings: list[tuple[int, Mark | Process]] = [
            *self._marks(process, lane.stage),
            *((child.born, child) for child in process.children if child in self.shown),
        ]
        in_order = (happening for _, happening in sorted(happenings, key=lambda pair: pair[0]))
        for _, group in groupby(in_order, type):
            alike = list(group)
            lane.marks += [mark for mark in alike if isinstance(mark, Mark)]
            if children := [child for child in alike if isinstance(child, Process)]:
                stage = lane.marks[-1].stage if lane.marks else lane.stage
                lane.marks.append(self._fork(children, stage))

        contexts = list(only(ContextCreated, process.events))
        lane.contexts = [Context(self._device(event), self.marks[event]) for event in contexts]
        if contexts:
            lane.backend, lane.visible = contexts[0].backend, self._physical(contexts[0])
        return lane


def timeline(run: Run, findings: Sequence[Finding]) -> Timeline:
    """Return the timeline of a run. Pass the run's own findings, before they are merged."""
    blame = Blame(run)
    # If a line is found twice in one process, only the first time is drawn.
    firsts: dict[tuple[Place, Process], Finding] = {}
    for finding in findings:
        for victim in finding.processes or [run.importer]:
            if victim:
                firsts.setdefault((finding.place, victim), finding)
    chains = [(place, _steps(blame, first, victim)) for (place, victim), first in firsts.items()]
    lanes = Lanes(run, {step for _, steps in chains for step in steps})
    roots = [lanes.lane(p) for p in run.processes if p.parent is None and p in lanes.shown]
    trails = []
    for place, steps in chains:
        marks = [lanes.marks[e] for e in sorted(steps, key=lambda e: e.time) if e in lanes.marks]
        if steps and steps[0] in lanes.marks:
            trails.append(Trail(place, lanes.marks[steps[0]], tuple(marks)))
    return Timeline(run.target, roots, trails, len(lanes.processes) - len(lanes.shown))
