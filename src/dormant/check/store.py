"""The outlines and summaries of files. Each is made once, and kept while its file is the same."""

import pickle
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..vendors.system import usable_cores
from .cache import TOO_RECENT, Stamp, Stamps, stamp
from .summarise import summarise
from .summary import Outline, Summary

FILES_PER_WORKER = 100  # with fewer, a worker costs more than it saves
MAX_WORKERS = 8
sys.setrecursionlimit(6000)  # trees are walked by recursion, and Python's parser makes deep ones


class Record(NamedTuple):
    stamp: Stamp
    outline: Outline
    summary: bytes  # it is pickled, since most are not needed again. Empty until it is needed


def _record(path: str, is_needed: bool = False) -> Record:
    before = stamp(path)
    outline, summary = summarise(path, is_needed)
    return Record(before, outline, pickle.dumps(summary) if summary else b"")


def _records(paths: Sequence[str]) -> list[Record]:
    workers = min(usable_cores(), MAX_WORKERS, len(paths) // FILES_PER_WORKER)
    if workers < 2:
        return list(map(_record, paths))
    from multiprocessing import Pool  # slow to import, and not needed after an edit

    with Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        return pool.map(_record, paths, chunksize=16)


@dataclass
class Store:
    records: dict[str, Record]
    stamps: Stamps = field(default_factory=dict)  # of the files that this check has asked for
    summaries: dict[str, Summary] = field(default_factory=dict)

    def _is_stale(self, path: str) -> bool:
        """Stamp the file, and return True if it has no record, or has changed since that."""
        now = self.stamps[path] = stamp(path)
        return now == TOO_RECENT or path not in self.records or self.records[path].stamp != now

    def read(self, paths: Sequence[str]) -> None:
        """Bring the records of these files up to date."""
        stale = list(filter(self._is_stale, paths))
        self.records |= zip(stale, _records(stale), strict=True)

    def outline(self, path: str) -> Outline:
        if path not in self.stamps and self._is_stale(path):
            self.records[path] = _record(path, is_needed=True)
        return self.records[path].outline

    def summary(self, path: str) -> Summary:
        if path not in self.summaries:
            self.outline(path)
            if not self.records[path].summary:
                self.records[path] = _record(path, is_needed=True)
            self.summaries[path] = pickle.loads(self.records[path].summary)
        return self.summaries[path]
