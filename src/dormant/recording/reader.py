"""Loads recordings. Whatever is damaged is named, and the rest is still read."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import DormantError
from ..events.kinds import Event
from ..events.run import Outcome, Process, Run
from ..ranks import global_rank
from .copies import copy_name
from .journal import FORMAT_VERSION
from .lineage import link
from .parser import NewerFormatError, Parser, Record, RecorderStart, RunEnd, RunStart

RUN_SUFFIX = ".run.jsonl"


def _records(
    path: Path, parser: Parser, damage: list[str], final_size: int | None = None
) -> Iterator[Record]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # a pipe or a device might never end
            damage.append(f"{path} is not a file")
            return
        text = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        damage.append(f"cannot read {path}: {error.strerror}")
        return
    # A process that exits while a thread is writing leaves part of a line. That is no damage: had
    # it exited a moment sooner, there would be no line.
    if len(text) == final_size:
        text = text[: text.rfind(b"\n") + 1]
    yield from parse_lines(text, path, parser, damage)


def parse_lines(text: bytes, path: Path, parser: Parser, damage: list[str]) -> Iterator[Record]:
    bad = []
    for number, line in enumerate(text.splitlines(), start=1):
        try:
            record = parser.parse(line)
        except NewerFormatError as error:
            raise DormantError(
                f"{path} has format version {error}, and this dormant reads up to "
                f"{FORMAT_VERSION}. Upgrade dormant to read it."
            ) from None
        if record:
            yield record
        elif line.strip():
            bad.append(number)
    if bad:
        more = f" and {len(bad) - 1} more" if bad[1:] else ""
        damage.append(f"{path} is damaged at line {bad[0]}{more}")


def _host(path: Path) -> str:
    """Return the host in RUN.HOST.PID.TICKS.jsonl, where only the host can hold a dot."""
    return ".".join(path.name.split(".")[1:-3])


def add_records(
    processes: list[Process], records: Iterator[Record], path: Path, damage: list[str]
) -> list[Process]:
    """Add the records of one file to its processes so far, and return those."""
    for record in records:
        if isinstance(record, RecorderStart):
            # The native recorder starts first, and the Python one then joins the same program.
            if not processes or record.level in ("native", *processes[-1].recorders):
                processes.append(
                    Process(
                        pid=record.pid,
                        parent_pid=record.parent,
                        started=record.time,
                        is_python=record.python,
                        environ=record.environ,
                        forked_at=record.forked_at,
                        host=_host(path),
                    )
                )
            processes[-1].recorders.add(record.level)
            processes[-1].program = record.program
            processes[-1].fork_stack = record.stack
        elif processes and isinstance(record, Event):
            processes[-1].events.append(record)
        else:
            damage.append(f"{path} does not begin with the start of a process")
            break
    return processes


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


def read_head(path: Path) -> Run:
    """Read what a launcher wrote, and none of the processes."""
    return _read_run(path, [])


def _read_run(path: Path, process_files: list[Path]) -> Run:
    name = path.name.removesuffix(RUN_SUFFIX)

    def copy_of(source: str) -> str:
        with contextlib.suppress(ValueError):  # no file has such a name
            if os.path.isfile(copy := copy_name(str(path.with_name(name)), source)):
                return copy
        return ""

    parser = Parser(copy_of)
    damage: list[str] = []
    records = {type(record): record for record in _records(path, parser, damage)}
    head, end = records.get(RunStart), records.get(RunEnd)
    if not isinstance(head, RunStart):
        raise DormantError(f"{path} is not the start of a dormant recording")
    details = head.machine, head.program, head.target, head.folder, head.native, head.devices
    run = Run(*details, head.host, is_dry=head.dry_run, damage=damage)

    for file in process_files:
        final_size = end.sizes.get(file.name) if isinstance(end, RunEnd) else None
        run.processes += add_records([], _records(file, parser, damage, final_size), file, damage)
    run.processes.sort(key=lambda process: process.started)
    link(run.processes)
    if run.processes:
        run.rank = global_rank(run.processes[0].environ)

    if not (path.parent / f"{name}.intact").exists():
        damage.append(
            f"some events could not be written to {path.parent}. Is its disk full? Did a process "
            "remove it, or become another user?"
        )
    if isinstance(end, RunEnd):
        undone = end.discarded, end.restored
        run.outcome = Outcome(end.status, end.stopped, end.detail, end.survivors, *undone)
        damage += end.not_undone
        files = set(process_files)
        for file_name, size in end.sizes.items():
            file = path.parent / file_name
            if file not in files:
                damage.append(f"{file} is missing")
            elif (file.stat().st_size if file.is_file() else 0) < size:
                damage.append(f"{file} has been cut short")
    return run


def _files_below(folder: Path, damage: list[str]) -> list[Path]:
    def note(error: OSError) -> None:
        damage.append(f"cannot read {error.filename}: {error.strerror}")

    if not folder.is_dir():
        raise DormantError(
            f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist"
        )
    _names_in(folder)  # raises if the folder is not readable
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
