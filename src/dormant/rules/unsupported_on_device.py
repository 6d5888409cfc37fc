"""The rule unsupported-on-device."""

from collections.abc import Iterator

from ..events.findings import Finding
from ..events.rule import Rule
from ..events.run import Run
from .shared.blame import Blame
from .shared.fatal import fatal_failures
from .shared.naming import error_text


def check(run: Run) -> Iterator[Finding]:
    for failure in fatal_failures(run, UNSUPPORTED_ON_DEVICE.name):
        yield Blame(run).finding(
            UNSUPPORTED_ON_DEVICE.name,
            failure,
            message=f"the device refuses this: {failure.message.partition('. ')[0].rstrip('.')}",
            breaks=f"It fails with {error_text(failure)}.",
            help=failure.advice or "Use a dtype or a kernel that the device has, or use the CPU.",
        )


UNSUPPORTED_ON_DEVICE = Rule(
    name="unsupported-on-device",
    summary="The CPU runs an operator or a collective that this device refuses.",
    why="""\
A device has kernels for fewer dtypes than the CPU, and not all of them are deterministic. CUDA
cannot multiply integer matrices, a T4 has no flash attention, NCCL has no bitwise reductions, and
Ascend has little float64.""",
    fine=(
        "An operator that is given a choice of kernels, one of which the device has.",
        "An error that the program catches and recovers from.",
    ),
    broken="""\
paths = links @ links  # int32""",
    repaired="""\
paths = (links.double() @ links.double()).int()""",
    check=check,
    needs_a_run=True,
    needs_tensors=True,
)
