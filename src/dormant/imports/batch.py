"""Splits the recording of a batch into the runs that a fresh interpreter for each would give."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from ..model.events import Event, ImportStart, SharedImport, Symptoms
from ..model.frames import Frame, Stack
from ..model.run import Outcome, Process, Run
from ..record.lineage import link

# What stands between two frames of a real import, and marks a stack as being at import.
IMPORTLIB = Frame("<frozen importlib._bootstrap>", 0, "_find_and_load", "importlib._bootstrap")


def _is_a_copy(process: Process) -> bool:
    return any(isinstance(event, (SharedImport, ImportStart)) for event in process.events)


def _as_one_process(events: list[Event], start: ImportStart) -> Iterator[Event]:
    """The events, with the module's own import statements on the stacks of the shared imports."""
    ways = iter(start.reached_from)
    outer: Stack = ()
    for event in events:
        if isinstance(event, (SharedImport, ImportStart)):
            outer = tuple(frame for step in next(ways, ()) for frame in (IMPORTLIB, step))
        elif outer and (event.thread == start.thread or event.borrowed):
            event = replace(event, stack=outer + event.stack)
        if not isinstance(event, SharedImport):
            yield event


def _own_run(batch: Run, last: Process, start: ImportStart, copies: set[Process]) -> Run:
    events: list[Event] = []
    children: list[Process] = []
    first, until = last, inf
    while True:
        events[:0] = (event for event in first.events if event.time < until)
        children += (c for c in first.children if c.born < until and c not in copies)
        if first.forked_at is None or first.parent is None:
            break
        first, until = first.parent, first.born
    processes = [replace(first, events=list(_as_one_process(events, start)))]
    # A fork that did nothing was there to stop thread pools.
    children = [c for c in children if c.events or c.children or c.forked_at is None]
    processes += (replace(child, parent_pid=first.pid) for child in children)
    for process in processes[1:]:
        descendants = list(process.children)
        for descendant in descendants:
            descendants += descendant.children
        processes += descendants
    processes = [replace(p, events=list(p.events), children=[]) for p in processes]
    processes.sort(key=lambda process: process.started)
    link(processes)
    return replace(batch, target=start.name, processes=processes, outcome=Outcome(0))


def split_batch(batch: Run) -> Iterator[tuple[str, Run | None]]:
    """Each module that was begun, with its run, or with None if its import came to no end."""
    copies = set(filter(_is_a_copy, batch.processes))
    unfinished = {shared.name for shared in batch.events(SharedImport)}
    for process in batch.processes:
        if start := process.first(ImportStart):
            unfinished.discard(start.name)
            run = _own_run(batch, process, start, copies)
            has_failed = run.import_end and run.import_end.error
            yield start.name, run if has_failed or process.first(Symptoms) else None
    yield from ((name, None) for name in sorted(unfinished))
