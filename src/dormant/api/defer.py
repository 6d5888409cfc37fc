"""Implements `defer_init()` and `dormant run --defer-init`.

The second loads this module into a program that has barely started, so imports wait until needed.
"""

import os
import sys

from ..calls import Call
from ..recording.hooks.imports import IMPORTS_IN_PROGRESS
from ..recording.journal import stack_from
from .guard import NO_ANSWER, Guard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..events.frames import Frame
    from .block import Block


class _Defer(Guard):
    def __init__(self) -> None:
        self.has_warned = False

    def is_on(self) -> bool:
        from ..vendors.queries import is_initialized

        return not is_initialized()

    def answer(self, call: Call, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> object:
        if call.backend != "cuda" or not self.is_on():
            return NO_ANSWER
        from .answers import answer

        return answer(call, args, kwargs)

    def on_driver_start(self, call: Call) -> None:
        from .answers import why_not

        if not self.has_warned and self.is_on() and (reason := why_not(call)):
            self.has_warned = True
            from .culprit import note_start

            culprit = note_start()
            _warn(
                f"{culprit.frame} starts the driver despite defer_init(): {reason}", culprit.frame
            )

    def __enter__(self) -> None:
        self.was_on = self.is_on()
        self.install()

    def __exit__(self, *exception: object) -> None:
        self.uninstall()
        if self.was_on and not self.is_on() and not self.has_warned:
            from .culprit import describe_driver_start, find_culprit

            message = (
                f"native code started the driver despite defer_init(). {describe_driver_start()}"
            )
            _warn(message, find_culprit().frame)


def _warn(message: str, frame: "Frame") -> None:
    import warnings

    warnings.warn_explicit(message, RuntimeWarning, frame.path, frame.line)


class _DeferImports(_Defer):
    def is_on(self) -> bool:
        if not super().is_on():
            self.uninstall()  # the driver has started, so torch need not be intercepted any more
            return False
        stack = stack_from(sys._getframe()) if IMPORTS_IN_PROGRESS else ()
        return any(path.startswith("<frozen importlib.") for path, *_ in stack)


def defer_imports() -> None:
    """Apply `defer_init()` to every import from now on."""

    def before_fork() -> None:
        if "torch" in sys.modules:
            from ..vendors import cuda_driver

            cuda_driver.before_fork()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before_fork)
    _DeferImports().install()


def defer_init() -> "Block":
    """Answer torch's queries about CUDA devices correctly, without starting the driver.

    Use it as a context manager or a decorator, around the import of a package that asks too early.
    It applies to every thread. If the answer is not certain, or the code really needs the device,
    the real call runs and a RuntimeWarning names the line.

    Example:
        with dormant.defer_init():
            import package_that_calls_is_available
    """
    from .block import Block

    return Block(_Defer)
