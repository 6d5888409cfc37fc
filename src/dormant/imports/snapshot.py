"""Copies the process in the middle of its imports, so that it can go on in several ways.

An ordinary fork will not do once the driver has started: the driver and torch both refuse the
child. A fork that runs no fork handlers goes unnoticed by them. That is sound only for a simulated
driver, all of whose state is in the process's own memory.
"""

import ctypes
import os
import sys

from ..model.effects import NOTHING, QUERY
from ..record import recorder

_fork_without_handlers = None
if hasattr(ctypes.CDLL(None), "_Fork"):  # from glibc 2.34 on
    _fork_without_handlers = getattr(ctypes.PyDLL(None), "dormant_fork_without_handlers", None)


def _has_touched_the_driver() -> bool:
    with open(recorder.current.journal.path, "rb") as journal:
        events = journal.read()
    harmless = sum(events.count(f'"effect":"{effect}"'.encode()) for effect in (NOTHING, QUERY))
    return events.count(b'"effect":"') > harmless


def is_possible() -> bool:
    """Whether a copy of the process would behave as the process does."""
    if len(sys._current_frames()) > 1:  # it would lack the other threads
        return False
    is_simulated = "DORMANT_MACHINE" in os.environ
    return bool(is_simulated and _fork_without_handlers) or not _has_touched_the_driver()


def stop_thread_pools() -> None:
    """Libraries such as OpenBLAS stop their threads for an ordinary fork, until next needed."""
    if len(os.listdir("/proc/self/task")) > 1:
        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)


def fork() -> int:
    """As `os.fork`."""
    if _fork_without_handlers is None:
        return os.fork()
    recorder.current.before_fork()
    child: int = _fork_without_handlers()
    if child < 0:
        raise OSError("cannot fork")
    if child == 0:
        recorder.current.after_fork_in_child()
    return child
