"""Records the exceptions that end a process."""

import sys

from ..calls.errors import KNOWN_ERRORS
from .hooks.wrap import disguise, leave_traceback
from .journal import Frame, Journal, describe_frame
from .tracebacks import hide_our_frames, is_about_a_device, is_our_fault, traceback_entries

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def class_names(error: BaseException) -> list[str]:
    """Return the names of the error's class and its bases, by which an `except` can catch it."""
    return [kind.__name__ for kind in type(error).__mro__[:-1]]


def raised_at(error: BaseException) -> tuple[BaseException, list[Frame]]:
    """Follow `raise ... from` to the first error, and return it with its whole stack."""
    entries: list[TracebackType] = []
    root, visited = error, set()
    cause: BaseException | None = error
    while cause and (steps := traceback_entries(cause)) and id(cause) not in visited:
        frames = [entry.tb_frame for entry in entries]
        if entries and steps[0].tb_frame not in frames:
            break
        entries[frames.index(steps[0].tb_frame) if entries else 0 :] = steps
        visited.add(id(cause))
        root, cause = cause, cause.__cause__
    return root, [describe_frame(entry.tb_frame, entry.tb_lineno) for entry in reversed(entries)]


def record_crash(journal: Journal, error: BaseException | None, is_fatal: bool = True) -> None:
    """Record an error that ends the process.

    Some ways to ask for CUDA, such as torch.Generator, pass no call that is wrapped. The text of
    an error that is not about a device stays out of the recording, since it can hold secrets.
    """
    if isinstance(error, SystemExit):  # as torch.multiprocessing.spawn ends a worker that fails
        error = error.__context__ if error.code else None
    if isinstance(error, Exception):
        root, stack = raised_at(error)
        # An `__exit__`, such as that of a graph capture, may fail only because its body has.
        is_at_an_exit = any(function == "__exit__" for _, _, function, _, _ in stack)
        first = root.__context__
        if is_at_an_exit and first and is_about_a_device(first, first_line(first)):
            root, stack = raised_at(first)
        message = first_line(root)
        details = {"message": message} if is_about_a_device(root, message) and is_fatal else {}
        journal.write(
            "crash", name=type(root).__name__, is_ours=is_our_fault(root), **details, stack=stack
        )
        if any(words in str(root) for words in KNOWN_ERRORS):
            journal.write("failure", name="torch", message=message, fatal=is_fatal, stack=stack)


# A child of multiprocessing notes its Ctrl-C here, since `sys.last_value` is not set in it.
_interrupted_children: "list[object]" = []


def is_dying() -> bool:
    """Return True if an uncaught error is ending the process.

    pytest too keeps a test's error in `sys.last_value`, but with only a part of its traceback.
    """
    error = getattr(sys, "last_value", None)
    return error is not None and getattr(sys, "last_traceback", None) is error.__traceback__


def is_interrupted() -> bool:
    """Return True if Ctrl-C is ending the process, or is being handled in this thread."""
    errors = sys.exc_info()[1], getattr(sys, "last_value", None)
    return bool(_interrupted_children) or any(isinstance(e, KeyboardInterrupt) for e in errors)


def install_excepthook(journal: Journal) -> None:
    """Install an excepthook that hides dormant's frames, and records a crash without torch."""
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: object) -> None:
        if "torch" not in sys.modules:
            record_crash(journal, error)
        hide_our_frames(error)
        show(kind, error, error.__traceback__)

    sys.excepthook = disguise(excepthook, show)


def watch_crashes(journal: Journal) -> None:
    """Record uncaught errors at exit, and in multiprocessing's children.

    Call it after torch is imported, which has then loaded `atexit` and `multiprocessing`.
    """
    import atexit
    from multiprocessing.process import BaseProcess

    def bootstrap(process: "Any", *args: object, **kwargs: object) -> object:
        """Record the child's error, since multiprocessing prints it and exits without `atexit`."""
        run = process.run

        def run_and_record() -> None:
            try:
                run()
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    _interrupted_children.append(process)
                record_crash(journal, error)
                leave_traceback(error)
                hide_our_frames(error)
                raise

        process.run = run_and_record
        return original(process, *args, **kwargs)

    original = BaseProcess._bootstrap  # type: ignore[attr-defined]
    BaseProcess._bootstrap = disguise(bootstrap, original)  # type: ignore[attr-defined]

    @atexit.register
    def record_the_last_error() -> None:
        record_crash(journal, getattr(sys, "last_value", None), is_dying())
