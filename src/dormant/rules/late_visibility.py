"""The rule late-visibility."""

from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

from ..calls import RUNTIMES
from ..events.effects import USE
from ..events.findings import Finding
from ..events.kinds import DeviceCall, VariableWrite
from ..events.rule import Rule
from ..events.run import Process, Run, only
from .fork_after_init import bad_fork_failure
from .shared.blame import Blame
from .shared.naming import call_name, describe_write, other_framework
from .shared.visibility import View, Visibility

BREAKS = "The driver reads the variable only once, so the process runs on the wrong devices."
SET_IT_FIRST = (
    "Set {} before the first use of the device. To change device later, use {}; to give the value "
    "to a child, pass env=."
)
ASK_LATER = (
    "Make this call after {} is set, or ask without starting the driver: {}.device_count() does."
)

# Libraries start these programs themselves, so one is no sign that a write was meant for a child.
HELPER_PROGRAMS = {"sh", "uname", "file", "ldconfig", "lscpu", "git", "which", "objdump", "getconf"}
HELPER_PROGRAMS |= {"cc", "gcc", "g++", "c++", "clang", "nvcc", "ptxas", "ninja", "ld"}
HELPER_PROGRAMS |= {"resource_tracker", "nvidia-smi"}

RAY_ASSIGNS_GPUS = "ray._private.utils"


class LateWrite(NamedTuple):
    start: DeviceCall
    write: VariableWrite
    use: DeviceCall  # the first after the write, which gets the old devices
    was_in_use: bool  # the program had chosen a device, or put data on one, before the write


def _asks_driver(call: DeviceCall, torch_has_started: bool, frozen: View) -> bool:
    if call.role == "counts":  # torch counts through the driver once it has started it itself
        return torch_has_started and call.count == frozen.count
    return call.role != "wakes" and (call.initialises or call.effect == USE)


def _backends_on(process: Process, backend: str) -> set[str]:
    """Return the backend, and each runtime such as JAX's that was seen to start its driver."""
    calls = only(DeviceCall, process.history)
    starts = (call for call in calls if call.backend == backend and call.initialises)
    callers = {frame.package for start in starts for frame in start.stack}
    return {backend, *(callers & RUNTIMES.keys())}


def _late_writes(process: Process, visibility: Visibility) -> Iterator[LateWrite]:
    """Yield each change of the visible devices that comes between the driver's start and a use."""
    start = process.driver_start(visibility.backend)
    if start is None:
        return
    backends = _backends_on(process, visibility.backend)
    variables = visibility.variables
    frozen = wanted = visibility.view(start.environ)
    write: VariableWrite | None = None
    has_started = torch_has_started = is_in_use = was_in_use = False
    for index, event in enumerate(process.until_import_end):
        if isinstance(event, DeviceCall) and event.backend in backends:
            is_own = index >= len(process.inherited)
            if write and is_own and _asks_driver(event, torch_has_started, frozen):
                yield LateWrite(start, write, event, was_in_use)
                write = None
            has_started |= event is start
            torch_has_started |= event.role == "starts"
            is_in_use |= event.is_deliberate_use
        elif has_started and isinstance(event, VariableWrite) and event.name in variables:
            view = visibility.view(event.environ)
            # Setting a variable says more than having unset it, even for the same devices.
            says_more = write is not None and write.name == event.name and write.value is None
            if view != wanted or says_more:
                write = None if view == frozen else event
                wanted, was_in_use = view, is_in_use


def check(run: Run) -> Iterator[Finding]:
    for process, backend in run.each_backend():
        if not bad_fork_failure(process, backend):  # which would be the deeper cause
            visibility = Visibility(run, backend)
            for late in _late_writes(process, visibility):
                yield _finding(Blame(run), visibility, late)


def _was_for_a_child(run: Run, visibility: Visibility, late: LateWrite) -> bool:
    """Return True if a program was started with the new value, between the write and the use."""
    wanted = visibility.view(late.write.environ)
    parents = [run.process_of(late.write)]
    while parents:
        children = parents.pop().children
        first = bisect(children, late.write.time, key=lambda child: child.started)
        last = bisect(children, late.use.time, key=lambda child: child.started)
        for child in children[first:last]:
            is_program = child.forked_at is None and child.program not in HELPER_PROGRAMS
            if is_program and visibility.view(child.environ) == wanted:
                return True
            if child.program == "sh" or child.forked_at:
                parents.append(child)
    return False


def _finding(blame: Blame, visibility: Visibility, late: LateWrite) -> Finding:
    start, write, use, was_in_use = late
    change = describe_write(write)
    devices = f"wanted {visibility.view(write.environ)}, got {visibility.view(start.environ)}"
    is_torch = other_framework(start) is None
    # The user cannot move Ray's write, so their own line stays the one to change.
    is_rays = any(frame.module == RAY_ASSIGNS_GPUS for frame in write.stack)
    culprit: DeviceCall | VariableWrite
    if was_in_use and not is_rays:
        culprit, other = write, blame.related(start, "the driver was started here")
        message = f"{change} comes after the program has begun to use the device: {devices}"
        selector = f"torch.{start.backend}.set_device()" if is_torch else "the framework's own call"
        help = SET_IT_FIRST.format(write.name, selector)
    else:
        culprit, other = start, blame.related(write, "the variable is changed here, too late")
        message = f"{call_name(start)} starts {visibility.driver} before {change}: {devices}"
        counter = f"torch.{start.backend}" if is_torch else "dormant"
        help = ASK_LATER.format(write.name, counter)
    if is_rays:
        help = (
            "Ray gave other GPUs to a worker in which the driver was already up. Leave the device "
            "alone until a task with num_gpus runs, and keep max_calls=1 on such tasks."
        )
    return blame.finding(
        LATE_VISIBILITY.name,
        culprit,
        message=message,
        breaks=BREAKS,
        help=help,
        related=(other, blame.related(use, "the driver is used here")),
        severity="warning" if _was_for_a_child(blame.run, visibility, late) else "error",
        victim=blame.run.process_of(use),
    )


LATE_VISIBILITY = Rule(
    name="late-visibility",
    summary="The visible devices were changed after the driver had started.",
    why="""\
The driver ignores the change, so the process goes on to use other devices than it asked for.
Workers that each pick a GPU this way all land on the same one.

The finding points at the line that started the driver. If the program had itself chosen a device,
or put data on one, that line is innocent, and the finding points at the late write. It is only a
warning when a child was first started with the new value, which may be all that was meant.
`dormant check` also warns when the value stays, and it finds neither a use nor a child.""",
    fine=(
        "Another spelling of the same devices.",
        "A value that is restored before the next use of the driver.",
        "A change after which the process leaves the driver alone.",
    ),
    broken="""\
torch.cuda.is_available()
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
torch.empty(1, device="cuda")  # on GPU 0""",
    repaired="""\
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
torch.cuda.is_available()
torch.empty(1, device="cuda")  # on GPU 1""",
    check=check,
)
