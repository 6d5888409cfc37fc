"""The rule device-error."""

from collections.abc import Iterator

from ..calls.errors import FORK_REFUSALS, KNOWN_ERRORS
from ..events.findings import Finding
from ..events.kinds import Crash, Failure, Gap, Mismatch
from ..events.rule import Rule
from ..events.run import Process, Run, only
from .fork_after_init import bad_fork_failure
from .shared.blame import Blame

KNOWN_ELSEWHERE = (*KNOWN_ERRORS, *FORK_REFUSALS)
HELP = (
    "torch's message says what it needs. Change this line or what it is given, and keep a test for "
    "it that runs on the device."
)
# These only choose the help. Whether there is a finding depends on where the error was raised.
CURES = {
    "should be a 1D CPU": "Pass lengths.cpu(): torch reads them on the host.",
    "unscale FP16": "Keep the weights in float32, and let autocast run the forward pass in half "
    "precision. Or train in bfloat16, which needs no GradScaler.",
    "unsafe to autocast": "Give logits to binary_cross_entropy_with_logits, or compute the loss "
    "outside autocast.",
    "for generator": "Make the generator where its numbers go: torch.Generator(device=x.device).",
    "cannot pin": "Keep the data on the CPU until it is pinned, or drop pin_memory=True.",
    "captur": "Move whatever waits for the device, or copies from ordinary memory, out of the "
    "graph's capture.",
}


def _has_another_cause(process: Process, crash: Crash) -> bool:
    """Return True if another rule explains the error, or the simulation has caused it."""
    if any(words in crash.message for words in KNOWN_ELSEWHERE):
        return True
    if any(f.cause and f.message == crash.message for f in only(Failure, process.events)):
        return True
    gaps = (gap for gap in only(Gap, process.events) if gap.kind in ("pretended", "launch"))
    is_refusal = "dormant's simulated machine" in crash.message or any(gaps)
    return is_refusal or any(bad_fork_failure(process, name) for name in process.backends)


def check(run: Run) -> Iterator[Finding]:
    if run.target or not run.has_devices or any(run.events(Mismatch)):
        return
    for crash in run.events(Crash):
        process = run.process_of(crash)
        if crash.message and process.driver_start() and not _has_another_cause(process, crash):
            sentence = crash.message.partition(". ")[0].rstrip(".")
            yield Blame(run).finding(
                DEVICE_ERROR.name,
                crash,
                message=f"on the device, torch raises {crash.name}: {sentence}",
                breaks=f'The program dies here, with "{crash.message}"',
                help=next((cure for words, cure in CURES.items() if words in crash.message), HELP),
            )


DEVICE_ERROR = Rule(
    name="device-error",
    summary="The program dies of an error that torch raises about a device.",
    why="""\
Much of torch's code runs only with a GPU, so a CPU's tests never reach its checks. `GradScaler`
refuses half-precision weights, `pack_padded_sequence` wants its lengths on the CPU, and autocast
refuses `binary_cross_entropy`.

An error counts if torch raised it, and either its code for devices did or the message speaks of
one. Errors that have a rule of their own are left to that.""",
    fine=(
        "An error that the program catches.",
        "An error that the program's own code raises.",
        "An operator's error that the CPU gives too, such as for shapes that do not match.",
    ),
    broken="""\
packed = pack_padded_sequence(vectors, lengths)  # both on the GPU""",
    repaired="""\
packed = pack_padded_sequence(vectors, lengths.cpu())""",
    check=check,
    needs_a_run=True,
    needs_tensors=True,
)
