"""Describes what a run did not observe.

Observations that were lost are *problems*, which leave the run without a verdict. What dormant can
never observe in this mode is a *limit*, which is only noted.
"""

from collections.abc import Iterator

from ..errors import describe_status
from ..events.findings import Report
from ..events.kinds import DeviceCall, FrameworkImport, Gap
from ..events.run import UNATTENDED, Outcome, Run
from ..vendors.catalogue import NVIDIA
from .catalogue import NEED_TENSORS
from .shared.blame import Blame
from .shared.memory import survived
from .shared.visibility import Visibility

LIMITS = {
    "eager": "torch.compile fell back to eager, first at {place}",
    "unfused": "the code that was compiled at {place} chooses by values, so it ran without "
    "Inductor's fusion, and its peak is the eager one",
    "unlaunched": "the compiled kernels of {name} were not launched, so their results are "
    "stand-ins and their races were not seen",
    "fallback": "the package {name} was told to keep torch's operators, and load no native kernels",
    "python-level": "{name}, so CUDA was simulated at the Python level. What compiled extensions "
    "do was not seen",
    "function": "the simulated machine does not model {name}, which failed at {place}",
    "sensor": "a GPU's load, power, temperature or clock was read at {place}, and a simulated GPU "
    "always reads as idle",
    "array": "a NumPy array was taken at {place} while a non_blocking copy was filling it, and "
    "nothing waited for the copy. Whether the array was read was not seen",
    "download": "the result of the non_blocking copy at {place} was handed on, as to C++. "
    "Whether it was read before the copy had ended was not seen",
    "thread": "the thread {name}, which the import started, was still running after a second",
    "marked": "the tests that are marked to run on a {name} of their own are left to pytest",
    "profile": "{name} saw only the CPU's work, first at {place}",
    "nested": "{process} ran a dormant of its own, and what that watched is left to its report",
    "untested": "the program's torch is newer than any that was tested: {name}",
    "substitute": "operators of {name} ran their CPU or default kernels, in place of CUDA's",
}
WITHOUT_CUDA = (
    "{name}, so tensors cannot be on a GPU, and what is computed with them is not judged. Install "
    "dormant with its native libraries and a CUDA build of torch, which `pip install torch` gives "
    "on Linux"
)
PROBLEMS = {
    "pretended": f"{WITHOUT_CUDA}. The first such tensor was made at {{place}}",
    "memory": "dormant's simulated machine cannot run {name}, at {place}",
    "work": "dormant's simulated machine cannot run {name}, at {place}, so what would have "
    "followed was not judged",
    "launch": "the simulated machine cannot run {name}, launched at {place}",
    "budget": "{process} made so many device calls during imports that later ones were not traced",
    "child": "the command that {name}() started at {place} was not watched, because the program "
    "had cleared its environment",
    "bypass": "{process} loaded the driver past dormant's hook: its start was seen, its contexts "
    "and errors were not. Load it as libcuda.so.1, and not before dormant has started",
    "killed": "{process} was waiting for a rank that was killed, so the rest is not judged",
    "torch": "{name}",
    "wrapper": "{name} could not be watched",
}
NEED_HOOK = frozenset(("late-visibility", "fork-after-init", "stray-context", "no-such-device"))
# The other problems bear on every rule.
BEARS_ON = {"pretended": NEED_TENSORS, "work": NEED_TENSORS, "bypass": NEED_HOOK}
MOST_PATHS = 4
CANNOT_JUDGE = ("launch", "memory", "torch")  # the kinds after which no result is to be trusted
PYTHON_LEVEL_NEEDS = "The Python recorder needs Python 3.10 or later, without -I, -E or -S."


def describe_outcome(subject: str, outcome: Outcome) -> str:
    if outcome.stopped == "timeout":
        return f"{subject} timed out after {outcome.detail}"
    if outcome.stopped:
        return f"{subject} was stopped at the first error, as --fail-fast asks"
    return f"{subject} {describe_status(outcome.status)} {outcome.detail}".rstrip()


def _losses(run: Run) -> Iterator[str]:
    """Yield a problem for each way in which observations were lost."""
    yield from run.damage
    if run.outcome is None:
        yield (
            f"the recording of {run.program} has no end: it still runs, or dormant was killed or "
            "could no longer write"
        )
    if not run.processes:
        yield f"nothing was recorded: {run.program} loaded neither of dormant's recorders"
    for process in run.processes:
        if process.lacks_python_recorder and process.first(DeviceCall):
            yield (
                f"{process} used the device, but only its driver calls were seen. "
                f"{PYTHON_LEVEL_NEEDS}"
            )
        if run.has_native and "native" not in process.recorders and process.forked_at is None:
            yield (
                f"{process} did not load dormant's native libraries, so no driver was simulated "
                "or watched in it. Are they on a noexec disk, or did something drop LD_PRELOAD?"
            )
        start = process.driver_start()
        if start and start.is_stack_lost:
            yield f"{process} started the driver from an unknown line: another thread kept the GIL"


def _isolated_python(run: Run) -> Report:
    """Report on a Python that ran without the Python recorder, and made no driver call."""
    report = Report(run.machine)
    is_all = not any("python" in process.recorders for process in run.processes)
    sees_every_driver = not any(run.devices[name] for name in run.devices.keys() - {NVIDIA.name})
    silent = (p for p in run.processes if p.lacks_python_recorder and not p.first(DeviceCall))
    # Tools often start such helpers, and the native recorder would have seen their driver calls.
    if (process := next(silent, None)) and (is_all or not sees_every_driver):
        texts = report.problems if is_all and not sees_every_driver else report.limits
        texts.append(
            f"{process} ran without the Python recorder, so only a call to NVIDIA's driver would "
            f"have been seen. {PYTHON_LEVEL_NEEDS}"
        )
    return report


def _survivors(run: Run) -> Report:
    """Report on the processes that were still running when the command ended."""
    report = Report(run.machine)
    latest = {process.pid: process for process in run.processes}
    for pid in run.outcome.survivors if run.outcome else ():
        process = latest.get(pid)
        matters = process and (process.is_python or process.events)
        (report.problems if matters else report.limits).append(
            f"{process or f'process {pid}'} outlived the command, and what it does next is not "
            "judged"
        )
    return report


def _limits(run: Run) -> Iterator[str]:
    """Yield a limit for each thing that this machine or mode could not show."""
    if run.outcome and run.outcome.detail == UNATTENDED:
        yield "`dormant record` does not see how a command ends, or whether it has"
    joined = any(call.backend == "ray" for call in run.events(DeviceCall))
    if joined and not any(process.program == "raylet" for process in run.processes):
        yield (
            "the program joined a Ray cluster that was already running, whose workers are "
            "recorded only if their py_executable is `dormant record DIR -- python`"
        )
    if not run.has_native:
        yield (
            "dormant's native libraries are not installed, so it saw only torch's Python calls, "
            "and no child that was given an environment of its own"
        )
    for event in run.events(FrameworkImport):
        if not event.has_cuda and (run.machine != "real" or run.devices.keys() <= {NVIDIA.name}):
            yield (
                f"{event.name} {event.version} is built without CUDA, so code that runs "
                "only where there is a GPU was not reached"
            )
    if run.machine == "real" and not run.devices:
        yield "this machine has no accelerator, so code that needs one was not reached"
    visibility = Visibility(run, "cuda")
    if run.processes and run.has_devices:
        environ = run.processes[0].environ
        lists = [name for name in visibility.variables if name in environ and "VISIBLE" in name]
        if lists and visibility.view(environ).count == 0:
            yield (
                f"{' with '.join(f'{name}={environ[name]!r}' for name in lists)} hid every GPU "
                "from the start, so code that needs one may not have been reached"
            )


def _some(paths: tuple[str, ...]) -> str:
    more = f" and {len(paths) - MOST_PATHS} more" if paths[MOST_PATHS:] else ""
    return ", ".join(paths[:MOST_PATHS]) + more


def _dry_run(run: Run) -> Iterator[str]:
    yield (
        "a dry run does not count the workspaces of cuDNN and cuSOLVER, or the kernels' own code. "
        "Where scores choose, as in MoE routing, it takes an even spread"
    )
    for failure in survived(run)[:1]:  # a loop that skips such batches must not seem to fit
        yield (
            f"{failure.usage.device} ran out of memory at {Blame(run).line(failure)}, and the "
            "program caught the error. The peak leaves out what did not fit"
        )
    if run.outcome and run.outcome.discarded:
        yield f"the dry run's checkpoints were discarded: {_some(run.outcome.discarded)}"
    if run.outcome and run.outcome.restored:
        yield f"what the dry run overwrote or deleted was put back: {_some(run.outcome.restored)}"


def describe_gap(run: Run, gap: Gap) -> str:
    template = LIMITS.get(gap.kind) or PROBLEMS.get(gap.kind, "{process} was not fully watched")
    return template.format(name=gap.name, place=Blame(run).line(gap), process=run.process_of(gap))


def _is_a_limit(run: Run, gap: Gap) -> bool:
    """Return True if the run has a verdict in spite of a gap."""
    if gap.kind != "work":
        return gap.kind in LIMITS
    # An import is judged by the driver's start alone, and a skipped test claims nothing.
    skips = (each.name for each in run.events(Gap) if each.kind == "skipped")
    return bool(run.target) or any(gap.name in reason for reason in skips)


def find_gaps(run: Run) -> Report:
    report = Report(run.machine, problems=list(_losses(run)), limits=list(_limits(run)))
    if run.is_dry:
        report.limits += _dry_run(run)
    reported = set()
    for gap in run.events(Gap):
        kind = gap.kind
        if kind in ("switch", "skipped") or (kind in ("fallback", "pretended") and run.target):
            continue  # the last two bear only on models that run
        if (kind, gap.name) not in reported:  # once, however many ranks there are
            reported.add((kind, gap.name))
            texts = report.limits if _is_a_limit(run, gap) else report.problems
            texts.append(describe_gap(run, gap))
            if kind in BEARS_ON:
                report.bears_on[texts[-1]] = BEARS_ON[kind]
    switches = dict.fromkeys(gap.name for gap in run.events(Gap) if gap.kind == "switch")
    if switches and not run.target:
        report.limits.append(f"for the simulated machine, dormant set {'; '.join(switches)}")
    report.extend(_isolated_python(run))
    report.extend(_survivors(run))
    return report
