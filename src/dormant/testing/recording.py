"""The recording of a test session, which is judged a piece at a time."""

import re
import sys
from dataclasses import dataclass, field, replace
from typing import Any

from .. import source_files
from ..events.findings import Finding, Report
from ..events.kinds import Crash, Gap
from ..events.run import Run
from ..recording.tail import Tail
from ..reports import words
from ..reports.concise import one_line
from ..reports.paths import shorten
from ..reports.selection import Policy
from ..rules.diagnose import apply_rules
from ..rules.gaps import CANNOT_JUDGE, WITHOUT_CUDA, describe_gap, find_gaps
from ..rules.import_init import IMPORT_INIT


@dataclass
class Judgement:
    """What the recording shows for one phase of a test, or for the collection."""

    findings: list[Finding] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    gap: str = ""  # why the simulation cannot judge it
    lacks_cuda: str = ""  # the same, if the cause is the installed torch
    paths: set[str] = field(default_factory=set)  # the files on the stacks that led to `lacks_cuda`

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def extend(self, other: "Judgement") -> None:
        self.findings += other.findings
        self.limits += other.limits
        self.paths |= other.paths
        self.gap = self.gap or other.gap
        self.lacks_cuda = self.lacks_cuda or other.lacks_cuda

    def noted(self, gap: str = "") -> dict[str, Any]:
        """Return what the summary needs, in a form that xdist can send."""
        findings = {str(finding.place): one_line(finding) for finding in self.findings}
        lacks_cuda = bool(gap and self.lacks_cuda)
        return {"findings": findings, "limits": self.limits, "gap": gap, "lacks_cuda": lacks_cuda}


def _from_the_test(finding: Finding) -> Finding:
    """Return a finding without the frames that led pytest to the test."""
    runners = [i for i, frame in enumerate(finding.stack) if frame.package in ("_pytest", "pluggy")]
    return replace(finding, stack=finding.stack[runners[-1] + 1 :]) if runners else finding


def _is_the_usual_test(finding: Finding) -> bool:
    """Return True if a test's code only asks if there is a GPU, as `skipif` does.

    A spawned child asks again, as it imports the test's module. A test that suffers from it gets a
    finding of its own, at the same line.
    """
    if finding.rule != IMPORT_INIT.name or "is_available()" not in finding.message:
        return False
    # Lines above it, since a decorator's condition is often on one of its own.
    lines = source_files.file_of(finding.frame).lines[
        max(finding.frame.line - 3, 0) : finding.frame.line
    ]
    is_a_tests = re.search(
        r"^(conf)?tests?\b|^test_|_test$", finding.frame.module.rpartition(".")[2]
    )
    return bool(
        is_a_tests or finding.frame.package in ("test", "tests") or "skip" in " ".join(lines)
    )


class Recording:
    def __init__(self, prefix: str, policy: Policy) -> None:
        self.tail, self.policy = Tail(prefix), policy
        self._problems: set[str] = set()

    def judge(self, error: BaseException | None = None) -> Judgement:
        """Judge the events since the last call. `error` is what the test ended with."""
        if error and (recorder := sys.modules.get("_dormant.recording.recorder")):
            sys.modules["_dormant.recording.errors"].record_crash(recorder.current.journal, error)
        if not (runs := self.tail.look(status=1 if error else 0)):
            return Judgement()
        before, now = runs
        report = apply_rules(now)
        if report.findings:
            known = {finding.place for finding in apply_rules(before).findings}
            report.findings = [f for f in report.findings if f.place not in known]
        report.findings = [f for f in report.findings if not _is_the_usual_test(f)]
        report.extend(find_gaps(now))
        return self._judgement(now, self.policy.apply(report), error)

    def _judgement(self, run: Run, report: Report, error: BaseException | None) -> Judgement:
        judgement = Judgement(list(map(_from_the_test, report.findings)))
        has_died_of_it = any(crash.name == "NotSimulatedError" for crash in run.events(Crash))
        problems = set(report.problems)
        for gap in run.events(Gap):
            text = describe_gap(run, gap)
            if gap.kind == "pretended" and text in problems:
                judgement.lacks_cuda = WITHOUT_CUDA.format(name=gap.name)
                judgement.paths.update(frame.path for frame in gap.stack)
            elif gap.kind in CANNOT_JUDGE:
                judgement.gap = shorten(text)
            elif gap.kind == "work":
                # A test that goes on, and then fails for a reason of its own, must stay red.
                if has_died_of_it if error else text in problems:
                    judgement.gap = shorten(text)
            else:
                continue
            report = replace(report, problems=[p for p in report.problems if p != text])
        # Such as a child that was not watched. One that lasts bears on the test that caused it.
        new = [problem for problem in words.problems(report) if problem not in self._problems]
        self._problems.update(new)
        judgement.gap = judgement.gap or next(iter(new), "")
        judgement.limits = words.problems(report) + words.limits(report)
        return judgement
