"""Forks a process that cleans up if dormant is killed."""

import contextlib
import os
import shutil
import signal
from collections.abc import Iterator

from .undo import Undo
from .watch import processes_recorded_under


def _clean_up_if_parent_dies(
    pipe: int, prefix: str, temporary: str | None, undo: Undo | None
) -> None:
    os.setsid()  # a signal to dormant's whole group must not reach it
    os.closerange(0, pipe)  # or whoever reads dormant's output would wait for this process too
    os.closerange(pipe + 1, os.sysconf("SC_OPEN_MAX"))
    if os.read(pipe, 1):
        return
    while pids := list(processes_recorded_under(prefix)):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    if undo:
        undo.run()
    if temporary:
        shutil.rmtree(temporary, ignore_errors=True)


@contextlib.contextmanager
def guarded(prefix: str, temporary: str | None = None, undo: Undo | None = None) -> Iterator[None]:
    """Kill the recorded processes and clean up, if this process dies inside the block."""
    if not hasattr(os, "fork") or not os.path.isdir("/proc/self"):
        yield
        return
    reading, writing = os.pipe()
    if not (guardian := os.fork()):
        try:
            _clean_up_if_parent_dies(reading, prefix, temporary, undo)
        finally:
            os._exit(0)
    os.close(reading)
    try:
        yield
    finally:
        with contextlib.suppress(OSError), open(writing, "wb") as pipe:
            pipe.write(b"\0")
        with contextlib.suppress(ChildProcessError):  # as when SIGCHLD is ignored
            os.waitpid(guardian, 0)
