"""Runs a command to its end, leaving it the streams, the terminal and the signals."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..errors import DormantError
from ..record.journal import break_seal, launcher_address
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


@contextlib.contextmanager
def _listening_for_losses(watch: Watch) -> Iterator[None]:
    """Break the seal on behalf of a process that could not."""
    with contextlib.ExitStack() as stack:
        listener = None
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # a sandbox may allow no socket
                listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
                listener.bind(launcher_address(watch.prefix))
        yield
        with contextlib.suppress(BlockingIOError):
            if listener and listener.recv(1, socket.MSG_DONTWAIT):
                break_seal(watch.prefix)


def _let_stragglers_end(watch: Watch) -> set[int]:
    """Wait for as long as they keep ending: a cluster's workers go one after another.

    Returns those that stay.
    """
    left: set[int] = set()

    def search() -> set[int]:
        return {*watch.living(), *watch.heirs()}

    def count() -> int:
        nonlocal left
        # A daemon that forks and ends during one search leaves a child for the next to find.
        left = search() or search()
        return len(left)

    fewest = count()
    while left and _wait_until(lambda: count() < fewest, LINGER_SECONDS):  # noqa: B023
        fewest = len(left)
    return left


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
    with _collecting_signals(received), _listening_for_losses(watch):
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
        detail = f"{timeout:g} s" if stopped == "timeout" else ""
        watch.finish(process.returncode, stopped, detail, _let_stragglers_end(watch))
    return process.returncode
