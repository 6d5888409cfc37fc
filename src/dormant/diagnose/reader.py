"""Loads recordings. Whatever is damaged is named, and the rest is still read."""

import contextlib
import functools
import json
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import DormantError
from ..hardware.device import Device
from ..record.journal import FORMAT_VERSION
from ..rules.findings import Frame, Stack
from .lineage import link
from .recording import Event, Outcome, Process, Run

RUN_SUFFIX = ".run.jsonl"
NULL = type(None)
FRAME_TYPES = (str, int, str, str, bool)

# The fields of each event that are read, and their types. One that allows NULL may be left out.
COMMON: dict[str, Any] = {"level": str, "time": int, "backend": (str, NULL)}
COUNT: dict[str, Any] = {"count": (int, NULL), "environ": (dict, NULL)}
SCHEMA: dict[str, dict[str, Any]] = {
    "run": {"version": int, "machine": str, "program": str, "target": (str, NULL), "folder": str}
    | {"native": bool, "devices": dict, "host": (str, NULL)},
    "outcome": {"status": int, "stopped": (str, NULL), "detail": str, "survivors": list}
    | {"sizes": dict},
    "start": {**COMMON, "version": int, "pid": int, "parent": int, "python": bool, "program": str}
    | {"forked_at": (int, NULL), "environ": (dict, NULL)},
    "call": {**COMMON, **COUNT, "name": str, "effect": str, "device": (int, NULL)},
    "cached": {**COMMON, **COUNT, "name": str, "filled": dict},
    "failure": {**COMMON, "name": str, "code": (int, NULL), "message": (str, NULL)},
    "context": {**COMMON, "device": int, "named": bool},
    "environ": {**COMMON, "name": str, "value": (str, NULL)},
    "import": {**COMMON, "name": str},
    "framework": {**COMMON, "name": str, "version": str, "cuda": bool},
    "gap": {**COMMON, "kind": str},
    "importing": COMMON,
    "imported": {**COMMON, "error": (str, NULL), "missing": (str, NULL), "origin": (str, NULL)},
    "absent": {**COMMON, "name": str, "installed": bool},
    "symptoms": {**COMMON, "fork_error": (str, NULL), "mask": str, "driver_count": (int, NULL)},
}


@functools.lru_cache(maxsize=1024)  # a loop writes the same stacks again and again
def _stack(*frames: tuple[Any, ...]) -> Stack:
    if any(tuple(map(type, frame)) != FRAME_TYPES for frame in frames):
        raise ValueError("not a frame")
    stack = [Frame(*frame) for frame in reversed(frames)]
    if any(frame.module.startswith("_dormant.probe.") for frame in stack[:2]):
        stack = stack[1:] if stack[0].is_main else stack  # the line that started the probe
    return tuple(frame for frame in stack if frame.package != "_dormant")


def _parse(line: bytes, path: Path) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(line.decode(errors="surrogateescape"))
    if record["event"] in ("run", "start") and record["version"] > FORMAT_VERSION:
        raise DormantError(
            f"{path} has format version {record['version']}, and this dormant reads up to "
            f"{FORMAT_VERSION}. Upgrade dormant to read it."
        )
    if not all(isinstance(record.get(key), kind) for key, kind in SCHEMA[record["event"]].items()):
        raise ValueError("a field of the wrong type")
    variables = [*(record.get("environ") or {}).values(), *record.get("filled", {}).values()]
    if not all(isinstance(value, str) for value in variables):
        raise ValueError("a variable that is not text")
    if not all(isinstance(pid, int) for pid in record.get("survivors", ())):
        raise ValueError("not a process")
    frames = record.get("stack", ())
    record["stack"] = None if frames is None else _stack(*map(tuple, frames))
    return record


def _records(path: Path, damage: list[str]) -> Iterator[dict[str, Any]]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe or a device might never end
            damage.append(f"{path} is not a file")
            return
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    except OSError as error:
        damage.append(f"cannot read {path}: {error.strerror}")
        return
    bad = []
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                yield _parse(line, path)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            bad.append(number)
    if bad:
        more = f" and {len(bad) - 1} more" if bad[1:] else ""
        damage.append(f"{path} is damaged at line {bad[0]}{more}")


def _host(path: Path) -> str:
    """From RUN.HOST.PID.TICKS.jsonl, where only the host can hold a dot."""
    return ".".join(path.name.split(".")[1:-3])


def _read_processes(path: Path, damage: list[str]) -> list[Process]:
    processes: list[Process] = []
    for record in _records(path, damage):
        level = record.get("level", "")
        if record["event"] == "start":
            # The native recorder starts first, and the Python one then joins the same program.
            if not processes or level == "native" or level in processes[-1].levels:
                processes.append(
                    Process(
                        pid=record["pid"],
                        parent_pid=record["parent"],
                        started=record["time"],
                        program=record["program"],
                        is_python=record["python"],
                        environ=record.get("environ") or {},
                        forked_at=record.get("forked_at"),
                        host=_host(path),
                    )
                )
            processes[-1].levels.add(level)
            processes[-1].program = record["program"]
            processes[-1].fork_stack = record["stack"] or ()
        elif processes and "time" in SCHEMA[record["event"]]:
            event = Event(record["event"], record["time"], record, record["stack"], processes[-1])
            processes[-1].events.append(event)
        else:
            damage.append(f"{path} does not begin with the start of a process")
            break
    return processes


def _devices(described: dict[str, Any]) -> dict[str, list[Device]]:
    inventory = {vendor: [Device(**d) for d in devices] for vendor, devices in described.items()}
    for device in (device for devices in inventory.values() for device in devices):
        major, minor = device.compute_capability or (0, 0)
        device.compute_capability = int(major), int(minor)
        device.physical_index, device.uuid = int(device.physical_index), str(device.uuid or "")
    return inventory


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError as error:
        raise DormantError(f"cannot read {folder}: {error.strerror}") from error


class _Folder:
    """Lists a folder once and reads each run once, since a job may leave thousands there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.read = functools.cache(self._read)
        self.files: dict[str, list[Path]] = {}  # of processes, by the name of their run
        self.runs_on: dict[str, set[str]] = {}  # by host
        for name in sorted(_names_in(path)):
            if name.endswith(".jsonl") and not name.endswith(RUN_SUFFIX):
                run = name.partition(".")[0]
                self.files.setdefault(run, []).append(path / name)
                self.runs_on.setdefault(_host(path / name), set()).add(run)

    def _read(self, name: str) -> Run:
        run = _read_run(self.path / f"{name}{RUN_SUFFIX}", self.files.get(name, []))
        run.neighbours = lambda: list(self._readable(self.runs_on.get(run.host, set()) - {name}))
        return run

    def _readable(self, names: set[str]) -> Iterator[Run]:
        for name in sorted(names):
            with contextlib.suppress(DormantError):  # that run's own report says so
                yield self.read(name)


def read_run(path: Path) -> Run:
    """Read the run whose launcher wrote `path`."""
    return _Folder(path.parent).read(path.name.removesuffix(RUN_SUFFIX))


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _read_run(path: Path, process_files: list[Path]) -> Run:
    damage: list[str] = []
    records = {record["event"]: record for record in _records(path, damage)}
    try:
        head = records["run"]
        details = head["machine"], head["program"], head.get("target"), head["folder"]
        run = Run(*details, head["native"], _devices(head["devices"]), damage=damage)
        run.host = head.get("host") or ""
    except (KeyError, TypeError, ValueError, OverflowError):
        raise DormantError(f"{path} is not the start of a dormant recording") from None

    name = path.name.removesuffix(RUN_SUFFIX)
    files = {file.name: file for file in process_files}
    for file in files.values():
        run.processes += _read_processes(file, damage)
    run.processes.sort(key=lambda process: process.started)
    link(run.processes)

    if not (path.parent / f"{name}.intact").exists():
        damage.append(
            f"some events could not be written to {path.parent}. Is its disk full? Did a process "
            "remove it, or become another user?"
        )
    if end := records.get("outcome"):
        run.outcome = Outcome(end["status"], end.get("stopped"), end["detail"], end["survivors"])
        for file_name, size in end["sizes"].items():
            if file_name not in files:
                damage.append(f"{path.parent / file_name} is missing")
            elif not isinstance(size, int) or _size(files[file_name]) < size:
                damage.append(f"{files[file_name]} has been cut short")
    return run


def _files_below(folder: Path, damage: list[str]) -> list[Path]:
    def note(error: OSError) -> None:
        damage.append(f"cannot read {error.filename}: {error.strerror}")

    if not folder.is_dir():
        raise DormantError(
            f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist"
        )
    _names_in(folder)  # says so, if it is another user's
    walk = os.walk(folder, onerror=note)
    files = [Path(top, name) for top, _, names in walk for name in names if name.endswith(".jsonl")]
    if not any(file.name.endswith(RUN_SUFFIX) for file in files):
        raise DormantError(f"{folder} holds no recording. `dormant run --record DIR` makes one.")
    return sorted(files)


def read_folders(folders: Sequence[Path]) -> list[Run]:
    damage: list[str] = []
    files = [file for folder in folders for file in _files_below(folder, damage)]
    paths = {os.path.realpath(file): file for file in files if file.name.endswith(RUN_SUFFIX)}
    folder_at = functools.cache(_Folder)
    runs, refusals = [], []
    for path in paths.values():
        try:
            runs.append(folder_at(path.parent).read(path.name.removesuffix(RUN_SUFFIX)))
        except DormantError as error:  # one launcher that died must not hide a whole job
            refusals.append(error)
    if not runs:
        raise refusals[0]

    real = functools.cache(os.path.realpath)
    names = {(real(path.parent), path.name.partition(".")[0]) for path in paths.values()}
    damage += [
        f"{file} belongs to no run that is recorded beside it"
        for file in files
        if (real(file.parent), file.name.partition(".")[0]) not in names
    ]
    runs[0].damage += [*map(str, refusals), *damage]
    return runs
