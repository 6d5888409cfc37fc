"""What the last check found, and the stamps of all that it read.

The cache lives in the user's own folder and never in a project, whose files are not to be trusted.
A cache that is missing, damaged or of another version is only a cold start.
"""

import os
import pickle
import struct
import sys
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from .outcome import Outcome
from .reading.finder import Layout
from .reading.stamps import Stamps, stamp

VERSION = 2
PART = struct.Struct(">QI")  # before each part of the file, its size and its checksum
MAX_AGE = 30 * 24 * 3600  # seconds


class Entry(NamedTuple):
    files: list[str]
    outcome: Outcome
    stamps: Stamps  # of each file and folder that was read
    packed: bytes = b""  # the summaries and their reads, which only a change calls for


def _code_version() -> bytes:
    """It changes with dormant's own source, and not only with its releases."""
    package = os.path.dirname(os.path.dirname(__file__))
    stamps = [
        stamp(os.path.join(folder, name))
        for part in ("lint", "calls", "rules", "hardware", "model", "source")
        for folder, _, names in sorted(os.walk(os.path.join(package, part)))
        for name in sorted(names)
        if name.endswith(".py")
    ]
    return repr((VERSION, sys.version, stamps)).encode()


def _read_part(file: BinaryIO) -> bytes:
    """Empty if it is damaged."""
    size, checksum = PART.unpack(file.read(PART.size).ljust(PART.size, b"\0"))
    part = file.read(min(size, os.fstat(file.fileno()).st_size))
    return part if zlib.crc32(part) == checksum else b""


class Cache:
    def __init__(self, layout: Layout) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self.folder = os.path.join(home, "dormant", "check")
        key = ascii((sys.version, layout)).encode()
        self.path = os.path.join(self.folder, f"{zlib.crc32(key):08x}")
        self.header = key + _code_version()

    def load(self, is_current: Callable[[Entry], bool]) -> Entry | None:
        """An entry that is current comes without its summaries, which are most of the file."""
        with suppress(OSError), open(self.path, "rb") as file:
            if file.read(len(self.header)) != self.header or not (head := _read_part(file)):
                return None
            entry: Entry = pickle.loads(head)
            if is_current(entry):
                return entry
            if packed := _read_part(file):
                return entry._replace(packed=packed)
        return None

    def save(self, entry: Entry) -> None:
        draft = f"{self.path}.{os.getpid()}"
        with suppress(OSError):  # a check does not fail for want of a cache
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            with open(draft, "wb") as file:
                file.write(self.header)
                for part in (pickle.dumps(entry._replace(packed=b"")), entry.packed):
                    file.writelines([PART.pack(len(part), zlib.crc32(part)), part])
            os.replace(draft, self.path)
            for old in os.scandir(self.folder):
                if time.time() - old.stat().st_mtime > MAX_AGE:
                    os.unlink(old)
