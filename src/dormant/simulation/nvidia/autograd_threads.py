"""Lets autograd's device threads come to rest before Python ends.

Such a thread frees Python objects just after `backward()` has returned. If a busy host delays that
until Python is finalizing, the process aborts with "terminate called without an active exception".
"""

import atexit
import contextlib
import time
from pathlib import Path

MOST_LOOKS = 1000  # a daemon thread may be in the midst of a long backward pass


def _is_any_running() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # the thread has ended
            name, _, rest = (task / "stat").read_bytes().rpartition(b") ")
            if b"(pt_autograd" in name and rest.startswith(b"R"):
                return True
    return False


def _wait() -> None:
    for _ in range(MOST_LOOKS):
        time.sleep(0.001)  # which also gives up the GIL that they wait for
        if not _is_any_running():
            return


def wait_at_exit() -> None:
    atexit.register(_wait)
