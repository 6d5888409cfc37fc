"""What the last check found, and the stamps of all that it read.

The cache lives in the user's own folder and never in a project, whose files are not to be trusted.
A cache that is missing, damaged or of another version is only a cold start.
"""

import os
import pickle
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

Stamp = tuple[object, ...]
Stamps = dict[str, Stamp]  # a folder's path ends in a separator

EXISTS = "\0"  # after a path, for a stamp that only says whether it is there
TOO_RECENT: Stamp = ("too recent",)
MAX_AGE = 30 * 24 * 3600  # seconds


def listing(folder: str) -> tuple[str, ...]:
    """Return the entries that could be modules."""
    with suppress(OSError):
        names = (n for n in os.listdir(folder) if n.endswith((".py", ".so")) or n.isidentifier())
        return tuple(sorted(name for name in names if name != "__pycache__"))
    return ()


def stamp(path: str) -> Stamp:
    """Return a small value that changes whenever a file, or a folder's modules, do."""
    if path.endswith((os.sep, EXISTS)):
        return listing(path) if path[-1] == os.sep else (os.path.exists(path[:-1]),)
    with suppress(OSError):
        status = os.stat(path)
        # A second write within one tick of the file system's clock would leave the same times.
        tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
        is_recent = abs(time.time_ns() - status.st_ctime_ns) < tick
        return TOO_RECENT if is_recent else (status.st_ctime_ns, status.st_size, status.st_ino)
    return ()


def is_unchanged(stamps: Stamps) -> bool:
    return all(old != TOO_RECENT and stamp(path) == old for path, old in stamps.items())


def file_for(key: object) -> Path:
    """Return the cache's file. Its name changes with dormant's source, not only with a release."""
    package = Path(__file__).parent.parent
    parts = "check", "calls", "rules", "source_files"
    own = (path for part in parts for path in (package / part).rglob("*.py"))
    version = ascii((sys.version, sorted(stamp(str(path)) for path in own)))
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = f"{zlib.crc32(ascii(key).encode()):08x}-{zlib.crc32(version.encode()):08x}"
    return Path(home, "dormant", "check", name)


def load(path: Path) -> Any:
    """Return what was saved, or None."""
    with suppress(OSError):
        data = memoryview(path.read_bytes())
        if len(data) > 4 and zlib.crc32(data[4:]).to_bytes(4, "big") == data[:4]:
            return pickle.loads(data[4:])
    return None


def save(path: Path, value: object) -> None:
    draft, data = path.with_name(f"{path.name}.{os.getpid()}"), pickle.dumps(value)
    with suppress(OSError):  # a check does not fail for want of a cache
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(zlib.crc32(data).to_bytes(4, "big") + data)
        draft.replace(path)
        for old in path.parent.iterdir():
            if time.time() - old.stat().st_mtime > MAX_AGE:
                old.unlink()
