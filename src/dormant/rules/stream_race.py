"""The rule stream-race."""

from collections.abc import Iterator

from ..events.findings import Finding, Related
from ..events.kinds import Race
from ..events.rule import Rule
from ..events.run import Run
from .shared.blame import Blame
from .shared.stacks import is_wholly_in_torch

ON_THE_HOST = ("host", "array")
BREAKS = (
    "On hardware the two run at the same time, so the values are sometimes wrong, with no error. "
    "The simulation runs them in turn, so its own are right."
)
UNLIKELY = (
    " The earlier work is a dependency's, and the host has waited for other work since, so it has "
    "most likely ended."
)


def _words(race: Race) -> tuple[str, str]:
    """Return the message and the help."""
    does = "overwrites" if race.writes else "reads"
    doing = "writing" if race.earlier_writes else "reading"
    if race.kind == "alias":
        return (
            "this pinned tensor has been overwritten, as through NumPy, while an earlier "
            "non_blocking copy may still have been uploading it",
            "Record an event after each copy, and call its synchronize() before you refill the "
            "buffer. Or drop non_blocking=True.",
        )
    if race.kind in ON_THE_HOST:
        copy = "filling" if race.earlier_writes else "uploading"
        use = "NumPy is given" if race.kind == "array" else f"the host {does}"
        return (
            f"{use} a pinned tensor that a non_blocking copy may still be {copy}",
            "Record an event after the copy and call its synchronize() before this line, or drop "
            "non_blocking=True.",
        )
    if race.was_freed:
        return (
            f"this line is given the memory of a freed tensor, which another stream may still be "
            f"{doing}",
            "Call tensor.record_stream(stream) for each other stream that uses a tensor, or have "
            "the streams wait for each other before its memory is freed or reused.",
        )
    if race.earlier_kind == "collective":
        return (
            f"this line {does} a tensor that {race.earlier_name} may still be {doing}",
            "Call wait() on the Work that it returned, on this stream, before this line.",
        )
    return (
        f"this line {does} a tensor that another stream may still be {doing}",
        "Before this line, have its stream wait for the other: stream.wait_stream(other), or "
        "stream.wait_event() of an event that is recorded after the other's work.",
    )


def check(run: Run) -> Iterator[Finding]:
    for race in run.events(Race):
        if is_wholly_in_torch(race.stack) and not any(race.others):
            continue
        message, help = _words(race)
        earlier = f"{race.earlier_name} {'writes' if race.earlier_writes else 'reads'} it here"
        is_unlikely = race.host_waited and all(s and s[-1].is_installed for s in race.others)
        yield Blame(run).finding(
            STREAM_RACE.name,
            race,
            message=message,
            breaks=BREAKS + UNLIKELY if is_unlikely else BREAKS,
            help=help,
            related=[Related(stack[-1], earlier) for stack in race.others if stack],
            # NumPy got the array before any wait, but perhaps nothing read it.
            severity="warning" if race.kind == "array" or is_unlikely else "error",
        )


STREAM_RACE = Rule(
    name="stream-race",
    summary="Memory is used while another stream, a copy or a collective may still be using it.",
    why="""\
A GPU runs behind the host, and its streams run beside each other. Only a wait orders them. Without
one, a kernel reads a tensor that is half written, or the host reads a `non_blocking` copy before it
has arrived. It passes most of the time, and more often on an idle GPU.

dormant follows every wait, those of autograd and of the allocator included, and reports two uses
of the same bytes that none of them orders. Only a simulated machine shows this. It is a warning
if the earlier use is a dependency's, and the host has since waited for other work.""",
    fine=(
        "Two reads, and streams that use different parts of one tensor.",
        "Uses that are ordered through the host, by `synchronize()`, `.item()` or a blocking copy.",
        "A NumPy array that is taken early, and used only after a wait.",
        "A model that is offloaded with `non_blocking=True`, and sent back on the same stream.",
        "A download whose result is dropped unread.",
        "Indexing on two streams, where the indices decide whether the same elements are used.",
    ),
    broken="""\
with torch.cuda.stream(mover):
    weight.copy_(stored, non_blocking=True)
result = weight @ weight""",
    repaired="""\
with torch.cuda.stream(mover):
    weight.copy_(stored, non_blocking=True)
torch.cuda.current_stream().wait_stream(mover)
result = weight @ weight""",
    check=check,
    needs_a_run=True,
    needs_tensors=True,
)
