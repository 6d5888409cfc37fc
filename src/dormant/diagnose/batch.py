"""Splits the recording of a batch into a run for each of its modules."""

from collections.abc import Iterator
from dataclasses import replace

from .probe import has_ended
from .recording import Outcome, Process, Run


def _followers(convoy: Process) -> Iterator[Process]:
    """Each as if it had been forked, unspoiled, once the import that they share was done."""
    starts = [index for index, event in enumerate(convoy.events) if event.kind == "importing"]
    shared = convoy.inherited + convoy.events[: starts[0]]
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        events = convoy.events[start:end]
        born = (c for c in convoy.children if events[0].time <= c.started <= events[-1].time)
        follower = replace(convoy, inherited=shared, children=list(born))
        follower.events = [replace(event, process=follower) for event in events]
        yield follower


def _family(process: Process) -> list[Process]:
    """With its descendants, and the ancestors that imported what it needs."""
    family = [process]
    for member in family:
        family += member.children
    while family[0].parent:
        family.insert(0, family[0].parent)
    return family


def split_batch(batch: Run) -> dict[str, Run | None]:
    """None for a module whose import came to no end. One that was probed twice gets the later."""
    runs: dict[str, Run | None] = {}
    for process in batch.processes:
        if begun := process.first("importing"):
            for probe in _followers(process) if begun.fields.get("follows") else [process]:
                name = next(event.name for event in probe.events if event.kind == "importing")
                ending = Outcome(0, None, "", [])
                run = replace(batch, target=name, processes=_family(probe), outcome=ending)
                runs[name] = run if has_ended(run) else None
    return runs
