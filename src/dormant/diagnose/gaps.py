"""What a run did not see. A loss is a problem; what was never to be seen is a limit."""

from collections.abc import Iterator

from ..errors import describe_status
from ..rules.findings import Report
from .blame import Blame
from .recording import Outcome, Run
from .visibility import Visibility

LIMITS = {
    "eager": "torch.compile fell back to eager, first at {place}",
    "fallback": "the package {name} was told to keep torch's operators, and load no native kernels",
    "python-level": "{name}, so CUDA was simulated at the Python level. What compiled extensions "
    "do was not seen, and tensors meant for a GPU stayed on the CPU: they mix freely, ignore "
    "autocast and count as no GPU memory",
    # Only in recordings of earlier releases, which skipped kernels and went on.
    "kernel": "GPU kernels were skipped, first at {place}: values computed on the device are wrong",
    "function": "the simulated machine does not model {name}, which failed at {place}",
    "thread": "the thread {name}, which the import started, was still running after a second",
    "bypass": "{process} loaded the driver past dormant's hook: its start was seen, its contexts "
    "and errors were not",
}
PROBLEMS = {
    "launch": "the simulated machine cannot run {name}, launched at {place}",
    "budget": "{process} made so many device calls during imports that later ones were not traced",
    "child": "the command that {name}() started at {place} was not watched, because the program "
    "had cleared its environment",
    "wrapper": "{name} could not be watched",
}


def describe_outcome(subject: str, outcome: Outcome) -> str:
    if outcome.stopped == "timeout":
        return f"{subject} timed out after {outcome.detail}"
    if outcome.stopped:
        return f"{subject} was stopped at the first error, as --fail-fast asks"
    return f"{subject} {describe_status(outcome.status)} {outcome.detail}".rstrip()


def _losses(run: Run) -> Iterator[str]:
    yield from run.damage
    if run.outcome is None:
        yield f"the recording of {run.program} has no end: it still runs, or dormant was killed"
    if not run.processes:
        yield f"nothing was recorded: {run.program} loaded neither of dormant's recorders"
    for process in run.processes:
        calls = [event for event in process.events if event.kind == "call"]
        if process.is_python and "python" not in process.levels and calls:
            yield (
                f"{process} used the device, but only its driver calls were seen. The Python "
                "recorder needs Python 3.10 or later, without -I, -E or -S."
            )
        start = process.initialiser()
        if start and start.stack is None:
            yield f"{process} started the driver from an unknown line: another thread kept the GIL"


def _blind_spots(run: Run) -> Iterator[str]:
    yield from run.unseen_workers()
    if not run.has_native:
        yield (
            "dormant's native libraries are not installed, so it saw only torch's Python calls, "
            "and no child that was given an environment of its own"
        )
    for event in run.events("framework"):
        if not event.fields["cuda"] and (run.machine != "real" or not run.devices):
            yield (
                f"{event.name} {event.fields['version']} is built without CUDA, so code that runs "
                "only where there is a GPU was not reached"
            )
    if run.machine == "real" and not run.devices:
        yield "this machine has no accelerator, so code that needs one was not reached"
    visibility = Visibility(run, "cuda")
    if run.processes and any(run.devices.values()):
        environ = run.processes[0].environ
        if visibility.variable in environ and visibility.view(environ).count == 0:
            yield (
                f"{visibility.variable}={environ[visibility.variable]!r} hid every GPU from the "
                "start, so code that needs one may not have been reached"
            )


def find_gaps(blame: Blame) -> Report:
    run = blame.run
    report = Report(run.machine, problems=list(_losses(run)), limits=list(_blind_spots(run)))
    told = set()
    for gap in run.events("gap"):
        kind = gap.fields["kind"]
        if kind == "fallback" and run.target:
            continue  # it bears only on models that run
        if (kind, gap.name) not in told:  # once, however many ranks there are
            told.add((kind, gap.name))
            texts = report.limits if kind in LIMITS else report.problems
            template = LIMITS.get(kind) or PROBLEMS.get(kind, "{process} was not fully watched")
            texts.append(
                template.format(name=gap.name, place=str(blame.line(gap)), process=gap.process)
            )

    survivors = {p.pid: p for p in run.processes if run.outcome and p.pid in run.outcome.survivors}
    for process in survivors.values():
        texts = report.problems if process.is_python or process.events else report.limits
        texts.append(f"{process} outlived the command, and what it does next is not judged")
    return report
