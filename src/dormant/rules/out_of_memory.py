"""The rule out-of-memory."""

from collections.abc import Iterator

from ..events.findings import Finding, Related
from ..events.kinds import Failure, MemoryUsage, OutOfMemory
from ..events.memory import GIB, amount, breakdown, main_lines, main_parts, margin
from ..events.rule import Rule
from ..events.run import Run
from .shared.blame import Blame
from .shared.fatal import fatal_failures
from .shared.memory import SIZE, peaks, stand_ins

LEFT_OUT = GIB  # an allowance for what a dry run does not count
MOST_NOTES = 5
DIES = "The program dies here, with torch.OutOfMemoryError."
# What to do, by what holds the most.
CURES = {
    "activations": "Use a smaller batch with gradient accumulation, a shorter sequence, or "
    "activation checkpointing. If nothing is trained here, run it under torch.no_grad().",
    "weights": "Load the model in bfloat16 or quantized, or shard it over more GPUs with FSDP.",
    "gradients": "Call zero_grad() before the forward pass, train fewer weights as LoRA does, or "
    "shard with FSDP.",
    "optimizer state": "Pass fused=True to spare the optimizer's temporary copies, use an 8-bit "
    "optimizer or LoRA, or shard with FSDP.",
    "fragmentation": "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that the gaps in "
    "torch's cache can be used.",
    "other processes": "Give each process its own GPU, with torch.cuda.set_device(local_rank).",
    "other": "Hold less at once: make this tensor in parts, and free those that are done with.",
}


def _notes(usage: MemoryUsage) -> list[Related]:
    return [
        Related(each.stack[-1], f"holds {amount(each.size)} ({each.kind})")
        for each in main_lines(usage)[:MOST_NOTES]
    ]


def _cure(usage: MemoryUsage, wanted: int = 0) -> str:
    parts = breakdown(usage)
    if wanted > usage.capacity:
        return CURES["other"]
    if wanted and parts.get("fragmentation", 0) >= max(wanted, usage.capacity // 20):
        return CURES["fragmentation"]
    return CURES[max(parts.keys() & CURES.keys(), key=parts.__getitem__, default="other")]


def _exhausted(run: Run, failure: Failure) -> Finding:
    if not isinstance(failure, OutOfMemory):  # on hardware only torch's message is known
        return Blame(run).finding(
            OUT_OF_MEMORY.name,
            failure,
            message=". ".join(failure.message.split(". ")[:2]).rstrip("."),
            breaks=DIES,
            help=f"{CURES['other']} `dormant run --dry-run` shows what holds the memory.",
        )
    usage, rank = failure.usage, run.process_of(failure).rank
    who = "the program" if rank is None else f"rank {rank}"
    limit = amount(usage.capacity)
    if 0 < failure.allowed < usage.capacity:
        limit = f"the {amount(failure.allowed)} that it is allowed"
    held = ", ".join(f"{kind} {amount(size)}" for kind, size in main_parts(usage).items())
    return Blame(run).finding(
        OUT_OF_MEMORY.name,
        failure,
        message=f"{who} wants {amount(failure.wanted)} more on {usage.device}, with "
        f"{amount(usage.allocated)} allocated of {limit}. In use: {held}",
        breaks=DIES,
        help=_cure(usage, failure.wanted),
        related=[*_notes(usage), *(each for each in stand_ins(run) if each.message == SIZE)],
    )


def _narrow_fits(run: Run) -> Iterator[Finding]:
    for peak in peaks(run):
        has_failed = run.process_of(peak.event).first(OutOfMemory)
        if margin(peak.usage) < LEFT_OUT and not has_failed:
            yield Blame(run).finding(
                OUT_OF_MEMORY.name,
                peak.event,
                message=f"the peak on {peak.owner} leaves only {amount(margin(peak.usage))} of "
                f"{amount(peak.usage.capacity)}",
                breaks="It may run out on hardware. A dry run leaves out the workspaces of cuDNN "
                f"and cuSOLVER and the kernels' own code, for which it allows {amount(LEFT_OUT)}.",
                help=_cure(peak.usage),
                related=_notes(peak.usage),
                severity="warning",
            )


def check(run: Run) -> Iterator[Finding]:
    for failure in fatal_failures(run, OUT_OF_MEMORY.name):
        yield _exhausted(run, failure)
    yield from _narrow_fits(run)


OUT_OF_MEMORY = Rule(
    name="out-of-memory",
    summary="The program needs more of a GPU's memory than there is.",
    why="""\
A CPU's tests use small models, and a host has no hard limit. On a simulated GPU torch's own
allocator runs, so memory ends where it would on hardware. The finding says what holds it, by kind
and by line.

To try the real job at its full size, use `dormant run --dry-run`. That also warns when the job fits
with less than 1 GiB to spare.""",
    fine=(
        "An error that the program recovers from, as a search for the batch size does.",
        "Memory that torch has cached, and gives back when it is needed.",
    ),
    broken="""\
model.eval()
output = model(images)""",
    repaired="""\
model.eval()
with torch.no_grad():
    output = model(images)""",
    check=check,
    needs_a_run=True,
    needs_tensors=True,
)
