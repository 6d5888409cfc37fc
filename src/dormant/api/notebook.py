"""Implements `%load_ext dormant`, which warns in the cell that an early driver start harms."""

import os
import sys
import tempfile
from typing import Any

from ..calls import Call
from ..events.effects import INITIALISE, USE
from ..events.kinds import DeviceCall, Event, Failure, VariableWrite
from ..events.run import Process
from ..recording.errors import first_line
from ..rules.fork_after_init import FORK_AFTER_INIT, bad_fork_failure
from ..rules.late_visibility import LATE_VISIBILITY, late_writes
from ..rules.shared.visibility import Visibility
from ..vendors import cuda_driver, system, torch_build
from ..vendors.catalogue import NVIDIA, present
from ..vendors.queries import is_initialized
from ..vendors.vendor import Vendor
from .culprit import Culprit, find_culprit
from .guard import Guard
from .visibility import describe

BEFORE_LOADING = "before `%load_ext dormant`"


class _Notebook(Guard):
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.source = ""
        self.starter = BEFORE_LOADING if is_initialized() else None
        self.suspect: str | None = None  # a line that starts the driver wherever there is one
        self.told: dict[str, dict[str, str]] = {}
        # What a forked child prints may never reach the notebook, so it writes here.
        self.child_errors = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def before_cell(self, info: Any) -> None:
        self.source = info.raw_cell

    def _in_this_cell(self, culprit: Culprit) -> str:
        functions = [frame.function for frame in culprit.stack]
        below = culprit.stack[functions.index("run_code") :] if "run_code" in functions else ()
        cell, *magics = [f for f in below if f.is_main and f.is_body] or [culprit.frame]
        lines = self.source.splitlines()
        # IPython drops leading blank lines, and runs the body of a %%magic as code of its own.
        line = cell.line + next((i for i, text in enumerate(lines) if text.strip()), 0)
        line += magics[0].line if magics and self.source.lstrip().startswith("%%") else 0
        code = "".join(lines[line - 1 : line]).strip()
        elsewhere = "" if culprit.frame.is_main else f", through {culprit.frame}"
        return f"at line {line} (`{code}`){elsewhere}"

    def on_driver_start(self, call: Call) -> None:
        if self.starter is None and self.suspect is None and not is_initialized():
            self.suspect = self._in_this_cell(find_culprit())
            is_drivable = call.backend == "cuda" and torch_build.is_built_for(NVIDIA)
            if is_drivable and NVIDIA.inventory() and not NVIDIA.visible().devices:
                cuda_driver.note_start_without_devices()

    def on_error(self, call: Call, error: Exception) -> None:
        if os.getpid() != self.pid:
            self.child_errors.write(
                f"{call.backend} {first_line(error)}\n".encode(errors="replace")
            )

    def after_cell(self, result: Any) -> None:
        if self.starter is None and is_initialized():
            cell = f"in cell [{result.execution_count}]"
            self.starter = f"{cell} {self.suspect}" if self.suspect else f"{cell}, by native code"
        self.suspect = None
        if self.starter is None:
            return
        for vendor in present():
            environ = system.environment(vendor.variables)
            if environ != self.told.get(vendor.name) and vendor.has_started():
                self.told[vendor.name] = environ
                self._check_visibility(vendor, environ)
        self._check_forks()

    def _check_forks(self) -> None:
        self.child_errors.seek(0)
        lines = self.child_errors.read().decode(errors="replace").splitlines()
        self.child_errors.truncate(0)
        for backend, _, message in (line.partition(" ") for line in lines):
            start = DeviceCall(name="", backend=backend, effect=INITIALISE)
            failure = Failure(name="", backend=backend, message=message)
            child = Process(pid=0, forked_at=0, inherited=[start], events=[failure])
            if bad_fork_failure(child, backend):
                self._warn(
                    FORK_AFTER_INIT.name,
                    "a forked child could not use the device",
                    'Use the "spawn" start method or dormant.DevicePool(), or restart the kernel '
                    "and fork before that line.",
                )
                return

    def _check_visibility(self, vendor: Vendor, environ: dict[str, str]) -> None:
        """Warn if a use of the device in the next cell would be a late-visibility finding."""
        wanted, actual = vendor.would_see(), vendor.visible()
        if not wanted.certain or not vendor.variables:
            return
        kind, variable = vendor.kind, vendor.variables[0]
        # The start may have come before the extension, so the driver is asked what it took.
        at_start = environ | vendor.variables_for(actual.devices)
        events: list[Event] = [
            DeviceCall(name="", backend=kind, effect=INITIALISE, environ=at_start),
            VariableWrite(name=variable, value=environ.get(variable), environ=environ),
            DeviceCall(name="", backend=kind, effect=USE, environ=environ),
        ]
        visibility = Visibility(kind, vendor, vendor.inventory())
        if any(late_writes(Process(self.pid, events=events), visibility)):
            self._warn(
                LATE_VISIBILITY.name,
                f"{variable} now asks for {describe(wanted.devices)}, but this kernel "
                f"keeps {describe(actual.devices)}",
                "Restart the kernel, and set the variable before that line.",
            )

    def _warn(self, rule: str, harm: str, advice: str) -> None:
        text = (
            f"dormant: warning[{rule}]: {harm}.\nThe driver was started {self.starter}.\n{advice}"
        )
        print(text, file=sys.stderr)


_loaded: _Notebook | None = None


def load_ipython_extension(shell: Any) -> None:
    global _loaded
    _loaded = _Notebook()
    _loaded.install()
    shell.events.register("pre_run_cell", _loaded.before_cell)
    shell.events.register("post_run_cell", _loaded.after_cell)


def unload_ipython_extension(shell: Any) -> None:
    global _loaded
    if _loaded:
        shell.events.unregister("pre_run_cell", _loaded.before_cell)
        shell.events.unregister("post_run_cell", _loaded.after_cell)
        _loaded.uninstall()
        _loaded.child_errors.close()
        _loaded = None
