"""A recording in memory: runs, their processes, and their events."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..hardware.device import Device
from ..model.effects import CONTEXT, INITIALISE
from ..ranks import global_rank
from ..rules.findings import Stack

# The outcome's detail after `dormant record`, where nobody waits for the command to end.
UNATTENDED = "unattended"


@dataclass(eq=False)
class Event:
    kind: str
    time: int
    fields: Mapping[str, Any]
    stack: Stack | None  # None when it could not be read
    process: "Process"
    environ: Mapping[str, str] = field(default_factory=dict)  # the watched variables, just after

    @property
    def name(self) -> str:
        return str(self.fields.get("name"))

    @property
    def backend(self) -> str:
        return str(self.fields.get("backend", "cuda"))

    @property
    def role(self) -> str:
        return str(self.fields.get("role", ""))

    @property
    def is_native(self) -> bool:
        return bool(self.fields["level"] == "native")

    @property
    def initialises(self) -> bool:
        """It starts the driver, or would have if nothing had before."""
        return self.kind == "call" and self.fields["effect"] in (INITIALISE, CONTEXT)


@dataclass(eq=False)
class Process:
    """One program in one process: exec starts another."""

    pid: int
    parent_pid: int
    started: int
    program: str
    is_python: bool
    environ: Mapping[str, str]  # at its start
    forked_at: int | None  # None after exec
    host: str = ""
    levels: set[str] = field(default_factory=set)  # the recorders that were at work in it
    fork_stack: Stack = ()
    events: list[Event] = field(default_factory=list)
    parent: "Process | None" = None
    children: list["Process"] = field(default_factory=list)
    # What its ancestors had done by the time that they forked it, without the repeats.
    inherited: list[Event] = field(default_factory=list)

    @cached_property
    def history(self) -> list[Event]:
        return self.inherited + self.events

    @property
    def lacks_python_level(self) -> bool:
        return self.is_python and "python" not in self.levels

    @property
    def backends(self) -> list[str]:
        return list(dict.fromkeys(e.backend for e in self.history if e.kind == "call"))

    def history_of(self, backend: str) -> list[Event]:
        return [e for e in self.history if e.backend == backend or e.kind == "environ"]

    def initialiser(self, backend: str | None = None) -> Event | None:
        """The call that started a driver, here or before the fork."""
        starts = (e for e in self.history if e.initialises and backend in (None, e.backend))
        return next(starts, None)

    @cached_property
    def _firsts(self) -> dict[str, Event]:
        return {event.kind: event for event in reversed(self.events)}

    def first(self, kind: str) -> Event | None:
        return self._firsts.get(kind)

    def __str__(self) -> str:
        return f"process {self.pid} ({self.program})"


@dataclass
class Outcome:
    status: int
    stopped: str | None
    detail: str
    survivors: list[int]


@dataclass
class Run:
    machine: str
    program: str
    target: str | None  # the module under `dormant imports`
    folder: str  # where it was started
    has_native: bool
    devices: Mapping[str, Sequence[Device]]  # by vendor
    host: str = ""  # the launcher's
    outcome: Outcome | None = None
    processes: list[Process] = field(default_factory=list)  # in the order of their start
    damage: list[str] = field(default_factory=list)
    # Reads the other runs that this host recorded in the same folder.
    neighbours: Callable[[], Sequence["Run"]] = tuple

    @property
    def rank(self) -> int | None:
        """The launcher's own, as under `srun dormant run`."""
        return global_rank(self.processes[0].environ) if self.processes else None

    @cached_property
    def peers(self) -> list["Run"]:
        """The job's other ranks on this host, where each has a launcher of its own."""
        if self.rank is None:
            return []
        others = (run for run in self.neighbours() if run.program == self.program)
        return [run for run in others if run.rank not in (None, self.rank)]

    def unseen_workers(self) -> Iterator[str]:
        """What a cluster kept from the recording."""
        if self.outcome and self.outcome.detail == UNATTENDED:
            yield "`dormant record` does not see how a command ends, or whether it has"
        joined = any(call.backend == "ray" for call in self.events("call"))
        if joined and not any(process.program == "raylet" for process in self.processes):
            yield (
                "the program joined a Ray cluster that was already running, whose workers are "
                "recorded only if their py_executable is `dormant record DIR -- python`"
            )

    @property
    def probe(self) -> Process | None:
        """The process that imported the target. `--python` may have been a wrapper around it."""
        if self.target is None:
            return None
        return next((process for process in self.processes if process.first("importing")), None)

    def events(self, kind: str) -> Iterator[Event]:
        return (e for process in self.processes for e in process.events if e.kind == kind)
