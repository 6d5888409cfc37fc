"""A test session on a chosen machine, which is recorded from before conftest.py is imported."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from ..errors import DormantError
from ..launch.choice import batch_job_variable
from ..launch.in_process import watch_this_process
from ..reports.selection import Policy
from ..reports.text import describe
from ..rules.import_init import IMPORT_INIT
from ..settings import find_settings
from ..simulation.machines import REAL, Machine, parse_machine
from .items import Check, record_warning
from .recording import Recording
from .summary import Summary
from .verdicts import Verdicts


def _chosen_machine(config: pytest.Config) -> Machine:
    # As for the command: in a batch job, only the command line simulates.
    configured = None if batch_job_variable() else config.getini("dormant_machine")
    name = config.known_args_namespace.dormant_machine or configured
    return parse_machine(name) if name else _current_machine()


def _current_machine() -> Machine:
    return parse_machine(os.environ.get("DORMANT_MACHINE", REAL.name))


def _record(config: pytest.Config, machine: Machine) -> Recording:
    root, settings = find_settings(config.rootpath)
    policy = Policy.of(settings, root=root)
    folder = tempfile.mkdtemp(prefix="dormant-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    return Recording(watch_this_process(machine, Path(folder)), policy)


def start(config: pytest.Config, strict: bool, is_one_test: bool) -> None:
    """Register the plugins that record and judge a session.

    `is_one_test` is True in the fresh process of a marked test.
    """
    try:
        machine = _current_machine() if is_one_test else _chosen_machine(config)
        recording = _record(config, machine)
    except DormantError as error:
        raise pytest.UsageError(f"dormant: {error}") from None
    verdicts = Verdicts(recording, strict, must_fail=is_one_test)
    config.pluginmanager.register(verdicts, "dormant-verdicts")
    if not is_one_test:
        config.pluginmanager.register(Collection(recording, verdicts))
        config.pluginmanager.register(Summary(machine, recording, verdicts))


class Collection:
    """Judges what the imports of conftest.py and the test files have done."""

    def __init__(self, recording: Recording, verdicts: Verdicts) -> None:
        self.recording, self.verdicts = recording, verdicts

    # Last, so that -k and -m cannot deselect the test that is added here.
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> None:
        judgement = self.recording.judge()
        self.verdicts.without_cuda |= dict.fromkeys(judgement.paths, judgement.lacks_cuda)
        starts = [finding for finding in judgement.findings if finding.rule == IMPORT_INIT.name]
        errors = judgement.findings if self.verdicts.strict else judgement.errors

        def assert_no_error() -> None:
            if errors:
                raise AssertionError(describe(errors))

        if errors or (
            self.verdicts.strict and items
        ):  # with no test, pytest has a status of its own
            items.append(Check.of(session, "collection", assert_no_error))
        for finding in starts:
            if finding not in errors:
                text = (
                    f"{finding.frame} starts the driver during collection.\n{describe([finding])}"
                )
                record_warning(session.config, text, finding.frame.path, finding.frame.line)
        self.verdicts.of_collection = judgement
