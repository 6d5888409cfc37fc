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
from typing import NamedTuple

from .outcome import Outcome
from .reading.finder import Layout
from .reading.stamps import Stamps, stamp

VERSION = 1
MAX_AGE = 30 * 24 * 3600  # seconds


class Entry(NamedTuple):
    files: list[str]
    outcome: Outcome
    stamps: Stamps  # of each file and folder that was read
    packed: bytes  # the summaries and their reads, which are unpacked only if something has changed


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


class Cache:
    def __init__(self, layout: Layout) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self.folder = os.path.join(home, "dormant", "check")
        key = ascii((sys.version, layout)).encode()
        self.path = os.path.join(self.folder, f"{zlib.crc32(key):08x}")
        self.header = key + _code_version()

    def load(self) -> Entry | None:
        try:
            with open(self.path, "rb") as file:
                header, checksum, body = file.read(len(self.header)), file.read(4), file.read()
        except OSError:
            return None
        if header != self.header or checksum != zlib.crc32(body).to_bytes(4, "big"):
            return None
        entry: Entry = pickle.loads(body)
        return entry

    def save(self, entry: Entry) -> None:
        body, draft = pickle.dumps(entry), f"{self.path}.{os.getpid()}"
        with suppress(OSError):  # a check does not fail for want of a cache
            os.makedirs(self.folder, mode=0o700, exist_ok=True)
            with open(draft, "wb") as file:
                file.write(self.header + zlib.crc32(body).to_bytes(4, "big") + body)
            os.replace(draft, self.path)
            for old in os.scandir(self.folder):
                if time.time() - old.stat().st_mtime > MAX_AGE:
                    os.unlink(old)
