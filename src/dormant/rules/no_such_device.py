"""The rule no-such-device."""

from collections.abc import Iterator

from ..calls.errors import INVALID_DEVICE
from ..events.findings import Finding
from ..events.kinds import DeviceCall, Failure
from ..events.rule import Rule
from ..events.run import Process, Run, only
from .shared.blame import Blame
from .shared.fatal import fatal_failures
from .shared.naming import device_noun, error_text
from .shared.visibility import Visibility


def _asked_for(process: Process, failure: Failure, blame: Blame) -> DeviceCall | None:
    calls = [c for c in only(DeviceCall, process.events) if c.device is not None]
    return next((c for c in reversed(calls) if blame.line(c) == blame.line(failure)), None)


def check(run: Run) -> Iterator[Finding]:
    blame = Blame(run)
    for failure in fatal_failures(run, NO_SUCH_DEVICE.name, INVALID_DEVICE):
        process = run.process_of(failure)
        call, start = _asked_for(process, failure, blame), process.driver_start()
        backend = (call or start or failure).backend
        visibility, noun = Visibility(run, backend), device_noun(backend)
        environ = (start or failure).environ
        count = visibility.view(environ).count
        asked = f"{noun} {call.device}" if call else f"a {noun} past the last"
        if count:
            asked += f", but only {count} can be seen"
        if call and process.rank == call.device != 0:
            help = (
                f"{call.device} is the global rank, which counts across nodes. Use LOCAL_RANK, or "
                "dormant.accelerator_device()."
            )
        elif visibility.variable in environ:
            help = (
                f"With {visibility.variable}={environ[visibility.variable]!r}, the visible devices "
                "are numbered again from 0. Use that index, and not the physical one."
            )
        else:
            help = (
                "Choose the index from device_count(). To load a checkpoint from a larger machine, "
                "pass map_location."
            )
        yield blame.finding(
            NO_SUCH_DEVICE.name,
            failure,
            message=f"this line asks for {asked}",
            breaks=f"It fails with {error_text(failure)}.",
            help=help,
        )


NO_SUCH_DEVICE = Rule(
    name="no-such-device",
    summary="A device's index is past the last one that the process can see.",
    why="""\
Indices start at 0 on each node, and again behind `CUDA_VISIBLE_DEVICES`. The global rank works as
an index on one node, and fails on the second. `dormant run --nodes 2` shows that.""",
    fine=("An error that the program catches and recovers from, as when it probes for devices.",),
    broken="""\
torch.cuda.set_device(int(os.environ["RANK"]))""",
    repaired="""\
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))""",
    check=check,
    needs_a_run=True,
)
