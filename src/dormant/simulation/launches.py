"""Puts a kernel on a device's current stream."""

from collections.abc import Callable
from typing import Any

from .. import torch_compat
from .callers import current_line
from .ordering import clocks
from .ordering.races import Step
from .protocol import Backend

__tracebackhide__ = True  # for pytest

backends: dict[str, Backend] = {}  # by device type, once torch has initialised it
# Each is given a stream, and finishes what that has waited for but the simulation has put off.
before_kernel: list[Callable[[clocks.Stream], None]] = []


def current_stream(backend: Backend, index: int) -> clocks.Stream:
    backend.catch_up()
    stream = clocks.stream(backend.stream_key(index))
    stream.device = index
    return stream


def enqueue(backend: Backend, index: int, name: str) -> Step:
    """Count a kernel that is about to run. Raises where a launch on hardware would."""
    backend.launch(index)
    stream = current_stream(backend, index)
    for finish in before_kernel:
        finish(stream)
    return Step(stream, stream.advance(), name, current_line())


def unprofiled(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function whose operators are the simulation's, and not for a profile to show."""
    if not torch_compat.is_profiling():
        return function(*args)
    torch_compat.enable_record_function(False)
    try:
        return function(*args)
    finally:
        torch_compat.enable_record_function(True)
