"""Turns a run into a report: what the rules find, how the command ended, and what was not seen."""

from collections.abc import Iterator

from ..calls.errors import OUT_OF_MEMORY
from ..calls.torch import RERAISER
from ..events.findings import Report
from ..events.kinds import Crash, Failure, Gap, Mismatch, Stall
from ..events.run import Outcome, Run, only
from .catalogue import RULES
from .gaps import describe_gap, describe_outcome, find_gaps
from .import_failures import explain_import
from .shared import memory, positions
from .shared.blame import Blame
from .shared.naming import error_text

LAUNCHERS = ("torch.multiprocessing", "torch.distributed.launcher", RERAISER)


def _last_failure(run: Run, report: Report) -> Iterator[str]:
    """Yield sentences on the last device call that failed, and on what started the driver."""
    blame = Blame(run)
    if failure := max(run.events(Failure), key=lambda event: event.time, default=None):
        where = str(blame.line(failure))
        if report.exit_status == 1:  # a finding says more
            return
        yield f"A device call had failed at {where}, with {error_text(failure)}."
        start = run.process_of(failure).driver_start(failure.backend)
        if start and failure.code != OUT_OF_MEMORY and str(blame.line(start)) != where:
            yield f"The driver was first started at {blame.line(start)}."


def _last_refusal(run: Run) -> Iterator[str]:
    """Yield a sentence on the last call that the simulation could not run."""
    refusals = (gap for gap in run.events(Gap) if gap.kind in ("function", "work", "launch"))
    if gap := max(refusals, key=lambda event: event.time, default=None):
        yield (
            f"The simulation may be the cause, and not the program: it cannot run {gap.name}, "
            f"at {Blame(run).line(gap)}. Switch that feature off for this run or, for an operator, "
            'give it a CPU kernel with torch.library.register_kernel(name, "cpu").'
        )


def _last_stall(run: Run) -> Iterator[str]:
    """Yield a sentence on where the ranks were, if one was waiting for others at the end."""
    lasts = (stalls[-1] for process in run.processes if (stalls := [*only(Stall, process.events)]))
    stall = max((each for each in lasts if each.positions), key=lambda s: s.time, default=None)
    if stall and not any(run.events(Mismatch)):
        notes = positions.notes(run, stall.positions)
        places = (f"{text} at {frame}" if frame else text for frame, text in notes)
        yield f"The ranks were waiting: {'; '.join(places)}."


def _newer_torch(run: Run) -> Iterator[str]:
    if any(gap.kind == "untested" for gap in run.events(Gap)):
        yield (
            "dormant may be the cause, and not the program: it was not tested with so new a torch. "
            "Try the newest that it supports."
        )


def _crash(run: Run) -> Crash | None:
    """Return the last crash, or the first if the last is a launcher re-raising a worker's."""
    crashes = sorted(run.events(Crash), key=lambda crash: crash.time)
    if crashes and crashes[-1].stack and crashes[-1].stack[-1].module.startswith(LAUNCHERS):
        return crashes[0]
    return crashes[-1] if crashes else None


def _describe_crash(run: Run) -> Iterator[str]:
    if crash := _crash(run):
        yield f"{crash.name} was raised at {Blame(run).line(crash)}."


def _own_fault(run: Run) -> Iterator[str]:
    if (crash := _crash(run)) and crash.is_ours:
        yield (
            f"dormant's simulation failed, and not the program: it raised {crash.name} for "
            f"{Blame(run).line(crash)}. The traceback above shows where."
        )


def _ending(run: Run, outcome: Outcome, report: Report) -> str:
    """Return how the command ended. If dormant is the cause, that comes first."""
    ending = describe_outcome(run.program, outcome)
    ours = [*_own_fault(run)] or [*_last_refusal(run)] if outcome.status else []
    causes = [] if ours else [*_describe_crash(run), *_last_failure(run, report)]
    rest = " ".join([*_last_stall(run), *causes, *_newer_torch(run)])
    return " ".join([*ours, f"{ending}. {rest}".removesuffix(". ")])


def apply_rules(run: Run) -> Report:
    report = Report(run.machine)
    for rule in RULES.values():
        if rule.check:
            report.findings += rule.check(run)
        if rule.limits:
            report.limits += rule.limits(run)
    return report


def diagnose(run: Run, is_submodule: bool = False) -> Report:
    """Return the report on a run: its findings, its problems and its limits.

    With `is_submodule`, an import that needs a missing package is a limit, and not a problem.
    """
    report, gaps = apply_rules(run), find_gaps(run)
    if run.target:
        explain_import(run, report, is_submodule)
    elif run.outcome and (run.outcome.status or run.outcome.stopped):
        report.problems.append(_ending(run, run.outcome, report))
    report.extend(gaps)
    if run.is_dry:
        report.is_dry, report.peaks = True, list(memory.peaks(run))
        report.stand_ins = memory.stand_ins(run)
    # A torch without CUDA, or too little memory, is the cause of whatever followed.
    first = {
        describe_gap(run, gap) for gap in run.events(Gap) if gap.kind in ("pretended", "memory")
    }
    report.problems.sort(key=lambda problem: problem not in first)
    return report
