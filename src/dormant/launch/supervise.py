"""Runs a command to its end, leaving it the streams, the terminal and the signals."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..errors import DormantError
from ..recording.journal import launcher_address, mark_incomplete
from .watch import Watch

POLL_SECONDS = 0.1
GRACE_SECONDS = 5.0  # between asking a command to stop and killing it
LINGER_SECONDS = 2.0  # helpers such as multiprocessing's resource tracker outlive it briefly
FORWARDED = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2")
SENT_BY_TERMINAL = ("SIGINT", "SIGQUIT")

Command = subprocess.Popen[bytes]


def start(watch: Watch, command: Sequence[str], **options: Any) -> Command:
    try:
        return subprocess.Popen(command, **{"env": watch.environ, **options})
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


def _have_ended(commands: Sequence[Command]) -> bool:
    return None not in [command.poll() for command in commands]


def stop(watch: Watch, *commands: Command, grace: float = GRACE_SECONDS) -> None:
    """End the commands and every recorded process below them."""
    for number in (signal.SIGTERM, getattr(signal, "SIGKILL", signal.SIGTERM)):
        for pid in set(watch.living()) - {command.pid for command in commands}:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        for command in commands:
            command.send_signal(number)
        if _wait_until(lambda: _have_ended(commands) and not watch.living(), grace):
            break
    for command in commands:
        command.wait()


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
def _listening_for_lost_events(watch: Watch) -> Iterator[None]:
    """Mark the recording as incomplete if a process that cannot reach it reports a loss."""
    with contextlib.ExitStack() as stack:
        listener = None
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # a sandbox may allow no socket
                listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
                listener.bind(launcher_address(watch.prefix))
        yield
        with contextlib.suppress(BlockingIOError):
            if listener and listener.recv(1, socket.MSG_DONTWAIT):
                mark_incomplete(watch.prefix)


def _wait_for_stragglers(watch: Watch) -> set[int]:
    """Wait for the command's leftover processes while they keep ending, and return the rest.

    A cluster's workers, for example, end one after another.
    """
    left: set[int] = set()

    def search() -> set[int]:
        return {*watch.living(), *watch.processes_with_our_environment()}

    def count() -> int:
        nonlocal left
        # A daemon that forks and ends during one search leaves a child for the next to find.
        left = search() or search()
        return len(left)

    fewest = count()
    while left and _wait_until(lambda: count() < fewest, LINGER_SECONDS):  # noqa: B023
        fewest = len(left)
    return left


def _forward(number: int, commands: Sequence[Command]) -> None:
    # The terminal has already sent these to the commands themselves.
    if not (signal.Signals(number).name in SENT_BY_TERMINAL and _in_foreground()):
        for command in commands:
            command.send_signal(number)


def _first_failure(commands: Sequence[Command]) -> int:
    return next(filter(None, (command.returncode for command in commands)), 0)


def supervise(
    watch: Watch,
    command: Sequence[str],
    timeout: float | None = None,
    found_an_error: Callable[[], bool] | None = None,
    nodes: Sequence[Mapping[str, str]] = (),
    meanwhile: Callable[[], object] = tuple,
) -> int:
    """Run and record `command`, once in each environment of `nodes` if there are any.

    It calls `meanwhile` once the command has started. Returns the status of the first to fail,
    negative if a signal ended it.
    """
    received: list[int] = []
    stopped = None
    with _collecting_signals(received), _listening_for_lost_events(watch):
        commands = [start(watch, command, close_fds=False, env=e) for e in nodes or [watch.environ]]
        began, status = time.monotonic(), 0
        meanwhile()
        while not _wait_until(lambda: _have_ended(commands), POLL_SECONDS):
            while received:
                _forward(received.pop(0), commands)
            if status := _first_failure(commands):  # the other nodes would wait for it for minutes
                _wait_until(lambda: _have_ended(commands), GRACE_SECONDS)
            elif timeout is not None and time.monotonic() - began > timeout:
                stopped = "timeout"
            elif found_an_error and found_an_error():
                stopped = "fail-fast"
            if stopped or status:
                stop(watch, *commands)
        status = status or _first_failure(commands)
        detail = f"{timeout:g} s" if stopped == "timeout" else ""
        others = _wait_for_stragglers(watch)
        if others and watch.undo:  # they could overwrite files after the dry run has restored them
            stop(watch)
        watch.finish(status, stopped, detail, others)
    return status
