"""The rule stale-count."""

from collections.abc import Iterator

from ..rules import sentences
from ..rules.catalogue import STALE_COUNT
from ..rules.findings import Finding, Related
from .blame import Blame, change
from .recording import Event, Process
from .visibility import Visibility


def stale_count(blame: Blame, process: Process, backend: str) -> Iterator[Finding]:
    visibility = Visibility(blame.run, backend)

    def expected(count: Event) -> int | None:
        return visibility.view(count.fields.get("environ") or {}).count

    started = None  # what the driver froze, once torch counts through it
    filler = write = None
    for event in process.history_of(backend):
        answer = event.fields.get("count")
        if event.kind == "environ" and event.name in visibility.variables:
            write = event
        elif event.role == "starts" and started is None:
            started = visibility.view((process.initialiser(backend) or event).environ)
        elif event.kind == "cached" and answer is None:
            if write and event.process is process:
                yield from _stale_properties(blame, visibility, event, write)
        elif answer is None:
            continue
        elif expected(event) in (answer, None):
            if event.kind == "call" and not (filler and filler.fields["count"] == answer):
                filler = event
        elif event.process is process and write and not (started and started.count == answer):
            if event.kind == "cached":
                yield _finding(blame, event, write, None, expected(event))
            elif filler and filler.fields["count"] == answer:
                yield _finding(blame, filler, write, event, expected(event))


def _stale_properties(
    blame: Blame, visibility: Visibility, cache: Event, write: Event
) -> Iterator[Finding]:
    kept, current = (
        visibility.first_model(cache.fields.get(k) or {}) for k in ("filled", "environ")
    )
    if kept and kept != current:
        wanted = f"the {current}" if current else "no device"
        yield blame.finding(
            STALE_COUNT.name,
            cache,
            message=f"{cache.name}() caches a device's properties here: after {change(write)} it "
            f"still describes the {kept}, in place of {wanted}",
            breaks="Code picks kernels and sizes for a GPU that it does not mean to run on.",
            help=f"Set {write.name} before the first call to {cache.name}().",
            related=(blame.related(write, "the variable is changed here"),),
        )


def unseen_caches(blame: Blame, process: Process, backend: str) -> Iterator[str]:
    """Counts that the program took before a change. Whether it kept one cannot be seen."""
    visibility = Visibility(blame.run, backend)
    count = None
    for event in process.history:
        if event.role == "counts" and event.backend == backend:
            is_own = event.stack and not event.stack[-1].is_framework
            count = event if is_own else count
        elif count and event.kind == "environ":
            if visibility.view(event.environ).count in (None, count.fields.get("count")):
                continue
            yield (
                f"the count taken at {blame.line(count)} is out of date once "
                f"{event.name} changes, and dormant cannot see whether a variable keeps it"
            )
            return


def _finding(
    blame: Blame, filler: Event, write: Event, use: Event | None, expected: int | None
) -> Finding:
    related: list[Related] = []
    # The probe's own write and recount have no place in the user's code.
    if any(not frame.is_standard_library for frame in write.stack or ()):
        related.append(blame.related(write, "the variable is changed here"))
    if use and use.stack:
        related.append(blame.related(use, "the old count is given here"))
    if use:
        help = (
            "Set the variable before this line, or call "
            f"{filler.name}.cache_clear() after setting it. torch 2.14 keeps no such cache."
        )
    else:
        help = f"Remove the cache from {filler.name}(), or clear it when the variable changes."
    return blame.finding(
        STALE_COUNT.name,
        filler,
        message=(
            f"{filler.name}() caches the device count here: after {change(write)} it answers "
            f"{filler.fields['count']} where {expected} is right"
        ),
        breaks=sentences.WRONG_COUNT,
        help=help,
        related=tuple(related),
    )
