"""The rule compile-failure."""

from collections.abc import Iterator

from ..events.findings import Finding
from ..events.rule import Rule
from ..events.run import Run
from .shared.blame import Blame
from .shared.fatal import fatal_failures

HELP = "The compiler's own error, above the report, says more. Change this line as it asks."


def check(run: Run) -> Iterator[Finding]:
    blame = Blame(run)
    for failure in fatal_failures(run, COMPILE_FAILURE.name):
        compiler = failure.name if failure.cause else "Triton"  # on hardware, known by its words
        error = failure.exception[0] if failure.exception else "an error"
        yield blame.finding(
            COMPILE_FAILURE.name,
            failure,
            message=f"{compiler} refuses this: {failure.message.partition('. ')[0].rstrip('.')}",
            breaks=f"On this GPU, {compiler} raises {error} at the first call that needs the code.",
            help=failure.advice or HELP,
            related=blame.callers(failure, "it is compiled for this call"),
        )


COMPILE_FAILURE = Rule(
    name="compile-failure",
    summary="Triton or `torch.compile` refuses the code, or its kernel does not fit this GPU.",
    why="""\
A compiler reads the code only at its first call, with that call's types and for that GPU. So a
misspelt name in a kernel survives every test on a CPU, and a kernel that works on an H100 can need
more shared memory than an L4 has, or a dtype that a T4 lacks.

dormant runs the real compiler for the simulated GPU, and its error is raised as on hardware.""",
    fine=(
        "An error that the program catches and recovers from.",
        "An autotuner's configuration that does not fit, while another does.",
        "A graph break that `torch.compile` is allowed to make.",
    ),
    broken="""\
offsets = tl.arange(0, WIDTH)  # WIDTH is 100""",
    repaired="""\
offsets = tl.arange(0, BLOCK)  # BLOCK is triton.next_power_of_2(WIDTH)
mask = offsets < WIDTH""",
    check=check,
    needs_a_run=True,
    needs_tensors=True,
)
