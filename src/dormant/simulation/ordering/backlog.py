"""Queues the device work that cannot run yet (the backlog), and runs it in stream order.

A kernel normally runs at once. A collective cannot, since it needs other ranks, and what comes
after it on a stream must wait while the host goes on.
"""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence

import torch

from .. import background
from . import clocks, waits
from .waits import Kind, changed

# A kernel that joins the backlog costs twice as much, so it first waits this long for its turn.
PATIENCE = 5.0
CAPACITY = 10_000  # of one stream. Hardware too blocks the host once its queue is full


class Task:
    """Represents queued work. It has a time on the first stream, and blocks all of its streams."""

    def __init__(self, streams: Sequence[clocks.Stream], time: int) -> None:
        self.streams, self.time = streams, time
        self.clock = {**streams[0].clock, streams[0]: time}  # what has ended once this has
        self.storages: list[object] = []  # kept alive until the task ends
        self.is_started = self.is_overdue = False

    def start(self) -> None:
        """Start the work. All earlier work on its streams has ended."""

    def can_finish(self) -> bool:
        return True

    def finish(self) -> None:
        """Write the results."""


class Kernel(Task):
    def __init__(self, streams: Sequence[clocks.Stream], time: int, run: Callable[[], object]):
        super().__init__(streams, time)
        self._run = run

    def finish(self) -> None:
        self._run()


# The native simulation replaces it, to be told of each stream that is held (True) or let go.
on_hold: Callable[[Hashable, bool], None] = lambda key, is_held: None  # noqa: E731

_queues: dict[clocks.Stream, deque[Task]] = {}  # none is empty
_errors: list[Exception] = []  # the first that the host has not been given yet
_worker: list[threading.Lock] = []  # held while it runs a task. Empty if there is no worker


def tasks() -> list[Task]:
    with changed:
        return [task for queue in _queues.values() for task in queue]


def ahead_of(clock: clocks.Clock | None) -> list[Task]:
    """Return each stream's next task that `clock` waits for. A clock of None waits for all."""
    with changed:
        heads = [(stream, queue[0]) for stream, queue in _queues.items()]
    return [task for stream, task in heads if clock is None or task.time <= clock.get(stream, 0)]


def underway(clock: clocks.Clock | None) -> list[Task]:
    """Return the tasks that `clock` waits for and that have started."""
    return [task for task in ahead_of(clock) if task.is_started]


def holds_up(stream: clocks.Stream) -> bool:
    """Return True if the stream's next kernel must wait for queued work."""
    return bool(_queues and ahead_of(stream.clock))


def add(task: Task) -> None:
    """Queue a task, and block if its stream's queue is full."""
    with changed:
        if not _worker:
            _worker.append(threading.Lock())
            background.start(_work, *_worker)
        queue = _queues.setdefault(task.streams[0], deque())
        queue.append(task)
        for stream in task.streams:
            on_hold(stream.key, True)
        changed.notify_all()
        if len(queue) > CAPACITY:
            wait(queue[0].clock)


def fail(error: Exception) -> None:
    """Have the next kernel or wait raise an error, as it does after a fault on hardware."""
    if not _errors:
        _errors.append(error)


def raise_error() -> None:
    with changed:
        if _errors:
            raise _errors.pop()


def wait(clock: clocks.Clock, kind: Kind = Kind.REAL, seconds: float | None = None) -> bool:
    """Block until the tasks that `clock` waits for have ended. Return False on giving up."""
    is_over = True
    if _queues and (ahead := ahead_of(clock)):
        clock = dict(clock)
        if kind is Kind.OPTIONAL:
            seconds = 0 if any(task.is_overdue for task in ahead) else PATIENCE
        own = waits.Wait(kind, lambda: underway(clock))
        is_over = waits.block(own, lambda: not ahead_of(clock), seconds)
        for task in underway(clock) if kind is Kind.OPTIONAL else ():
            task.is_overdue = True
    if _errors:
        raise_error()
    return is_over


def keep(stream: clocks.Stream, storage: object) -> None:
    """Keep a storage alive until the work that is queued on a stream has ended."""
    if stream in _queues:
        with changed:
            if queue := _queues.get(stream):
                queue[-1].storages.append(storage)


def wait_for_users(storage: object) -> None:
    """Block until no task keeps a storage, whose memory is about to move."""
    for task in tasks() if _queues else ():
        if any(kept is storage for kept in task.storages):
            wait(task.clock, Kind.SIMULATED)


def synchronize(clock: clocks.Clock) -> None:
    """Block until a clock's tasks have ended, and order the host after them."""
    wait(clock)
    clocks.wait_on_host(clock)


def _next_task() -> Task | None:
    for task in ahead_of(None):
        if task.can_finish() if task.is_started else set(ahead_of(task.clock)) == {task}:
            return task
    return None


def _advance(task: Task) -> None:
    try:
        if not task.is_started:
            task.start()
            task.is_started = True
            return
        task.finish()
    except Exception as error:
        fail(error)
    with changed:
        queue = _queues[task.streams[0]]
        queue.popleft().storages.clear()
        if not queue:
            del _queues[task.streams[0]]
        for stream in task.streams:
            on_hold(stream.key, False)
        changed.notify_all()


def _work(running: threading.Lock) -> None:
    # Tensors that were made in inference mode can be written only in it.
    with torch.inference_mode():
        while True:
            with changed:
                task = changed.wait_for(_next_task)
            with running:  # for ever, once it has been stopped
                _advance(task)  # type: ignore[arg-type]
            del task  # its tensors must not live until the next task


@atexit.register
def _stop() -> None:
    """Stop the worker at exit, since Python crashes if it ends a thread inside torch's C++."""
    if _worker:
        _worker.pop().acquire()
        for task in tasks():
            for stream in task.streams:
                on_hold(stream.key, False)
        _queues.clear()


def _after_fork() -> None:
    for state in (_queues, _errors, _worker):
        state.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
