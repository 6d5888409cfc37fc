"""Implements `forbid_init()`."""

import threading
import warnings

from ..calls import Call
from ..errors import EarlyInitError
from ..events.frames import NOWHERE
from ..rules.shared.stacks import innermost
from ..vendors.queries import is_initialized
from .block import Block
from .culprit import caller_stack, describe_driver_start, find_culprit, known_start_line, note_start
from .guard import Guard

ADVICE = (
    "Move it into a function that runs when the device is needed, ask dormant.is_available() "
    "instead, or import it under dormant.defer_init()."
)


class _Forbid(Guard):
    may_raise = True

    def __enter__(self) -> None:
        stack = caller_stack()
        self.block = innermost(stack) or NOWHERE
        self.depth = max(len(stack) - 1, 0)
        self.thread = threading.get_ident()
        self.error: EarlyInitError | None = None
        self.had_started = is_initialized()
        if self.had_started:
            message = (
                f"forbid_init() can catch nothing, as the driver is up. {describe_driver_start()}"
            )
            warnings.warn_explicit(message, RuntimeWarning, self.block.path, self.block.line)
        else:
            self.install()

    def on_driver_start(self, call: Call) -> None:
        is_ours = threading.get_ident() == self.thread
        # Another thread must not be interrupted, so the error is raised in __exit__.
        if not is_ours:
            note_start()
        culprit = find_culprit(self.depth if is_ours else 0)
        where = "inside forbid_init()" if is_ours else "from another thread, during forbid_init()"
        error = EarlyInitError(
            f"{culprit.frame} starts the {call.backend.upper()} driver {where}:\n"
            f"{culprit.explain()}\n{ADVICE}",
            culprit.frame.path,
            culprit.frame.line,
        )
        self.error = self.error or error
        if is_ours:
            raise error

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.uninstall()
        if isinstance(error, (EarlyInitError, KeyboardInterrupt)) or self.had_started:
            return
        if self.error:  # the program caught the error, or raised another in its place
            raise self.error
        if is_initialized():
            frame = known_start_line() or self.block
            raise EarlyInitError(
                f"native code started the driver inside forbid_init() at {self.block}. "
                + describe_driver_start(),
                frame.path,
                frame.line,
            )


def forbid_init() -> Block:
    """Raise EarlyInitError if the block, or the decorated function, starts the driver.

    A call into torch is stopped before it starts anything, on a machine with no GPU too. If the
    program catches the error, it is raised again when the block ends. A start from native code or
    from another thread also raises then.

    Example:
        with dormant.forbid_init():
            import mypackage
    """
    return Block(_Forbid)
