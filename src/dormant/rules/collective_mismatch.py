"""The rule collective-mismatch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..events.findings import Cell, Comparison, Finding, Related
from ..events.frames import Stack
from ..events.kinds import Crash, CrossedSend, Failure, Gap, Mismatch, RankPosition
from ..events.rule import Rule
from ..events.run import Run, only
from ..torch_compat import RUNS_BACKWARD, SYNCS_BUFFERS
from .shared import parting, positions
from .shared.blame import Blame
from .shared.parting import Divergence, Guard, Side
from .shared.positions import crash_at, name_ranks, process_at

CONTEXT_ROWS = 2  # rows of the comparison to show around the divergence, and before the end
HANGS = "On hardware the job hangs until NCCL's timeout, which is ten minutes by default."
HANGS_IN_GLOO = "The job hangs until gloo's timeout, which is thirty minutes by default."
CORRUPTS = "NCCL does not check this. On hardware the job hangs, or goes on with corrupt data."
SAME_CALLS = (
    "Have every rank of the group make the same calls in the same order, even one with nothing to "
    "give. The order matters between groups too."
)
UNEVEN_BATCHES = (
    "Where ranks have different numbers of batches, use DDP's join() or drop the extra ones."
)
UNUSED_PARAMETERS = (
    "DDP reduces gradients only once every parameter has one. If a layer or an expert can be idle "
    "on a rank, pass find_unused_parameters=True."
)
SHARDED = (
    "A sharded model gathers its weights from all ranks, to run them or to save them. Have every "
    "rank run this line, and keep only the printing or the writing for one."
)
IDLE_PARAMETERS = (
    "FSDP reduces the gradients that a rank has, so a layer or an expert that got no data on one "
    "rank puts it out of step. Run every one on every rank, with an empty batch if need be, or add "
    "0 * parameter.sum() to the loss for those that were idle."
)
NEW_GROUP = (
    "Have every rank of the job call new_group(), in the same order, even for a group that it is "
    "not in."
)
CONNECTING = (
    "The first call between two ranks blocks until both make it, and a batch does not meet a plain "
    "call. Use dist.batch_isend_irecv() on both sides, with all of a rank's sends and receives."
)
TAKE_TURNS = (
    "Have one rank send while the other receives, or put both in one dist.batch_isend_irecv(). "
    "Each must receive as many tensors as the other sends."
)
DDP_BUFFERS = (
    "DDP broadcasts the model's buffers in every forward pass. Where only some ranks run one, as "
    "in validation, call model.module(...) instead."
)

# For each reason: the message, what breaks, and the help.
REASONS = {
    "collective": ("the ranks are in different collectives", CORRUPTS, SAME_CALLS),
    "root": (
        "the ranks name different roots",
        CORRUPTS,
        "Pass the same src or dst on every rank. It is a global rank, even in a subgroup.",
    ),
    "reduction": ("the ranks ask for different reductions", CORRUPTS, "Pass the same op on each."),
    "dtype": (
        "the ranks' tensors have different dtypes",
        CORRUPTS,
        "Give the dtype wherever the tensor is made: torch.tensor(0) is not torch.tensor(0.5).",
    ),
    "size": (
        "the ranks' tensors have different shapes",
        CORRUPTS,
        "Exchange the sizes first, and then pad the tensors or size each buffer to fit.",
    ),
    "checked": ("torch's own check found that the ranks' calls differ", CORRUPTS, SAME_CALLS),
    # Only the recordings of release 0.1.0 have this one.
    "order": ("two ranks both send first, or both receive first", HANGS, TAKE_TURNS),
    "deadlock": ("the ranks wait for each other, and none can go on", HANGS, SAME_CALLS),
    "absent": ("this call waits for a rank that will never make it", HANGS, SAME_CALLS),
}


def _is_explained(run: Run, crash: Crash) -> bool:
    """Return True if a rank died of what another rule reports, or of a gap in the simulation."""
    blame, events = Blame(run), run.process_of(crash).events
    refusals = (gap for gap in only(Gap, events) if gap.kind in ("function", "work"))
    causes = [*only(Failure, events), *refusals]
    return any(blame.line(cause) == blame.line(crash) for cause in causes)


def _is_excused(run: Run, mismatch: Mismatch) -> bool:
    """Return True if a rank is absent only because it crashed for an unrelated reason."""
    if mismatch.reason != "absent":
        return False
    own = run.process_of(mismatch)
    crashes = [c for p in mismatch.positions if (c := crash_at(run, p))]
    crashes = [crash for crash in crashes if run.process_of(crash) is not own]
    has_recovered = mismatch.may_restart and not (run.outcome and run.outcome.status)
    return has_recovered or any(_is_explained(run, crash) for crash in crashes)


def _is_in(stack: Stack, *modules: str) -> bool:
    return any(frame.module.startswith(modules) for frame in stack)


def _calls(stack: Stack, function: str) -> bool:
    return any(frame.function == function for frame in stack)


def _help(reason: str, sides: list[Side], divergence: Divergence) -> str:
    action, stack, _ = divergence.step
    lasts = [side.steps[-1] for side in sides]
    kinds = {last.action[:4] for last in lasts}
    has_diverged = divergence.is_shifted or divergence.guard is not Guard.NONE
    is_sharded = _is_in(stack, "torch.distributed.fsdp", "torch.distributed.tensor")
    if action.startswith("new_group"):
        return NEW_GROUP
    if reason in ("deadlock", "order") and kinds in ({"send"}, {"recv"}):
        return TAKE_TURNS
    if action.startswith(("send", "recv")) and ", connecting" in action:
        return CONNECTING
    if is_sharded and not has_diverged and all(_calls(last.stack, RUNS_BACKWARD) for last in lasts):
        return IDLE_PARAMETERS
    if is_sharded and has_diverged:
        return SHARDED
    if _calls(stack, SYNCS_BUFFERS) and has_diverged:
        return DDP_BUFFERS
    if not (is_sharded or has_diverged):
        in_backward = [_calls(last.stack, RUNS_BACKWARD) for last in lasts]
        if any(in_backward) and not all(in_backward):
            has_finished = any(side.has_stopped for side in sides)
            return UNEVEN_BATCHES if has_finished else f"{UNUSED_PARAMETERS} {UNEVEN_BATCHES}"
        if _calls(stack, SYNCS_BUFFERS):
            return f"{UNEVEN_BATCHES} {DDP_BUFFERS}"
    return SAME_CALLS if has_diverged else REASONS.get(reason, REASONS["collective"])[2]


def _comparison(run: Run, sides: list[Side], divergence: Divergence) -> Comparison | None:
    length = max(len(side.steps) for side in sides)
    if length < 2 or len(sides) < 2:
        return None

    def cell(side: Side, row: int) -> Cell:
        if row >= len(side.steps):
            return Cell("")
        action, stack, _ = side.steps[row]
        level = divergence.frame and (divergence.frame.path, divergence.frame.function)
        callers = (frame for frame in stack if (frame.path, frame.function) == level)
        return Cell(action, next(callers, None) or positions.line(run, stack))

    rows: list[tuple[Cell, ...]] = []
    marked = 0
    for row in range(max(divergence.row - CONTEXT_ROWS, 0), length):
        marked = len(rows) if row == divergence.row else marked
        if row <= divergence.row + CONTEXT_ROWS or row >= length - CONTEXT_ROWS - 1:
            rows.append(tuple(cell(side, row) for side in sides))
        elif rows[-1]:
            rows.append(())
    return Comparison(tuple(name_ranks(side.ranks) for side in sides), tuple(rows), marked)


def _finding(run: Run, mismatch: Mismatch, ranks: Sequence[RankPosition]) -> Finding:
    ranks = positions.with_groups(ranks)
    sides = positions.sides(run, ranks, mismatch.others)
    divergence = parting.find(sides)
    message, breaks, _ = REASONS.get(mismatch.reason, REASONS["collective"])
    if breaks is HANGS and all("gloo" in position.action for position in ranks):
        breaks = HANGS_IN_GLOO
    if divergence.row < len(divergence.side.steps) - 1:
        message = (
            f"{name_ranks(divergence.side.ranks)} parted from the others here, and later {message}"
        )
    notes = positions.notes(run, ranks)
    finding = Blame(run).finding(
        COLLECTIVE_MISMATCH.name,
        mismatch,
        stack=divergence.step.stack,
        frame=divergence.frame,
        message="; ".join([message, *(text for frame, text in notes if not frame)]),
        breaks=breaks,
        help=_help(mismatch.reason, sides, divergence),
        related=[Related(frame, text) for frame, text in notes if frame],
    )
    processes = frozenset(filter(None, (process_at(run, each) for each in ranks)))
    return replace(finding, processes=processes, comparison=_comparison(run, sides, divergence))


def check(run: Run) -> Iterator[Finding]:
    """Yield one finding for each disagreement, from the event that lists the most ranks."""
    mismatches = [each for each in run.events(Mismatch) if not _is_excused(run, each)]
    if checked := [each for each in mismatches if each.reason == "checked"]:
        firsts = {p.rank: p for each in reversed(checked) for p in each.positions}
        yield _finding(run, checked[0], [firsts[rank] for rank in sorted(firsts)])
    mismatches = [each for each in mismatches if each not in checked]
    mismatches.sort(key=lambda each: (-len(each.positions), each.time))
    reported: set[object] = set()
    for mismatch in mismatches:
        places = {(p.host, p.pid, p.serial, p.action) for p in mismatch.positions if p.action}
        if reported.isdisjoint(places):
            yield _finding(run, mismatch, mismatch.positions)
        reported |= places
    for send in run.events(CrossedSend):
        yield Blame(run).finding(
            COLLECTIVE_MISMATCH.name,
            send,
            message=f"this rank and rank {send.peer} both send before they receive",
            breaks="The job goes on only because these sends fit NCCL's buffer, which NCCL does "
            "not promise. With larger tensors, or other links between the GPUs, it hangs.",
            help=TAKE_TURNS,
            severity="warning",
        )


COLLECTIVE_MISMATCH = Rule(
    name="collective-mismatch",
    summary="The ranks disagree on a collective, or one of them never arrives.",
    why="""\
NCCL pairs the ranks' calls by their order alone. If one rank skips a call, or passes another shape,
dtype or root, the job hangs for ten minutes or goes on with corrupt data. With one process, as in
most tests, nothing can disagree.

On a simulated machine each rank tells the others what it has called and what it waits for. The
job stops as soon as the ranks differ, or as soon as one of them can never go on. The finding shows
their last collectives side by side, and names the line at which they parted.

Two ranks that both send first get a warning if they go on only because NCCL's buffer has room.""",
    fine=(
        "A rank or a thread that is slow, however slow: no timer decides.",
        "Calls from different lines that match, as a root's and the others' often are.",
        "Uneven lists in `all_gather` and `all_to_all`, and a flat buffer for a shaped tensor.",
        "Ranks that send to each other in one batch, or that take turns.",
        "A rank that was killed, or that died of something that another rule reports.",
        "A rank's death after which torchrun restarts the job, if the job then finishes.",
    ),
    broken="""\
if pending:
    dist.all_reduce(torch.tensor([len(pending)], device="cuda"))""",
    repaired="""\
dist.all_reduce(torch.tensor([len(pending)], device="cuda"))""",
    check=check,
    needs_a_run=True,
    needs_tensors=True,
)
