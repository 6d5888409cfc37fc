"""Skips a test that stops at something which the simulated machine lacks, and says what."""

import re
from collections.abc import Generator, Iterator
from typing import Any

import pytest

# By its words, since the error may come from C or from another process.
REFUSAL = re.compile(r"dormant's simulated machine (?:cannot run|does not model)[^\n]*")
QUOTES = "'\""


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error that only happened while another was handled is the test's own."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


class SkipGaps:
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not report.failed or not call.excinfo or call.when == "teardown":
            return
        for error in _with_causes(call.excinfo.value):
            if refusal := REFUSAL.search(str(error)):
                path, line, _ = item.reportinfo()
                report.outcome = "skipped"
                reason = refusal[0].rstrip(QUOTES)
                report.longrepr = str(path), (line or 0) + 1, f"Skipped: {reason}"
                return
