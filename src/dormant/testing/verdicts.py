"""Judges each phase of each test: a finding fails it, and a gap in the simulation skips it."""

import re
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from ..reports.text import describe
from .recording import Judgement, Recording

# The error is matched by its message, since it may come from C or from another process.
REFUSAL = re.compile(r"dormant's simulated machine (?:cannot run|does not model)[^\n]*")
QUOTES = "'\""


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and its `__cause__` chain.

    `__context__` is not followed: an error raised while another was handled is the test's own.
    """
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _loaded_gaps() -> Iterator[Any]:
    """Yield the module `simulation.gaps`, under each name by which it has been loaded.

    In a process that was started on the machine, the simulation is in the package `_dormant`.
    """
    modules = (sys.modules.get(f"{name}.simulation.gaps") for name in ("dormant", "_dormant"))
    return filter(None, modules)


def _gap(judgement: Judgement, error: BaseException | None) -> str:
    """Return why the simulation cannot judge a phase, or nothing."""
    matches = (REFUSAL.search(str(each)) for each in _with_causes(error))
    refusal = next((match[0].rstrip(QUOTES) for match in matches if match), "")
    return judgement.lacks_cuda or refusal or judgement.gap


def _overrule(report: Any, outcome: str, text: object) -> None:
    report.outcome, report.longrepr = outcome, text
    vars(report).pop("wasxfail", None)  # or pytest would not count the outcome


class Verdicts:
    """The plugin that fails or skips tests by what the recording shows.

    It adds the attribute `dormant` to each report, for `summary.Summary` to read.
    """

    def __init__(self, recording: Recording | None, strict: bool, must_fail: bool = False) -> None:
        """Set up the judging of tests.

        Pass `must_fail` where no summary follows to fail the session for a torch without CUDA.
        """
        self.recording, self.strict, self.must_fail = recording, strict, must_fail
        # The fixtures and files that have made "GPU" tensors with a torch that has no CUDA.
        self.without_cuda: dict[str, str] = {}
        self.of_fixtures = Judgement()  # which counts against the test that is being set up
        # The next report passes it to the summary, and does not fail for it.
        self.of_collection = Judgement()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        failed = (yield).excinfo is not None
        if self.recording and fixturedef.scope != "function" and not failed:
            self.of_fixtures.extend(judgement := self.recording.judge())
            if judgement.lacks_cuda:
                self.without_cuda[fixturedef.argname] = judgement.lacks_cuda

    def _judge(self, item: pytest.Item, when: str, error: BaseException | None) -> Judgement:
        judgement, self.of_fixtures = self.of_fixtures, Judgement()
        if self.recording:
            judgement.extend(self.recording.judge(error))
        for name in (str(item.path), *getattr(item, "fixturenames", ())) if when == "setup" else ():
            judgement.lacks_cuda = judgement.lacks_cuda or self.without_cuda.get(name, "")
        return judgement

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        report = (yield).get_result()
        error = call.excinfo.value if call.excinfo else None
        judgement = self._judge(item, call.when, error if report.failed else None)
        has_xfailed = report.skipped and hasattr(report, "wasxfail")
        is_left_out = report.skipped and not has_xfailed  # so its gaps bear on nothing
        gap = "" if is_left_out or judgement.errors else _gap(judgement, error)
        path, line = str(item.reportinfo()[0]), (item.reportinfo()[1] or 0) + 1
        if judgement.errors and not has_xfailed:
            failure = f"\n\n{report.longreprtext}" if report.failed else ""
            _overrule(report, "failed", describe(judgement.errors) + failure)
        elif gap and (self.strict or (self.must_fail and judgement.lacks_cuda)):
            _overrule(report, "failed", f"dormant cannot judge this test: {gap}")
        elif gap and call.when != "teardown":
            _overrule(report, "skipped", (path, line, f"Skipped: {gap}"))
        for gaps in _loaded_gaps():
            if gap and not self.recording:  # `dormant run` judges the session, and must know
                gaps.record_gap("skipped", gap)
            gaps.start_afresh()
        judgement.findings += self.of_collection.findings
        judgement.limits += self.of_collection.limits
        report.dormant, self.of_collection = judgement.noted(gap), Judgement()
