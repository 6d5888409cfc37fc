"""Reads and writes a dry run's notes, which say what was at each path before the run changed it."""

import contextlib
import hashlib
import json
import os
import stat

ABSENT, FILE, DIRECTORY = "absent", "file", "directory"
SHARED_MEMORY = "/dev/shm"
# A database that is changed in place would be corrupted by an older one of these.
JOURNALS = ("-journal", "-wal", "-shm")


def is_a_plain_path(path: str) -> bool:
    """Return False for an absolute path that leads to a device, or into the kernel."""
    return path.startswith(f"{SHARED_MEMORY}/") or not path.startswith(("/proc/", "/sys/", "/dev/"))


class Notes:
    """Holds the notes in the run's own folder, where the launcher writes and the program reads."""

    def __init__(self, folder: str, recording: str) -> None:
        """Take the launcher's link to that folder, and the prefix of the recording's files."""
        self.folder, self.real_folder = folder, os.readlink(folder)
        self._ours = self.real_folder, recording

    def key_of(self, path: str | bytes | os.PathLike[str], follows: bool = False) -> str | None:
        """Return a path as the notes have it, or None for one that needs no care."""
        path = os.fsdecode(path)
        path = (path if os.path.isabs(path) else os.path.join(os.getcwd(), path)).rstrip("/")
        if not is_a_plain_path(path):  # such as /dev/stdout, which is another file in each process
            return None
        parent, name = os.path.split(path)
        path = os.path.realpath(path) if follows else os.path.join(os.path.realpath(parent), name)
        is_left = path.startswith(self._ours) or "/__pycache__" in path or path.endswith(JOURNALS)
        return path if is_a_plain_path(path) and not is_left else None

    def _note_of(self, key: str) -> str:
        return f"{self.folder}/notes/{hashlib.sha256(os.fsencode(key)).hexdigest()}"

    def has(self, key: str) -> bool:
        return os.path.exists(self._note_of(key))

    def add(self, key: str, kind: str, kept: str = "") -> None:
        """Note what was at a path. For a file, `kept` is where the original now is as well."""
        if kept:
            open(f"{self.shadow_of(os.lstat(kept))}.kept", "w").close()
        with open(f"{self.folder}/note", "w") as note:
            json.dump([key, kind, kept], note)
        os.replace(note.name, self._note_of(key))

    def shadow_of(self, status: os.stat_result) -> str:
        """Return where the run keeps its own version of an original, under whichever name."""
        return f"{self.folder}/saved/{status.st_dev}-{status.st_ino}"

    def was_absent(self, key: str) -> bool:
        """Return whether the path, or a folder above it, is the run's own."""
        while key != "/":
            with contextlib.suppress(FileNotFoundError), open(self._note_of(key)) as note:
                if json.load(note)[1] == ABSENT:
                    return True
            key = os.path.dirname(key)
        return False

    def _is_scratch(self, key: str, status: os.stat_result) -> bool:
        """Return whether a file is a new temporary one, which libc may have made unseen."""
        is_new = status.st_mtime_ns > os.lstat(f"{self.folder}/start").st_mtime_ns
        return is_new and os.path.dirname(key) in (os.path.dirname(self.real_folder), SHARED_MEMORY)

    def is_original(self, key: str, status: os.stat_result) -> bool:
        """Return whether a file was there before the run, under any name."""
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return False
        if os.path.exists(f"{self.shadow_of(status)}.kept"):
            return True
        return not (self._is_scratch(key, status) or self.has(key) or self.was_absent(key))
