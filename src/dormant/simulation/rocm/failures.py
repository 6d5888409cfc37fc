"""Records the errors that come of taking an AMD GPU for NVIDIA's.

No call of ours raises them: they come later, from None or from a library such as pynvml. So for a
short while after the program has asked for something that is absent, its frames are traced for an
exception. One that ends the process is looked at too.
"""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any

from ...analysis.cuda_version import NAME, fails_on_it
from ...hardware.simulated import NVIDIA_LIBRARIES
from ...model.frames import Frame
from ...record.errors import class_names, first_line
from ...record.journal import Journal, describe_frame

TRACED_EVENTS = 5000  # calls and lines, which take a few milliseconds
TRACES_OF_A_LINE = 10  # beyond that it is in a loop, and must not slow the program down

_thread = threading.local()
_traces: dict[tuple[str, int], int] = {}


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
    is_from_command = "CalledProcessError" in class_names(error)
    return "nvidia-smi" if is_from_command and "nvidia-smi" in str(error) else None


def _cause(error: BaseException, stack: list[Frame]) -> tuple[str, list[Frame]] | None:
    """Return what was absent, and the stack from the line that needed it. Innermost is first."""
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


def _record(error: BaseException, way: list[tuple[FrameType, int]], is_fatal: bool) -> None:
    stack = [Frame(*describe_frame(frame, line)) for frame, line in way]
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


def _count(frame: FrameType, event: str, argument: Any) -> None:
    _thread.events = getattr(_thread, "events", 0) + 1
    if _thread.events > TRACED_EVENTS and sys.gettrace() is _count:
        sys.settrace(None)


def _trace(frame: FrameType, event: str, argument: Any) -> Any:
    if event == "exception":
        _, error, traceback = argument
        way = [*reversed(list(walk_tb(traceback))), *list(walk_stack(frame))[1:]]
        _record(error, way, is_fatal=False)
    _count(frame, event, argument)
    return _trace


def _record_fatal() -> None:
    if error := getattr(sys, "last_value", None):
        _record(error, list(walk_tb(error.__traceback__))[::-1], is_fatal=True)


def watch(caller: FrameType) -> None:
    """Trace the program's own frames, unless a debugger or a coverage tool is tracing them."""
    if not _traces:
        atexit.register(_record_fatal)
    line = caller.f_code.co_filename, caller.f_lineno
    _traces[line] = _traces.get(line, 0) + 1
    if _traces[line] <= TRACES_OF_A_LINE and sys.gettrace() in (None, _count):
        _thread.events = 0
        for frame, number in walk_stack(caller):
            if _is_users(Frame(*describe_frame(frame, number))):
                frame.f_trace = _trace
        sys.settrace(_count)
