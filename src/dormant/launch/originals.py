"""Keeps the originals of the files that a dry run changes, for `undo` to put back.

`native/dry_run/files.c` is loaded into every process of the run, and asks here before each change.
"""

import contextlib
import errno
import os
import socket
import stat
import threading

from ..simulation.dry_run.notes import ABSENT, DIRECTORY, FILE, Notes, is_a_plain_path
from .undo import ORIGINALS

WRITE, CREATE, RENAME, MADE = b"w", b"c", b"r", b"m"  # any other change is to a name alone
LONGEST_REQUEST = 1 << 15


def _renew(path: str) -> None:
    """Give a name a new, empty file, so that whatever shares the old one keeps its contents."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    os.unlink(path)
    os.close(os.open(path, os.O_CREAT, mode))


def _may_be_mapped(path: str) -> bool:
    """Return whether a file is one of torch's archives, which a dry run loads by mapping them."""
    if not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"PK"


class Keeper:
    """Makes a hard link to each original before it is changed, and notes every changed path."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes

    def _place_for(self, path: str, device: int) -> str:
        """Return where to keep an original: on its own disk, and above what the run may remove."""
        folders = [os.path.dirname(path)]
        while folders[0] != "/":
            folders.insert(0, os.path.dirname(folders[0]))
        name = ORIGINALS + os.path.basename(self._notes.real_folder)
        for folder in (os.readlink(f"{self._notes.folder}/start"), *folders):
            if os.access(folder, os.W_OK) and os.stat(folder).st_dev == device:
                return os.path.join(folder, name) + path
        raise PermissionError(errno.EACCES, "there is nowhere to keep the original", path)

    def _keep(self, key: str | None) -> None:
        """Note what is at a path, unless that has been done, and keep it if it is a file."""
        notes = self._notes
        if not key or notes.has(key):
            return
        status = os.lstat(key) if os.path.lexists(key) and not notes.was_absent(key) else None
        if status and stat.S_ISDIR(status.st_mode):
            notes.add(key, DIRECTORY)
        elif status and notes.is_original(key, status):
            kept = self._place_for(key, status.st_dev)
            os.makedirs(os.path.dirname(kept), mode=0o700, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # an earlier note found the disk full
                os.link(key, kept, follow_symlinks=False)
            notes.add(key, FILE, kept)
        else:
            notes.add(key, ABSENT)

    def _before_truncation(self, path: str) -> None:
        key = self._notes.key_of(path, follows=True)
        if not os.path.exists(path):
            self._keep(key)
        elif os.path.isfile(path) and os.access(path, os.W_OK):
            status = os.stat(path)
            # An empty file may be a lock, or a log that a shell has opened. It must stay the same.
            is_original = key and status.st_size and self._notes.is_original(key, status)
            if status.st_size:
                self._keep(key)
            elif key and not self._notes.has(key):
                self._notes.add(key, ABSENT)
            if is_original or (is_a_plain_path(path) and _may_be_mapped(path)):
                _renew(os.path.realpath(path))

    def _before_rename(self, source: str, target: str) -> None:
        below = [""]
        for top, inner, names in () if os.path.islink(source) else os.walk(source):
            below += [os.path.join(top, name).removeprefix(source) for name in inner + names]
        for key in filter(None, map(self._notes.key_of, (source, target))):
            for rest in below:
                self._keep(key + rest)

    def _answer(self, request: bytes) -> int:
        """Get ready for a change, and return an errno if it may not be made."""
        change, (path, target, *_) = request[:1], os.fsdecode(request[1:] + b"\0").split("\0")
        try:
            if change == WRITE:
                self._before_truncation(path)
            elif change == RENAME:
                self._before_rename(path.rstrip("/"), target)
            elif change != MADE:
                self._keep(self._notes.key_of(path, follows=change == CREATE))
            elif key := self._notes.key_of(path):
                self._notes.add(key, ABSENT)
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    def _serve(self, listener: socket.socket) -> None:
        while True:
            # The process that asked may have been killed since.
            with contextlib.suppress(ConnectionError), listener.accept()[0] as client:
                client.send(bytes([self._answer(client.recv(LONGEST_REQUEST))]))

    def start(self) -> None:
        """Answer the run's processes, one at a time, for as long as this one lasts."""
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(f"{self._notes.folder}/socket")
        listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()
