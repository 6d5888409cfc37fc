"""The rule nvml-index."""

from collections.abc import Iterator

from ..events.findings import Finding
from ..events.frames import Frame
from ..events.kinds import ContextCreated, NvmlUse
from ..events.rule import Rule
from ..events.run import Process, Run, only
from .shared.blame import Blame
from .shared.visibility import Visibility

HELP = (
    "Find the GPU by its UUID, which both agree on: nvmlDeviceGetHandleByUUID("
    'f"GPU-{torch.cuda.get_device_properties(index).uuid}"). Or ask torch.cuda.mem_get_info(index).'
)


def _is_torchs_own(use: NvmlUse) -> bool:
    """Return True if torch looked the GPU up. It translates its indices."""
    callers = [frame for frame in use.stack if frame.package != "pynvml"]
    return bool(callers) and callers[-1].package == "torch"


def _wrong_lookups(run: Run, process: Process) -> Iterator[tuple[NvmlUse, int]]:
    """Yield each NVML lookup by torch's index, with the physical GPU that torch means by it."""
    uses = list(only(NvmlUse, process.events))
    start = process.driver_start("cuda")
    if not uses or start is None:
        return
    visible = Visibility(run, "cuda").view(start.environ).devices
    if not isinstance(visible, tuple):
        return
    contexts = (c.device for c in only(ContextCreated, process.history) if c.device < len(visible))
    own = {visible[index] for index in contexts} or set(visible)
    read = {use.device for use in uses if use.kind == "state"}
    by_line: dict[Frame, list[NvmlUse]] = {}
    for use in uses:
        if use.kind == "index" and not _is_torchs_own(use):
            by_line.setdefault(Blame(run).line(use), []).append(use)
    for lookups in by_line.values():
        if len({use.device for use in lookups}) < sum(map(len, run.devices.values())):
            for use in lookups:
                is_torchs_index = use.device < len(visible) and visible[use.device] in own
                if is_torchs_index and use.device in read - own:
                    yield use, visible[use.device]


def check(run: Run) -> Iterator[Finding]:
    for process in run.processes:
        for use, meant in _wrong_lookups(run, process):
            yield Blame(run).finding(
                NVML_INDEX.name,
                use,
                message=f"NVML is asked for GPU {use.device}, but this process's cuda:{use.device} "
                f"is GPU {meant}",
                breaks="NVML ignores CUDA_VISIBLE_DEVICES, so the program reads the memory or the "
                "load of a GPU that is not its own.",
                help=HELP,
                severity="warning",
            )


NVML_INDEX = Rule(
    name="nvml-index",
    summary="NVML is given torch's index of a GPU, and so reads another GPU.",
    why="""\
torch numbers the visible GPUs from 0. NVML numbers all of them, whatever `CUDA_VISIBLE_DEVICES`
says. The two agree on a machine that one job has to itself, and differ on a shared one. This is a
warning, and needs a simulated machine on which the variable is set.""",
    fine=(
        "A monitor that walks through every GPU.",
        "A GPU that is found by its UUID, or by an index that has been translated.",
        "Reading what does not change, such as a GPU's name.",
    ),
    broken="""\
handle = pynvml.nvmlDeviceGetHandleByIndex(torch.cuda.current_device())""",
    repaired="""\
handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties().uuid}")""",
    check=check,
    needs_a_run=True,
)
