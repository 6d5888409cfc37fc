"""The rule fork-after-init."""

from collections.abc import Iterator

from ..calls.errors import FORK_REFUSALS, NOT_INITIALIZED
from ..model.effects import FORK_FLAG
from ..rules import sentences
from ..rules.catalogue import FORK_AFTER_INIT
from ..rules.findings import Finding, Related
from .blame import Blame, call_name, has_committed
from .failures import error_text
from .recording import Event, Process
from .visibility import Visibility


def find_spoiler(events: list[Event], backend: str) -> Event | None:
    """The first call that started the driver, or made torch believe that it had."""
    calls = (event for event in events if event.kind == "call" and event.backend == backend)
    return next((e for e in calls if e.initialises or e.fields["effect"] == FORK_FLAG), None)


def spoiled_uses(process: Process, backend: str) -> list[Event]:
    """The failures in a process that are its parent's doing."""
    if process.forked_at is None:
        return []
    # A driver that found no device gives the same error with or without a fork.
    never_started = any(
        e.kind == "failure" and e.fields.get("code") == 100 for e in process.inherited
    )
    return [
        event
        for event in process.events
        if event.kind == "failure"
        and event.backend == backend
        and (
            (event.fields.get("code") == NOT_INITIALIZED and not never_started)
            or any(refusal in (event.fields.get("message") or "") for refusal in FORK_REFUSALS)
        )
    ]


def blame_spoiler(
    blame: Blame,
    spoiler: Event,
    error: str,
    related: tuple[Related, ...] = (),
    victim: Process | None = None,
) -> Finding:
    driver = Visibility(blame.run, spoiler.backend).driver
    deed = f"starts {driver}" if spoiler.initialises else f"makes torch treat {driver} as started"
    return blame.finding(
        FORK_AFTER_INIT.name,
        spoiler,
        message=f"{call_name(spoiler)} {deed}, so a child forked later cannot use the device",
        breaks=f"The child fails with {error}.",
        help=sentences.FORK_FIRST,
        related=related,
        victim=victim,
    )


def fork_after_init(blame: Blame, process: Process, backend: str) -> Iterator[Finding]:
    uses = spoiled_uses(process, backend)
    if not uses or any(event.kind == "imported" for event in process.inherited):
        return  # the second is the probe's own trial
    use = uses[0]
    spoiler = find_spoiler(process.inherited, backend)
    # A grandchild is spoiled by the first fork after the driver started, not by its own.
    child = process
    while spoiler and child.parent and child.parent is not spoiler.process:
        child = child.parent
    related = [Related(blame.innermost(child.fork_stack, child), "forked here")] * bool(
        child.fork_stack
    )

    if spoiler and not has_committed(process.inherited):
        related.append(blame.related(use, "the child uses the device here"))
        yield blame_spoiler(blame, spoiler, error_text(use), tuple(related), process)
        return
    if spoiler:
        related.append(blame.related(spoiler, "the parent started the driver here"))
    yield blame.finding(
        FORK_AFTER_INIT.name,
        use,
        message="a forked child uses the device, which its parent had already begun to use",
        breaks=f"The child fails with {error_text(use)}.",
        help=sentences.SPAWN_INSTEAD,
        related=tuple(related),
    )
