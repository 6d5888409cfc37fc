"""Imports modules in another interpreter, under the recorder."""

import marshal
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .. import native
from ..errors import DormantError
from ..events.run import Run
from ..launch.supervise import start, stop
from ..launch.watch import Watch
from ..recording.reader import read_run
from ..simulation.machines import Machine
from .plan import Plan

MARSHAL_VERSION = 4  # every Python from 3.4 on reads it
# A line of faulthandler's dump, which lists the innermost frame first.
DUMPED_FRAME = re.compile(r'^  File "(?!<)(.+)", line (\d+) in ', re.MULTILINE)


def _last_output(output: str) -> str:
    """Return where a crashed process was, or else the last line that it printed."""
    dump = output.rpartition("(most recent call first)")[2]
    if dump != output and (frame := DUMPED_FRAME.search(dump)):
        return f"at {frame[1]}:{frame[2]}"
    lines = output.strip().splitlines()
    return f"after printing: {lines[-1][:300]}" if lines else ""


@dataclass
class Interpreter:
    """The Python to import in. Its recordings go below `folder`."""

    python: str
    folder: Path
    timeout: float
    defer: bool
    path: Sequence[str] | None  # in place of the interpreter's own sys.path
    progress: Callable[[int, int], object]  # called with the imports begun, and their total
    cancelled: threading.Event = field(default_factory=threading.Event)
    _batches: dict[Path, tuple[int, int]] = field(default_factory=dict)

    def check_version(self) -> None:
        output = self._ask("-c", "import sys; print('\\nsupported', sys.version_info >= (3, 10))")
        if "supported True" not in output.splitlines():
            raise DormantError(f"{self.python} is not Python 3.10 or later")

    def submodules(self, package: str) -> dict[str, str]:
        """Map the package, and each module below it, to its source file."""
        # As -c, so that the working folder is on the path, and not the script's.
        source = (native.PACKAGE / "imports" / "submodules.py").read_text(encoding="utf-8")
        listing = self._ask("-c", self._with_path(source), package)
        return dict(re.findall(r"^submodule (\S+) (.*)$", listing, re.MULTILINE))

    def _with_path(self, code: str) -> str:
        path = [str(entry) for entry in self.path or ()]
        return f"import sys; sys.path[:] = {path!a}; {code}" if path else code

    def _ask(self, *arguments: str) -> str:
        try:
            answer = subprocess.run(
                [self.python, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise DormantError(f"cannot run {self.python}: {error.strerror}") from error
        if answer.returncode:
            said = _last_output(answer.stderr.decode(errors="replace"))
            message = f"{self.python} exited with status {answer.returncode} {said}"
            raise DormantError(message.strip())
        return answer.stdout.decode(errors="replace")

    def import_one(self, module: str, machine: Machine, only_outcome: bool) -> Run:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        code = f"from _dormant.imports.worker import main; main({only_outcome})"
        return self._record(folder, code, module, machine, lambda: None)

    def import_many(
        self, modules: list[str], plan: Plan, machine: Machine, only_outcome: bool
    ) -> Run:
        """Import the modules in one recording, which ends early if an import hangs."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (folder / "plan").write_bytes(marshal.dumps((modules, plan), MARSHAL_VERSION))
        begun = folder / "plan.progress"  # gets a byte for each module
        begun.touch()

        def latest_step() -> float:
            self._batches[folder] = begun.stat().st_size, len(modules)
            self.progress(*map(sum, zip(*self._batches.copy().values(), strict=True)))
            return begun.stat().st_mtime

        code = f"from _dormant.imports.sharing import main; main({only_outcome})"
        return self._record(folder, code, str(folder / "plan"), machine, latest_step)

    def _record(
        self, folder: Path, code: str, target: str, machine: Machine, step: Callable[[], object]
    ) -> Run:
        command = [self.python, "-c", self._with_path(code), target]
        watch = Watch(folder, machine, command, target, self.defer)
        with tempfile.TemporaryFile(dir=self.folder) as log:
            process = start(
                watch,
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # an import must not prompt on the user's terminal
            )
            ended = self._wait(process, step)
            if not ended and hasattr(signal, "SIGUSR2"):
                process.send_signal(signal.SIGUSR2)  # makes it say where it is
                time.sleep(0.2)
            stop(watch, process, grace=0.5)
            log.seek(0)
            detail = _last_output(log.read().decode(errors="replace"))
        if ended:
            watch.finish(process.returncode, detail=detail)
        else:
            watch.finish(process.returncode, "timeout", f"{self.timeout:g} s {detail}".strip())
        return read_run(watch.path)

    def _wait(self, process: "subprocess.Popen[bytes]", step: Callable[[], object]) -> bool:
        """Wait for the process, and return False on a timeout or a cancellation.

        The time limit starts again whenever the value of `step()` changes.
        """
        latest, deadline = step(), time.monotonic() + self.timeout
        pause = 0.005
        while process.poll() is None:
            pause = min(1.05 * pause, 0.1)  # short for a quick import, and cheap for a long batch
            if latest != (latest := step()):
                deadline = time.monotonic() + self.timeout
            if time.monotonic() > deadline or self.cancelled.wait(pause):
                return False
        return True
