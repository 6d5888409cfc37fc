"""Follows a recording as it grows, for one process and its descendants."""

import re
from collections.abc import Iterator
from dataclasses import replace
from io import FileIO  # these are bound now, out of reach of a test's mocks
from os import getpid, listdir, stat
from pathlib import Path

from ..events import kinds
from ..events.kinds import DeviceCall, Event
from ..events.run import Outcome, Process, Run
from .lineage import link
from .parser import Parser
from .reader import RUN_SUFFIX, add_records, parse_lines, read_head

# A rule needs these events only once, so they are dropped after they have been judged.
JUDGED_ONCE = (
    *(kinds.Failure, kinds.Crash, kinds.Race, kinds.Gap),
    *(kinds.Mismatch, kinds.Stall, kinds.CrossedSend),
)
STATE = ("name", "backend", "effect", "role", "device", "count", "commits")


def _state(history: list[Event]) -> list[Event]:
    """Return the events that rules still need: the first and the latest of each kind."""
    first: dict[object, Event] = {}
    latest: dict[object, Event] = {}
    has_started = False
    for event in history:
        if not isinstance(event, JUDGED_ONCE):
            kind = has_started, type(event), *(getattr(event, name, None) for name in STATE)
            first.setdefault(kind, event)
            latest[kind] = event
            has_started |= isinstance(event, DeviceCall) and event.initialises
    kept = {*first.values(), *latest.values()}
    return [event for event in history if event in kept]


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.size = path, 0
        self.processes: list[Process] = []

    def read(self, parser: Parser, damage: list[str]) -> bool:
        """Add the whole lines that are new, and return whether there were any."""
        with FileIO(self.path) as file:
            file.seek(self.size)
            text = file.read()
        text = text[: text.rfind(b"\n") + 1]
        self.size += len(text)
        add_records(self.processes, parse_lines(text, self.path, parser, damage), self.path, damage)
        for process in self.processes:
            process.events = [e for e in process.events if type(e) is not kinds.PackageImport]
        return bool(text)


class Tail:
    """Reads only what was appended since the last look, so a long session does not slow down."""

    def __init__(self, prefix: str) -> None:
        self._folder, self._name = Path(prefix).parent, Path(prefix).name
        self._head = read_head(Path(prefix + RUN_SUFFIX))
        self._parser = Parser(lambda source: "")
        self._files: dict[int, _File] = {}  # by pid
        self._unrelated: set[str] = set()
        self.damage: list[str] = []

    def _process_files(self) -> Iterator[tuple[int, int, str]]:
        """Yield the start, the pid and the name of each file that may be a descendant's."""
        for name in listdir(self._folder):
            found = re.fullmatch(rf"{self._name}\..*\.(\d+)\.(\d+)\.jsonl", name)
            if found and name not in self._unrelated:
                yield int(found[2]), int(found[1]), name

    def _grown(self) -> list[_File]:
        grown = []
        for _, pid, name in sorted(self._process_files()):  # a parent comes before its child
            path = self._folder / name
            file = self._files.get(pid)
            file = file if file and file.path == path else _File(path)
            if stat(path).st_size > file.size and file.read(self._parser, self.damage):
                parent = file.processes[0].parent_pid if file.processes else None
                if pid == getpid() or parent in self._files:
                    self._files[pid] = file
                    grown.append(file)
                else:
                    self._unrelated.add(name)
        return grown

    def _run(self, processes: list[Process], status: int) -> Run:
        copies = [
            replace(p, events=list(p.events), recorders=set(p.recorders), children=[])
            for p in sorted(processes, key=lambda process: process.started)
        ]
        link(copies)
        return replace(self._head, processes=copies, outcome=Outcome(status), damage=[])

    def look(self, status: int) -> tuple[Run, Run] | None:
        """Return the run as it was at the last look and as it is now, or None if nothing is new.

        Each has the processes that have done something since, and their ancestors. `status` stands
        for the way in which the work in between has ended.
        """
        known = {
            process: len(process.events) for f in self._files.values() for process in f.processes
        }
        files = self._grown()
        for file in files:
            parent = self._files.get(file.processes[0].parent_pid)
            files += [parent] if parent and parent not in files else []
        processes = [process for file in files for process in file.processes]
        if all(known.get(process) == len(process.events) for process in processes):
            return None
        earlier = [replace(p, events=p.events[: known[p]]) for p in processes if p in known]
        runs = self._run(earlier, status), self._run(processes, status)
        for process in processes:
            process.events = _state(process.events)
        return runs

    def is_intact(self) -> bool:
        return not self.damage and (self._folder / f"{self._name}.intact").exists()
