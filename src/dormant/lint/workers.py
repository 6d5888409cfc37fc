"""Summarises files on every core, when there are enough of them."""

import gc
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

from ..hardware.system import usable_cores
from .reading.finder import Layout
from .reading.reads import Lists, Node
from .reading.stamps import Stamps, combine
from .summariser import Batch, Summariser
from .summary import Summary, Task

FILES_PER_WORKER = 60  # with fewer, a worker costs more than it saves
MAX_WORKERS = 8  # each one reads the shared modules for itself
MIN_BATCH, MAX_BATCH = 4, 200

_summariser: Summariser


def _start(layout: Layout, checked: Sequence[str], lists: Lists) -> None:
    global _summariser
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent deals with it
    gc.disable()  # as in the parent
    _summariser = Summariser(layout, checked, lists)


def _work(tasks: Sequence[Task]) -> Batch:
    return _summariser.summarise_all(tasks)


def _batches(tasks: Sequence[Task], workers: int) -> Iterator[Sequence[Task]]:
    """They shrink towards the end, so that no worker is left waiting long for another."""
    start = 0
    while (left := len(tasks) - start) > 0:
        size = min(MAX_BATCH, max(MIN_BATCH, left // (2 * workers - 1)))
        yield tasks[start : start + size]
        start += size


class Workers:
    def __init__(self, layout: Layout, checked: Sequence[str], lists: Lists) -> None:
        self.stamps: Stamps = {}
        self.graphs: dict[str, list[Node]] = {}
        self._arguments = layout, checked, lists
        self._here = Summariser(*self._arguments)
        self._pool: ProcessPoolExecutor | None = None
        self._size = 1

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _open(self, files: int) -> None:
        size = min(usable_cores(), MAX_WORKERS, files // FILES_PER_WORKER)
        if self._pool is None and size > 1:
            try:
                self._pool = ProcessPoolExecutor(size, initializer=_start, initargs=self._arguments)
                self._size = size
            except (OSError, NotImplementedError):  # a sandbox with no semaphores
                pass

    def summarise(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Summary]]:
        self._open(len(tasks))
        batches = list(_batches(tasks, self._size))
        results = (
            self._pool.map(_work, batches) if self._pool else map(self._here.summarise_all, batches)
        )
        for tasks, batch in zip(batches, results, strict=True):
            combine(self.stamps, batch.stamps)
            self.graphs.setdefault(batch.graph, []).extend(batch.nodes)
            yield from zip(tasks, batch.summaries, strict=True)
