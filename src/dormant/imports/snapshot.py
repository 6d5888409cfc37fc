"""Forks the process between imports, so that each copy can go on to a different module.

An ordinary fork will not do once the driver has started: the driver and torch both refuse the
child. A fork that runs no fork handlers goes unnoticed by them. That is sound only for a simulated
driver, all of whose state is in the process's own memory.
"""

import ctypes
import os
import stat

from ..events.effects import NOTHING, QUERY
from ..recording import recorder
from ..recording.threads import thread_frames

OPENMP_LIBRARIES = (b"libgomp", b"libomp", b"libiomp")
OMP_PAUSE_SOFT = 1
ACCOUNT = "/memfd:dormant-account-"  # the simulation's count of memory. A copy opens its own

_fork_without_handlers = None
if hasattr(ctypes.CDLL(None), "_Fork"):  # from glibc 2.34 on
    _fork_without_handlers = getattr(ctypes.PyDLL(None), "dormant_fork_without_handlers", None)


def _has_touched_the_driver() -> bool:
    with open(recorder.current.journal.path, "rb") as journal:
        events = journal.read()
    harmless = sum(events.count(f'"effect":"{effect}"'.encode()) for effect in (NOTHING, QUERY))
    return events.count(b'"effect":"') > harmless


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _has_a_file_to_read() -> bool:
    """Return True if a file, pipe or socket is open for reading, which copies would share."""
    for name in os.listdir("/proc/self/fd"):
        link = f"/proc/self/fd/{name}"  # its own mode is that of the descriptor
        is_readable = os.path.exists(link) and os.lstat(link).st_mode & stat.S_IRUSR
        if int(name) <= 2 or not is_readable or os.readlink(link).startswith(ACCOUNT):
            continue
        if not stat.S_ISCHR(os.stat(link).st_mode):
            return True
    return False


def is_possible() -> bool:
    """Return True if a copy of the process would behave as the process does."""
    if thread_frames() or _has_children() or _has_a_file_to_read():
        return False
    is_simulated = "DORMANT_MACHINE" in os.environ
    return bool(is_simulated and _fork_without_handlers) or not _has_touched_the_driver()


def stop_thread_pools() -> None:
    """Stop OpenMP's and OpenBLAS's threads, for which a forked copy would wait for ever.

    The pools start again when they are needed.
    """
    if len(os.listdir("/proc/self/task")) == 1:
        return
    with open("/proc/self/maps", "rb") as maps:
        paths = {line.split(maxsplit=5)[-1].rstrip() for line in maps}
    for path in paths:
        if os.path.basename(path).startswith(OPENMP_LIBRARIES):
            library = ctypes.CDLL(os.fsdecode(path))
            if hasattr(library, "omp_pause_resource_all"):
                library.omp_pause_resource_all(OMP_PAUSE_SOFT)
    if (child := os.fork()) == 0:  # OpenBLAS stops its own in a fork handler
        os._exit(0)
    os.waitpid(child, 0)


def fork() -> int:
    """Fork as `os.fork` does, but without running fork handlers if glibc allows it."""
    if _fork_without_handlers is None:
        return os.fork()
    recorder.current.before_fork()
    child: int = _fork_without_handlers()
    if child < 0:
        raise OSError("cannot fork")
    if child == 0:
        recorder.current.after_fork_in_child()
    return child
