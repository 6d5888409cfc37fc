"""A test session on a chosen machine, with its collection watched."""

import pytest

from ..analysis.blame import Blame
from ..errors import DormantError
from ..guards.call_log import CallLog
from ..guards.culprit import Culprit
from ..hardware.queries import is_initialized
from ..launch.choice import batch_job_variable
from ..model.frames import Frame
from ..rules.import_init import IMPORT_INIT, culprits
from ..simulation.activate import simulate
from ..simulation.machines import REAL, parse_machine
from ..source import is_ignored
from .items import Check, record_warning

HARM = (
    "Tests can then neither choose their devices nor fork. Ask dormant.devices() instead, or move "
    "the question into the test or a fixture."
)


class Session:
    def __init__(self, config: pytest.Config, strict: bool) -> None:
        self.strict = strict
        self.starts: dict[Frame, str] = {}
        # As for the command: in a batch job, only the command line simulates.
        configured = None if batch_job_variable() else config.getini("dormant_machine")
        try:
            name = config.known_args_namespace.dormant_machine or configured
            self.machine = parse_machine(name) if name else REAL
            if not self.machine.is_real:
                simulate(self.machine.name)
        except DormantError as error:
            raise pytest.UsageError(f"dormant: {error}") from None
        self.is_explained = is_initialized()
        self.log = CallLog()
        if not self.is_explained:  # or collection is not to blame
            self.log.engage()
        config.add_cleanup(self.log.release)

    def pytest_report_header(self) -> str:
        return f"dormant: machine {self.machine.name}"

    def _look_for_a_native_start(self, path: str) -> None:
        if not self.is_explained and is_initialized():
            self.is_explained = True
            if not self.log.calls:
                self.starts[Frame(path, 0)] = (
                    f"native code started the driver while {path} was collected. "
                    f"`dormant run -- pytest` names the line. {HARM}"
                )

    def pytest_sessionstart(self) -> None:
        self._look_for_a_native_start("conftest.py")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._look_for_a_native_start(report.fspath)

    @pytest.hookimpl(trylast=True)  # -k and -m choose among tests, and the collection was whole
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        self.log.release()
        run = self.log.run()
        for process, backend in run.each_backend():
            for call, frame, _ in culprits(Blame(run), process, backend, only_imports=True):
                if not any(is_ignored(step, IMPORT_INIT.name) for step in call.stack):
                    way = Culprit(frame, call.stack).from_first_import().explain()
                    message = f"{frame} starts the driver during collection:\n{way}\n{HARM}"
                    self.starts.setdefault(frame, message)
        if self.strict:
            items.append(Check.of(session, "collection", self._assert_no_start))
            return
        for frame, message in self.starts.items():
            record_warning(session.config, message, frame.path, frame.line)

    def _assert_no_start(self) -> None:
        if self.starts:
            raise AssertionError("\n\n".join(self.starts.values()))
