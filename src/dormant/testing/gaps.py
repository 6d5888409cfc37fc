"""Skips a test that stops at something which the simulated machine lacks, and says what."""

import re
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from .items import record_warning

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


def _take_refusals() -> list[str]:
    """In a process that began on the machine, the simulation is in the package `_dormant`."""
    taken = []
    for package in ("dormant", "_dormant"):
        if module := sys.modules.get(f"{package}.simulation.gaps"):
            taken += sorted(module.refused)
            module.refused.clear()
    return taken


class SkipGaps:
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        report = (yield).get_result()
        path, line, _ = item.reportinfo()
        line = (line or 0) + 1
        if (refused := _take_refusals()) and report.passed and call.when == "call":
            text = (
                f"dormant's simulated machine cannot run {', '.join(refused)}, and the test passed "
                "all the same. An error that it expected or caught may have been dormant's."
            )
            record_warning(item.config, text, str(path), line, item.nodeid)
        if not report.failed or not call.excinfo or call.when == "teardown":
            return
        for error in _with_causes(call.excinfo.value):
            if refusal := REFUSAL.search(str(error)):
                report.outcome = "skipped"
                reason = refusal[0].rstrip(QUOTES)
                report.longrepr = str(path), line, f"Skipped: {reason}"
                return
