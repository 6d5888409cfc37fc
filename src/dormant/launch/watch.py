"""Sets up a recorded run's environment, and writes the launcher's file in the recording."""

import contextlib
import json
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from .. import native, porting
from ..errors import DormantError
from ..events.device import Device
from ..ranks import RANK_VARIABLES
from ..recording.copies import SUFFIX
from ..recording.journal import FORMAT_VERSION, Journal, host_name, mark_incomplete, start_ticks
from ..simulation import dry_run
from ..simulation.machines import CPU, Machine
from ..vendors.catalogue import NVIDIA, VARIABLES, present
from .undo import Undo

# Nothing else of the environment is ever recorded.
WATCHED = (*VARIABLES, *RANK_VARIABLES)
COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")  # PEP 538


def _inventory(machine: Machine) -> dict[str, Sequence[Device]]:
    if machine.is_real:
        return {vendor.name: vendor.inventory() for vendor in present()}
    return {NVIDIA.name: [], machine.vendor.name: machine.devices()}


def _own_device(machine: Machine) -> str:
    """Return the device type and backend that --keep-going uses in place of CUDA's."""
    if machine == CPU:
        return "cpu,gloo"
    if machine.is_real or machine.vendor.kind == "cuda":
        raise DormantError(
            f"--keep-going needs a simulated machine that has no CUDA, not {machine.name}. "
            "Pass --machine 2xascend or --machine cpu."
        )
    return f"{machine.vendor.kind},{machine.vendor.backend}"


def _first_environment(pid: int) -> bytes:
    try:
        return b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
    except OSError:
        return b""


def processes_recorded_under(prefix: str) -> Iterator[int]:
    """Yield the processes, younger than this one, whose DORMANT_RECORD begins with `prefix`."""
    mark = os.fsencode(f"\0DORMANT_RECORD={prefix}")
    if since := start_ticks(os.getpid()):
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            if start_ticks(pid) >= since and mark in _first_environment(pid):
                yield pid


def _undo_locale_coercion(environ: dict[str, str]) -> None:
    """Remove the LC_CTYPE that Python sets in the C locale, which the command must not inherit."""
    given = _first_environment(os.getpid())
    if given and environ.get("LC_CTYPE") in COERCED_LOCALES:
        del environ["LC_CTYPE"]
        if entry := re.search(rb"\0LC_CTYPE=([^\0]*)", given):
            environ["LC_CTYPE"] = os.fsdecode(entry[1])


def machine_environment(machine: Machine) -> dict[str, str]:
    """Return this process's environment, changed to run on `machine` and load the recorders."""
    environ = dict(os.environ)
    _undo_locale_coercion(environ)
    environ["DORMANT_WATCH"] = ",".join(WATCHED)
    native.add_boot_folder(environ)
    if not machine.is_real:
        machine.install(environ)
    if native.is_built() and (machine.is_real or not machine.needs_native_libraries):
        native.preload(environ, [native.recorder_library()])
        if hook := native.hook_folder():
            native.prepend_path(environ, "LD_LIBRARY_PATH", hook)
    if native.is_built():  # for a program that loads NVIDIA's driver by its full path
        environ.setdefault("CUDA_INJECTION64_PATH", str(native.recorder_library()))
    return environ


class Watch:
    """Sets up one recorded run, and writes its first and last records.

    Every file of the run starts with its name, so that many runs can share a folder.
    """

    def __init__(
        self,
        folder: Path,
        machine: Machine,
        command: Sequence[str],
        target: str | None = None,
        defer: bool = False,
        keep_going: bool = False,
        undo: Undo | None = None,
    ) -> None:
        self.folder = folder.resolve()
        self._began = time.time()
        self.name = f"{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(4).hex()}"
        self.path = self.folder / f"{self.name}.run.jsonl"
        self.prefix = str(self.folder / self.name)
        self.environ = machine_environment(machine)
        self.environ["DORMANT_RECORD"] = self.prefix
        self.environ["DORMANT_DEFER_INIT"] = "1" if defer else ""
        self.environ[porting.VARIABLE] = _own_device(machine) if keep_going else ""
        self.undo = undo  # only a dry run has one
        self.environ[dry_run.VARIABLE] = undo.address if undo else ""
        if undo:
            native.preload(self.environ, [native.simulated_folder() / "libdormant-files.so"])
            # Its tensors are small, and on a busy host OpenMP's threads wait for each other.
            self.environ.setdefault("OMP_NUM_THREADS", "1")
        self.environ["DORMANT_COPY_SOURCE"] = "" if target else "1"  # `imports` keeps no recording
        inventory = _inventory(machine)
        self._head = {
            "event": "run",
            "version": FORMAT_VERSION,
            "machine": machine.name,
            "host": host_name(),
            "program": command[0],  # arguments can hold secrets
            "target": target,
            "folder": os.getcwd(),
            "native": native.is_built(),
            "dry_run": bool(undo),
            "devices": {name: [vars(d) for d in devices] for name, devices in inventory.items()},
        }
        try:
            self._begin()
            Path(f"{self.prefix}.intact").touch(mode=0o600)
        except OSError as error:
            self.discard()
            raise DormantError(f"cannot record in {folder}: {error.strerror}") from error
        if outer := os.environ.get("DORMANT_RECORD"):
            Journal(outer).write("gap", kind="nested", stack=())

    def _begin(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.touch(mode=0o600)
        self._write(self._head)

    def _write(self, record: object) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def sizes(self) -> dict[str, int]:
        """Map the name of each process's file to its size."""
        files = self.folder.glob(f"{self.name}.*.*.*.jsonl")
        return {file.name: file.stat().st_size for file in files}

    def _identities(self) -> Iterator[Iterator[int]]:
        return (map(int, name.split(".")[-3:-1]) for name in self.sizes())

    def living(self) -> list[int]:
        """Return the recorded processes that are still running."""
        return [pid for pid, ticks in self._identities() if ticks and start_ticks(pid) == ticks]

    def remove_shared_memory(self) -> None:
        """Remove the files that torch leaves in /dev/shm when a shared tensor's owner is killed.

        Call it once every process has ended.
        """
        ended = {str(pid) for pid, _ in self._identities() if not start_ticks(pid)}
        for file in Path("/dev/shm").glob("torch_*_*"):
            with contextlib.suppress(OSError):
                if file.name.split("_")[1] in ended and file.stat().st_ctime >= self._began:
                    file.unlink()

    def processes_with_our_environment(self) -> Iterator[int]:
        """Yield the running processes that have this run's environment, recorded or not."""
        return processes_recorded_under(f"{self.prefix}\0")

    def finish(
        self, status: int, stopped: str | None = None, detail: str = "", others: Iterable[int] = ()
    ) -> None:
        """Write the run's outcome.

        `stopped` says why dormant ended the command. `others` are the pids of processes that still
        run, and may not have been recorded.
        """
        outcome = {"event": "outcome", "status": status, "stopped": stopped, "detail": detail}
        if self.undo:
            outcome |= self.undo.run()._asdict()
        try:
            if not self.path.exists():  # the command has deleted the recording
                self._begin()
            survivors = sorted({*self.living(), *others})
            self._write({**outcome, "survivors": survivors, "sizes": self.sizes()})
        except OSError:  # what was recorded until then is still worth a report
            mark_incomplete(self.prefix)

    def prune_copies(self, needed: Collection[str]) -> None:
        """Remove the copies of source files that are not needed, as source can hold secrets."""
        with contextlib.suppress(OSError):
            for file in self.folder.glob(f"{self.name}.*{SUFFIX}*"):
                if str(file) not in needed and file.suffix != ".jsonl":
                    file.unlink()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            for file in self.folder.glob(f"{self.name}.*"):
                file.unlink()
