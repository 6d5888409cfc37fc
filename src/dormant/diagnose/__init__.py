"""Turns a recording into findings. There is a module for each rule."""

from ..rules.findings import Report
from .blame import Blame
from .failures import last_failure
from .fork_after_init import fork_after_init
from .gaps import describe_outcome, find_gaps
from .hardcoded import hardcoded
from .import_init import import_init
from .late_visibility import late_visibility
from .probe import judge_import
from .recording import Run
from .stale_count import stale_count, unseen_caches
from .stray_context import stray_contexts

PROCESS_RULES = (import_init, late_visibility, stale_count, fork_after_init)


def diagnose(run: Run, optional: bool = False) -> Report:
    blame = Blame(run)
    report = Report(run.machine)
    for process in run.processes:
        for backend in process.backends:
            for rule in PROCESS_RULES:
                report.findings += rule(blame, process, backend)
            report.limits += unseen_caches(blame, process, backend)
    report.findings += stray_contexts(blame)
    report.findings += hardcoded(blame)

    if run.target:
        report.extend(judge_import(blame, optional))
    elif run.outcome and (run.outcome.status or run.outcome.stopped):
        ending = describe_outcome(run.program, run.outcome)
        report.problems.append(f"{ending}. {last_failure(blame)}".removesuffix(". "))
    report.extend(find_gaps(blame))
    return report
