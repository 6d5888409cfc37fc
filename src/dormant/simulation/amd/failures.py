"""Records the errors of a program that takes an AMD GPU for NVIDIA's.

dormant does not raise them: they come later, from a None in `torch.version.cuda` or from a library
such as pynvml. So each error is examined where it is reported: when it ends the process or a
thread, or when its traceback is formatted, as test runners and multiprocessing's workers do.
"""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Iterator
from traceback import TracebackException, walk_tb
from typing import Any

from ...events.frames import Frame
from ...recording.errors import class_names, first_line
from ...recording.hooks.wrap import disguise
from ...recording.journal import Journal, describe_frame
from ...rules.shared.cuda_version import NAME, fails_on_it
from ...vendors.simulated import NVIDIA_LIBRARIES

_examined: set[tuple[object, ...]] = set()  # so that an error in a loop is analysed only once


def _is_users(frame: Frame) -> bool:
    is_ours = frame.package in ("dormant", "_dormant")
    return not (is_ours or frame.is_installed or frame.is_standard_library)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _missing_file(error: BaseException) -> str | None:
    """Return NVIDIA's library or command, if the error says that it is not there."""
    if isinstance(error, OSError):
        file = os.path.basename(str(error.filename or str(error).partition(": cannot open")[0]))
        return file if file.startswith(NVIDIA_LIBRARIES) or file == "nvidia-smi" else None
    if "DynamicLibNotFoundError" in class_names(error):  # from cuda-python's loader
        return "driver library"
    is_from_command = "CalledProcessError" in class_names(error)
    return "nvidia-smi" if is_from_command and "nvidia-smi" in str(error) else None


def _cause(error: BaseException, stack: list[Frame]) -> tuple[str, list[Frame]] | None:
    """Return what was missing, and the stack from the line that needed it, innermost first."""
    for depth, frame in enumerate(stack):
        if "None" in str(error) and fails_on_it(frame, error, is_raised_deeper=depth > 0):
            return NAME, stack[depth:]
    # An error that the program raises in its `except` is its own way to say so.
    stack = [f for f in stack if not f.is_standard_library and f.package != "_dormant"]
    is_passed_on = stack and stack[0].is_installed
    causes = _chain(error) if is_passed_on else [error]
    if not (file := next(filter(None, map(_missing_file, causes)), None)):
        return None
    # The line to change is the one that calls a binding such as pynvml.
    callers = [f for f in stack if f.module != stack[0].module] if is_passed_on else stack
    return file, callers or stack


def _record(error: object, is_fatal: bool = False) -> None:
    """Record an error as a failure, if it came of something that an AMD machine lacks."""
    if not isinstance(error, BaseException):
        return
    stack = [Frame(*describe_frame(*place)) for place in walk_tb(error.__traceback__)][::-1]
    key = type(error), *stack
    if not is_fatal and (key in _examined or not any(map(_is_users, stack))):
        return
    _examined.add(key)
    try:
        found = _cause(error, stack)
    except Exception:  # from the error's own __str__. It would take the error's place
        return
    if found and (prefix := os.environ.get("DORMANT_RECORD")):
        Journal(prefix).write(
            "failure",
            name=found[0],
            backend="rocm",
            message=first_line(error),
            exception=class_names(error),
            fatal=is_fatal,
            stack=[frame[:5] for frame in found[1]],
        )


@functools.cache
def watch() -> None:
    """Examine each error that is reported from now on."""
    summarise, report_in_thread = TracebackException.__init__, threading.excepthook

    def record_and_summarise(
        self: Any, exc_type: Any, exc_value: Any, *args: Any, **options: Any
    ) -> None:
        _record(exc_value)
        summarise(self, exc_type, exc_value, *args, **options)

    def record_and_report(failure: threading.ExceptHookArgs) -> None:
        _record(failure.exc_value)
        report_in_thread(failure)

    TracebackException.__init__ = disguise(record_and_summarise, summarise)  # type: ignore[method-assign]
    threading.excepthook = record_and_report
    atexit.register(lambda: _record(getattr(sys, "last_value", None), is_fatal=True))
