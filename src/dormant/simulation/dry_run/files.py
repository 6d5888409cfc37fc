"""Chooses where a dry run's checkpoints go: into the run's folder, which ends with the launcher."""

import contextlib
import functools
import os
from typing import Any

from ...recording.hooks.wrap import disguise
from . import FOLDER
from .notes import Notes

MARK = "saved by dormant's dry run"  # near the start of each checkpoint
STREAMS = "streams"  # a file that lists the paths behind the streams that torch has saved to


@functools.cache
def _notes() -> Notes:
    return Notes(FOLDER, os.environ["DORMANT_RECORD"])


def _shadow_of(path: Any) -> str:
    return _notes().shadow_of(os.stat(path))


def is_original(path: Any) -> bool:
    """Return whether a path leads to a file that was there before the run."""
    key = _notes().key_of(path, follows=True)
    return bool(key and os.path.exists(key) and _notes().is_original(key, os.stat(key)))


def for_writing(path: Any) -> Any:
    """Return where to save a checkpoint in place of a path.

    An original stays as it is. Any other name becomes a link, which leads nowhere after the run.
    """
    if is_original(path):
        with contextlib.suppress(FileNotFoundError):  # the last version may still be mapped
            os.unlink(_shadow_of(path))
        return _shadow_of(path)
    if not os.path.isdir(os.path.dirname(path) or ".") or not _notes().key_of(path):
        return path
    if os.path.exists(path) and not os.path.isfile(path):
        return path
    shadow = f"{FOLDER}/saved/{os.urandom(8).hex()}"
    link = f"{os.fsdecode(path)}.{os.path.basename(shadow)}"
    try:
        os.symlink(shadow, link)  # several ranks may save under one name
    except OSError:  # the disk has no links, and the checkpoint's mark must do
        return path
    _replace(link, path)
    return shadow


def note_stream(stream: Any) -> None:
    """Note the file behind a stream that gets a checkpoint, which may be compressed on its way."""
    name = getattr(stream, "name", None)
    if isinstance(name, (str, os.PathLike)) and (path := _notes().key_of(name, follows=True)):
        with open(f"{FOLDER}/{STREAMS}", "ab") as listing:
            listing.write(os.fsencode(path) + b"\0")


def for_reading(path: Any) -> Any:
    """Return what the run has saved in place of a path, or else the path."""
    with contextlib.suppress(OSError, TypeError):
        if os.path.exists(shadow := _shadow_of(path)):
            return shadow
    return path


_replace = os.replace


def _sparing_originals(rename: Any) -> Any:
    """Wrap a function with which a program puts a finished checkpoint in place of the last."""

    def replace(src: Any, dst: Any, **folders: Any) -> None:
        is_saved = not folders and os.path.islink(src)
        if is_saved and os.fsdecode(os.readlink(src)).startswith(FOLDER) and is_original(dst):
            _replace(os.readlink(src), _shadow_of(dst))
            os.unlink(src)
        else:
            rename(src, dst, **folders)

    return disguise(replace, rename)


def divert_renames() -> None:
    _notes()  # now, since the program may clear its environment
    os.rename, os.replace = _sparing_originals(os.rename), _sparing_originals(os.replace)
