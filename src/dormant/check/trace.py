"""Follows calls from one step, and lists what they do to the driver, in order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..calls import CALLS, Call
from ..events.frames import Frame, Stack
from .link import Project, Target, callee, imported_files, member
from .summary import CALLED, UNKNOWN, Branch, Doubt, Kind, Step

ONLY_NAME = Kind.IMPORT, Kind.INHERIT, Kind.REFER
CACHES = {"cache", "lru_cache"}
CONSTRUCTORS = "__new__", "__init__", "__post_init__"
PROPERTIES = {"property", "cached_property"}


class Event(NamedTuple):
    """A step, with the calls and the branches that lead to it."""

    step: Step
    stack: Stack = ()
    branches: tuple[tuple[str, Branch], ...] = ()  # each with its file
    is_caught: bool = False
    is_deferred: bool = False
    cache: str = ""  # the function on the way that keeps its answer

    @property
    def frame(self) -> Frame:
        return self.stack[-1]

    @property
    def row(self) -> Call:
        return CALLS[self.step.value]

    @property
    def doubt(self) -> Doubt:
        return max((branch.doubt for _, branch in self.branches), default=Doubt.CERTAIN)


@dataclass
class Trace:
    project: Project
    anywhere: bool  # it goes into dependencies too
    events: list[Event] = field(default_factory=list)
    followed: set[tuple[str, int, str, Doubt, bool]] = field(default_factory=set)


def functions_run(project: Project, path: str, step: Step, anywhere: bool) -> Iterator[Target]:
    """Yield the functions that a step runs: that which it calls, a constructor, or a property."""
    target, is_read = callee(project, path, step.name, anywhere), step.kind is Kind.REFER
    body = project.body(target) if target and target.name else None
    if target and project.is_class(target) and step.kind is Kind.CALL:
        methods = (member(project, target, name, anywhere) for name in CONSTRUCTORS)
        yield from (method for method in methods if method and project.body(method))
    elif target and body and not body.is_lazy and PROPERTIES.isdisjoint(body.decorators) != is_read:
        yield target


def _follow(trace: Trace, inside: Target, steps: Iterable[Step], call: Event | None = None) -> None:
    """Add the events of these steps of a body, which `call` has entered."""
    project, path = trace.project, inside.path
    for step in steps:
        context, outer = step.context, call or Event(step)
        is_call = step.kind is Kind.CALL or (step.kind is Kind.REFER and CALLED in step.name)
        if step.name.startswith(UNKNOWN) if is_call else step.kind in ONLY_NAME:
            continue
        event = Event(
            step,
            (*outer.stack, project.frame(path, step.line, inside.name, step.in_class)),
            (*outer.branches, *((path, branch) for branch in context.branches)),
            outer.is_caught or context.is_caught,
            outer.is_deferred or context.is_deferred,
            outer.cache,
        )
        key = path, step.line, step.name, (doubt := event.doubt), event.is_caught
        if doubt is Doubt.NEVER or (doubt >= Doubt.VALUES and not project.is_own(path)):
            continue
        if is_call:
            if key not in trace.followed:
                trace.followed.add(key)
                _enter(trace, path, event)
        elif step.kind is Kind.START and (doubt := _switched(project, event)) > Doubt.CERTAIN:
            branches = (*event.branches, (path, Branch((step.line, -1), 1, doubt)))
            trace.events.append(event._replace(branches=branches))
        else:
            if step.kind is Kind.WRITE and all(e.frame != event.frame for e in trace.events):
                trace.followed.clear()  # the same call now means something else
            trace.events.append(event)


def _enter(trace: Trace, path: str, call: Event) -> None:
    for target in functions_run(trace.project, path, call.step, trace.anywhere):
        body = trace.project.store.summary(target.path).bodies[target.name]
        cache = call.cache if CACHES.isdisjoint(body.decorators) else target.name
        _follow(trace, target, body.steps, call._replace(cache=cache))


def events_of(
    project: Project, inside: Target, steps: Iterable[Step], anywhere: bool
) -> list[Event]:
    """Return what these steps do, through every call. Dependencies count if `anywhere` is set."""
    _follow(trace := Trace(project, anywhere), inside, steps)
    return trace.events


def events_in_child(project: Project, task: Event) -> list[Event]:
    """Return what the function that a worker process is given does."""
    _enter(trace := Trace(project, False), task.frame.path, task)
    return trace.events


def _switched(project: Project, event: Event) -> Doubt:
    """Return how surely `defer_init()`, or a switch named nearby, keeps this from the driver."""
    doubts, variable = [Doubt.CERTAIN], event.row.switch.variable if event.row.switch else "?"
    for frame in event.stack if project.mentioning(variable) else ():
        modules = [*project.finder.parents(frame.path), frame.path]
        modules += [file for module in modules for file in imported_files(project, module)]
        for path in set(modules).intersection(project.mentioning(variable)):
            for name, body in project.store.summary(path).bodies.items():
                line = body.switches.get(variable)
                # A function may never be called, and a notebook counts its lines by the cell.
                if line and (name or path != frame.path or frame.cell or line <= frame.line):
                    doubts.append(Doubt.VALUES if name else Doubt.NEVER)
    return Doubt.NEVER if event.is_deferred and event.row.deferrable else max(doubts)
