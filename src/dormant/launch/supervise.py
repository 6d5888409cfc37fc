"""Runs a command to its end, leaving it the streams, the terminal and the signals."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..errors import DormantError
from .watch import Watch

POLL_SECONDS = 0.1
GRACE_SECONDS = 5.0  # between asking a command to stop and killing it
LINGER_SECONDS = 2.0  # helpers such as multiprocessing's resource tracker outlive it briefly
FORWARDED = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2")
SENT_BY_TERMINAL = ("SIGINT", "SIGQUIT")


def start(watch: Watch, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, env=watch.environ, **options)
    except OSError as error:
        watch.discard()
        cause = "command not found" if isinstance(error, FileNotFoundError) else error.strerror
        raise DormantError(f"cannot run {command[0]}: {cause}") from error


def _wait_until(done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def stop(watch: Watch, process: "subprocess.Popen[bytes]", grace: float = GRACE_SECONDS) -> None:
    """End the command and every recorded process below it."""
    for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
        for pid in watch.living():
            if pid != process.pid:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
        process.send_signal(number)
        if _wait_until(lambda: process.poll() is not None and not watch.living(), grace):
            break
    process.wait()


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except (OSError, AttributeError):
        return False


@contextlib.contextmanager
def _collecting_signals(received: list[int]) -> Iterator[None]:
    numbers = [getattr(signal, name) for name in FORWARDED if hasattr(signal, name)]
    # What is ignored, as under nohup, stays ignored for the command as well.
    previous = {n: old for n in numbers if (old := signal.getsignal(n)) != signal.SIG_IGN}
    for number in previous:
        signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _let_stragglers_end(watch: Watch) -> None:
    """Wait for as long as they keep ending. A cluster's workers go one after another."""
    left = len(watch.living())
    while left and _wait_until(lambda: len(watch.living()) < left, LINGER_SECONDS):  # noqa: B023
        left = min(len(watch.living()), left - 1)


def _has_ended(process: "subprocess.Popen[bytes]") -> bool:
    return _wait_until(lambda: process.poll() is not None, POLL_SECONDS)


def supervise(
    watch: Watch,
    command: Sequence[str],
    timeout: float | None = None,
    found_an_error: Callable[[], bool] | None = None,
) -> int:
    """Run and record `command`. Returns its status, negative if a signal ended it."""
    received: list[int] = []
    stopped = None
    with _collecting_signals(received):
        process = start(watch, command, close_fds=False)
        began = time.monotonic()
        while not _has_ended(process):
            while received:
                number = received.pop(0)
                # The terminal has already sent these to the command itself.
                if not (signal.Signals(number).name in SENT_BY_TERMINAL and _in_foreground()):
                    process.send_signal(number)
            if timeout is not None and time.monotonic() - began > timeout:
                stopped = "timeout"
            elif found_an_error and found_an_error():
                stopped = "fail-fast"
            if stopped:
                stop(watch, process)
        _let_stragglers_end(watch)
        watch.finish(process.returncode, stopped, f"{timeout:g} s" if stopped == "timeout" else "")
    return process.returncode
