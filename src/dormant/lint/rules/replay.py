"""Turns what a script is traced to do into the run that it would be, for the rules to judge."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypedDict

from ...calls.errors import FORK_REFUSAL
from ...calls.spellings import NEEDS_NO_DEVICE
from ...model.effects import CONTEXT, FORK_FLAG, INITIALISE
from ...model.events import CacheHit, DeviceCall, Environ, Failure, VariableWrite
from ...model.frames import Frame, Stack
from ...model.run import Process, Run, only
from ...source import line_at
from ..events import AS_MAIN, COMPUTED, RESTORED, UNSET, Event, Kind
from ..tracing.environment import VISIBILITY, chooses_devices

OUT_OF_SIGHT = Frame("<out of sight>", 0)  # the place of a use that is only presumed


class Moment(TypedDict):
    time: int
    environ: Environ
    stack: Stack


class Replay:
    """Stacks end at the innermost checked line, which is the one to change."""

    def __init__(self, events: Sequence[Event], is_checked: Callable[[str], bool]) -> None:
        self.run = Run()
        self.whole_stacks: dict[Stack, Stack] = {}
        self._is_checked = is_checked
        self._clock = itertools.count(1)
        self._computed: dict[str, Frame] = {}  # each line that computes a value, by its text
        self._play(events, self._process(None, {}))

    def _stack(self, event: Event) -> Stack:
        own = [depth for depth, frame in enumerate(event.chain) if self._is_checked(frame.path)]
        stack = event.chain[: max(own, default=0) + 1]
        self.whole_stacks.setdefault(stack, event.chain)
        return stack

    def _process(self, parent: Process | None, environ: Environ, fork: Stack = ()) -> Process:
        now = next(self._clock)
        process = Process(now, started=now, program="python", environ=environ, parent=parent)
        if parent:
            parent.children.append(process)
        if parent and fork:
            process.forked_at, process.fork_stack = now, fork
            process.inherited = parent.inherited + parent.events
        self.run.processes.append(process)
        return process

    def _play(self, events: Sequence[Event], process: Process) -> Environ:
        environ, start_method = process.environ, "fork"
        kept: dict[str, tuple[Event, Environ]] = {}
        last_write: Event | None = None  # unless a child has been started since
        for index, event in enumerate(events):
            if chooses_devices(event):
                value = self._value(event, process, environ)
                rest = {name: old for name, old in environ.items() if name != event.subject}
                environ = rest if value is None else rest | {event.subject: value}
                now = self._moment(event, environ)
                process.events.append(VariableWrite(name=event.subject, value=value, **now))
                last_write = event
            elif event.kind is Kind.INIT:
                self._call(event, process, self._moment(event, environ))
            elif event.kind is Kind.CLEAR:
                kept.pop(event.value, None)
            elif event.kind in (Kind.KEEP, Kind.REUSE) and event.value in kept:
                process.events.append(self._hit(event, *kept[event.value], environ))
            elif event.kind is Kind.KEEP:
                kept[event.value] = event, environ
            elif event.kind is Kind.START_METHOD:
                start_method = event.value or start_method
            elif event.kind is Kind.LAUNCH:
                self._process(process, environ)
                last_write = None
            elif event.kind is Kind.FORK:
                self._children(events, index, event.value or start_method, process, environ)
                last_write = None
        if last_write:
            self._presume_a_use(last_write, process, environ)
        return environ

    def _moment(self, event: Event, environ: Environ) -> Moment:
        return {"time": next(self._clock), "environ": environ, "stack": self._stack(event)}

    def _value(self, write: Event, process: Process, environ: Environ) -> str | None:
        if write.value == RESTORED:
            calls = only(DeviceCall, process.inherited + process.events)
            return next((call.environ for call in calls), environ).get(write.subject)
        if write.value != COMPUTED:
            return None if write.value == UNSET else write.value
        # Another line with the same text gives the same value. The same line, in a loop, does not.
        frame = write.chain[-1]
        first = self._computed.setdefault(line_at(frame).strip(), frame)
        value = f"<as on line {first.line}>"
        is_repeated = first == frame and value == environ.get(write.subject)
        return f"<the next on line {frame.line}>" if is_repeated else value

    def _call(self, event: Event, process: Process, now: Moment) -> None:
        name, backend = event.subject.removesuffix("()"), event.backend
        is_spoilt = any(call.backend == backend for call in only(DeviceCall, process.inherited))
        if not is_spoilt:
            is_own = sum(frame.function == "<module>" for frame in event.chain) <= 1
            commits = event.value == CONTEXT and is_own
            call = DeviceCall(
                name=name, effect=event.value, backend=backend, commits=commits, **now
            )
            process.events.append(call)
        # The others get their answer from the parent's cache, and succeed.
        elif event.value != FORK_FLAG and not event.subject.startswith(NEEDS_NO_DEVICE):
            process.events.append(Failure(name=name, backend=backend, message=FORK_REFUSAL, **now))

    def _hit(self, use: Event, fill: Event, then: Environ, environ: Environ) -> CacheHit:
        return CacheHit(
            name=fill.value.rpartition(":")[2],
            backend=fill.backend,
            filled_with=then,
            counted_with=environ,
            used_at=use.chain[0],
            **self._moment(fill, environ),
        )

    def _presume_a_use(self, write: Event, process: Process, environ: Environ) -> None:
        """A value that stays, with no child to take it, is most likely for a use out of sight."""
        if write.value in (UNSET, RESTORED) or not self._is_checked(write.chain[-1].path):
            return
        for backend, variables in VISIBILITY.items():
            if write.subject in variables:
                now = self._moment(write, environ)
                now["stack"] = (OUT_OF_SIGHT,)
                process.events.append(
                    DeviceCall(name="", effect=INITIALISE, backend=backend, **now)
                )

    def _children(
        self, events: Sequence[Event], at: int, method: str, parent: Process, environ: Environ
    ) -> None:
        fork = events[at]
        tasks = [e for e in events[at:] if e.kind is Kind.CHILD and e.subject == fork.subject]
        # A fresh interpreter imports the script again.
        again = [e for e in events[:at] if not e.condition and e.kind is not Kind.FORK]
        if method == "forkserver" and fork.condition == AS_MAIN:
            parent = self._process(parent, environ)
            environ, method = self._play(again, parent), "fork"
        for task in tasks or [fork]:
            own = [event.after(task) for event in task.inside if event.condition in ("", AS_MAIN)]
            if method == "fork":
                self._play(own, self._process(parent, environ, self._stack(fork)))
            else:
                is_fresh = method == "spawn" and task.condition == AS_MAIN
                self._play([*again * is_fresh, *own], self._process(parent, environ))
