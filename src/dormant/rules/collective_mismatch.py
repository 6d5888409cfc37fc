"""The rule collective-mismatch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ..analysis.blame import Blame
from ..model.events import Crash, Failure, Gap, Mismatch, RankPosition
from ..model.findings import Finding, Related
from ..model.frames import Frame
from ..model.rule import Rule
from ..model.run import Process, Run, only

HANGS = "On hardware the job hangs until NCCL's timeout, which is ten minutes by default."
CORRUPTS = "NCCL does not check this. On hardware the job hangs, or goes on with corrupt data."
SAME_CALLS = (
    "Have every rank of the group make the same calls in the same order, even one with nothing to "
    "give. Where ranks have different numbers of batches, use DDP's join() or drop the extra ones."
)
TAKE_TURNS = (
    "Have one rank send while the other receives, or put both in one dist.batch_isend_irecv()."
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
    "order": ("two ranks both send first, or both receive first", HANGS, TAKE_TURNS),
    "deadlock": ("the ranks wait for each other, and none can go on", HANGS, SAME_CALLS),
    "absent": ("this call waits for a rank that will never make it", HANGS, SAME_CALLS),
}


def _process_at(run: Run, position: RankPosition) -> Process | None:
    alike = (p for p in reversed(run.processes) if (p.host, p.pid) == (position.host, position.pid))
    return next(alike, None)


def _crash(run: Run, position: RankPosition) -> Crash | None:
    process = _process_at(run, position)
    return process.first(Crash) if process else None


def _is_explained(run: Run, crash: Crash) -> bool:
    """Whether a rank died of what another rule reports, or of a gap in the simulation."""
    blame, events = Blame(run), run.process_of(crash).events
    causes = [*only(Failure, events), *(g for g in only(Gap, events) if g.kind == "function")]
    return any(blame.line(cause) == blame.line(crash) for cause in causes)


def _note(run: Run, position: RankPosition) -> tuple[Frame | None, str]:
    blame, process = Blame(run), _process_at(run, position)
    has_left = not position.action or position.action.startswith("destroy_process_group")
    if has_left and (crash := _crash(run, position)):
        return blame.line(crash), f"raised {crash.name}"
    if not position.stack:
        return None, position.action or "reached the end of its program"
    return blame.innermost(position.stack, process or run.processes[0]), position.action


def _ranks(numbers: list[int]) -> str:
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _finding(run: Run, mismatch: Mismatch, syncs_buffers: bool) -> Finding:
    ranks: dict[tuple[Frame | None, str], list[int]] = {}
    for position in mismatch.positions:
        ranks.setdefault(_note(run, position), []).append(position.rank)
    message, breaks, help = REASONS.get(mismatch.reason, REASONS["collective"])
    if {position.action[:4] for position in mismatch.positions} in ({"send"}, {"recv"}):
        help = TAKE_TURNS if mismatch.reason == "deadlock" else help
    notes = [(frame, f"{_ranks(numbers)}: {text}") for (frame, text), numbers in ranks.items()]
    return Blame(run).finding(
        COLLECTIVE_MISMATCH.name,
        mismatch,
        message="; ".join([message, *(text for frame, text in notes if not frame)]),
        breaks=breaks,
        help=f"{DDP_BUFFERS} {help}" if syncs_buffers else help,
        related=[Related(frame, text) for frame, text in notes if frame],
    )


def _oddness(run: Run, mismatch: Mismatch) -> tuple[int, int]:
    """Order the ranks that saw one mismatch, with the one that fewest agree with first."""
    counts = Counter(position.action for position in mismatch.positions)
    own = [p for p in mismatch.positions if _process_at(run, p) is run.process_of(mismatch)]
    return min(((counts[p.action], p.rank) for p in own), default=(0, 0))


def check(run: Run) -> Iterator[Finding]:
    alike: dict[object, list[Mismatch]] = {}
    for mismatch in run.events(Mismatch):
        crashes = [_crash(run, p) for p in mismatch.positions if mismatch.reason == "absent"]
        own = run.process_of(mismatch)
        if not any(c and run.process_of(c) is not own and _is_explained(run, c) for c in crashes):
            alike.setdefault(frozenset(_note(run, p) for p in mismatch.positions), []).append(
                mismatch
            )
    for mismatches in alike.values():
        first = min(mismatches, key=lambda mismatch: _oddness(run, mismatch))
        processes = (_process_at(run, p) for each in mismatches for p in each.positions)
        functions = {frame.function for each in mismatches for frame in each.stack}
        finding = _finding(run, first, "_sync_buffers" in functions)
        yield replace(finding, processes=frozenset(filter(None, processes)))


COLLECTIVE_MISMATCH = Rule(
    name="collective-mismatch",
    summary="The ranks disagree on a collective, or one of them never arrives.",
    why="""\
NCCL pairs the ranks' calls by their order alone. If one rank skips a call, or passes another shape,
dtype or root, the job hangs for ten minutes or goes on with corrupt data. With one process, as in
most tests, nothing can disagree.

On a simulated machine each rank tells the others what it has called and what it waits for. The
call raises as soon as the ranks differ, or as soon as none of them can go on.""",
    fine=(
        "A rank that is slow, however slow: no timer decides.",
        "Uneven lists in `all_gather` and `all_to_all`, and a flat buffer for a shaped tensor.",
        "A rank that was killed, or that died of something that another rule reports.",
    ),
    broken="""\
if pending:
    dist.all_reduce(torch.tensor([len(pending)], device="cuda"))""",
    repaired="""\
dist.all_reduce(torch.tensor([len(pending)], device="cuda"))""",
    check=check,
    needs_a_run=True,
)
