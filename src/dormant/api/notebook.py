"""Implements `%load_ext dormant`, which warns in the cell that an early driver start harms."""

import os
import sys
import tempfile
from typing import Any

from ..calls import Call
from ..calls.errors import FORK_REFUSALS, INITIALIZATION_FAILED
from ..recording.errors import first_line
from ..rules.fork_after_init import FORK_AFTER_INIT
from ..rules.late_visibility import LATE_VISIBILITY
from ..vendors import cuda_driver, system, torch_build
from ..vendors.catalogue import NVIDIA, present
from ..vendors.queries import is_initialized
from ..vendors.vendor import Vendor
from .culprit import Culprit, find_culprit
from .guard import Guard
from .visibility import describe

BEFORE_LOADING = "before `%load_ext dormant`"
BAD_FORK_ERRORS = (*FORK_REFUSALS, INITIALIZATION_FAILED)


class _Notebook(Guard):
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.source = ""
        self.starter = BEFORE_LOADING if is_initialized() else None
        self.suspect: str | None = None  # a line that starts the driver wherever there is one
        self.told: dict[str, dict[str, str]] = {}
        # What a forked child prints may never reach the notebook, so it writes here.
        self.bad_forks = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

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
        is_bad_fork = any(words in first_line(error) for words in BAD_FORK_ERRORS)
        if is_bad_fork and os.getpid() != self.pid:
            self.bad_forks.write(b"!")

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
                self._check_visibility(vendor)
        self._check_forks()

    def _check_forks(self) -> None:
        if os.fstat(self.bad_forks.fileno()).st_size:
            self.bad_forks.truncate(0)
            self._warn(
                FORK_AFTER_INIT.name,
                "a forked child could not use the device",
                'Use the "spawn" start method or dormant.DevicePool(), or restart the kernel and '
                "fork before that line.",
            )

    def _check_visibility(self, vendor: Vendor) -> None:
        """Warn if the variables now ask for other devices than the driver took."""
        wanted = vendor.would_see()
        asked, kept = describe(wanted.devices), describe(vendor.visible().devices)
        if asked != kept and wanted.certain and vendor.variables:
            self._warn(
                LATE_VISIBILITY.name,
                f"{vendor.variables[0]} now asks for {asked}, but this kernel keeps {kept}",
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
        _loaded.bad_forks.close()
        _loaded = None
