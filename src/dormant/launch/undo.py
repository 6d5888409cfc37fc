"""Takes back what a dry run did to files. `originals.Keeper` has made the notes."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..simulation.dry_run import files
from ..simulation.dry_run.notes import ABSENT, DIRECTORY, FILE

ORIGINALS = ".dormant-originals-"  # the start of the name of a folder that holds them
HEAD = 1 << 16  # how far into a checkpoint its mark may lie
COMPANION_SIZE = 64 << 20  # anything larger beside a checkpoint may be a download
POINTERS = ("latest", "last")  # how the name of a file that says where to resume begins


class Undone(NamedTuple):
    discarded: list[str]  # checkpoints, or the folders that were made for them
    restored: list[str]
    not_undone: list[str]


class Undo:
    """Owns the folder of one dry run."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="dormant-")).resolve()
        for name in ("notes", "saved"):
            (self.folder / name).mkdir()
        self._start = Path.cwd()
        (self.folder / "start").symlink_to(self._start)
        # A link through this leads nowhere once the launcher has gone, however that came about.
        self.address = f"/proc/{os.getpid()}/fd/{os.open(self.folder, os.O_RDONLY)}"

    def _is_checkpoint(self, path: Path) -> bool:
        if path.is_symlink():
            return os.readlink(path).startswith(f"{self.address}/")
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return files.MARK.encode() in file.read(HEAD)

    def _streamed(self) -> set[Path]:
        listing = self.folder / files.STREAMS
        names = listing.read_bytes().split(b"\0") if listing.exists() else []
        return {path for name in names if (path := Path(os.fsdecode(name))).is_file()}

    def _discard(self, made: set[Path], originals: list[str]) -> list[str]:
        """Remove the checkpoints, with all that would lead a real run to them."""
        checkpoints = set(filter(self._is_checkpoint, made)) | (self._streamed() & made)
        # An original under a new name would share its contents with the one that is put back.
        kept = set(map(_identity, originals))
        renamed = {path for path in made if os.path.lexists(path) and _identity(path) in kept}
        for path in checkpoints | renamed:
            path.unlink()
        _remove_folders(renamed, made, is_checkpoint=False)
        removed = checkpoints | _remove_folders(checkpoints, made, is_checkpoint=True)
        parents = {path.parent for path in removed}
        for path in made:
            if path.parent in parents and path.name.startswith(POINTERS) and not _is_folder(path):
                path.unlink(missing_ok=True)
        return sorted(str(path) for path in removed if removed.isdisjoint(path.parents))

    def run(self) -> Undone:
        """Undo the run, once all its processes have ended, and remove the folder."""
        notes = sorted(json.loads(note.read_text()) for note in self.folder.glob("notes/*"))
        undone = Undone([], [], [])
        try:
            made = {Path(path) for path, kind, _ in notes if kind == ABSENT}
            undone.discarded.extend(self._discard(made, [kept for _, _, kept in notes if kept]))
        except OSError as error:
            undone.not_undone.append(f"the dry run's checkpoints could not all be removed: {error}")
        keeps = {str(self._start / f"{ORIGINALS}{self.folder.name}")}  # even if it got no note
        for path, kind, kept in notes:
            try:
                if kind == DIRECTORY:
                    os.makedirs(path, exist_ok=True)
                elif kind == FILE:
                    keeps.add(kept.removesuffix(path))
                    undone.restored.extend(_restore(path, kept))
            except OSError as error:
                undone.not_undone.append(f"{path} could not be put back from {kept}: {error}")
        for folder in () if undone.not_undone else keeps:
            shutil.rmtree(folder, ignore_errors=True)
        shutil.rmtree(self.folder, ignore_errors=True)
        return undone


def _identity(path: Path | str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_dev, status.st_ino


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _remove_folders(gone: set[Path], made: set[Path], is_checkpoint: bool) -> set[Path]:
    """Remove the folders that the run made for some files, and return those.

    A checkpoint's own folder goes with whatever is small in it. One further up goes only if it has
    no other folder, which may hold logs.
    """
    removed = set()
    for path in sorted(gone, key=lambda path: -len(path.parts)):
        for folder in itertools.takewhile(made.__contains__, path.parents):
            entries = list(folder.rglob("*"))
            is_own = is_checkpoint and folder == path.parent
            has_folders = any(map(_is_folder, entries))
            if (has_folders and not is_own) or (entries and not is_checkpoint):
                break
            if any(entry.lstat().st_size > COMPANION_SIZE for entry in entries):
                break
            shutil.rmtree(folder, ignore_errors=True)
            removed.add(folder)
    return removed


def _restore(path: str, kept: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.lstat(path), os.lstat(kept)):
            return []
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if _is_folder(Path(path)):  # which the run has made
        shutil.rmtree(path)
    os.replace(kept, path)
    return [path]
