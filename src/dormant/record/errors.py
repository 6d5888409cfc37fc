"""What an exception says, and where it came from."""

import sys

from ..calls.errors import NO_CUDA_ERRORS
from .journal import Frame, Journal, describe_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def class_names(error: BaseException) -> list[str]:
    """The names by which an `except` can catch it."""
    return [kind.__name__ for kind in type(error).__mro__[:-1]]


def raised_at(error: BaseException) -> tuple[BaseException, list[Frame]]:
    """The root of an error that was caught and raised as another, with the whole way to it."""
    way: list[tuple[FrameType, int]] = []
    root, visited = error, set()
    cause: BaseException | None = error
    while cause and (step := cause.__traceback__) and id(cause) not in visited:
        frames = [frame for frame, _ in way]
        if way and step.tb_frame not in frames:
            break
        del way[frames.index(step.tb_frame) if way else 0 :]
        while step:
            way.append((step.tb_frame, step.tb_lineno))
            step = step.tb_next
        visited.add(id(cause))
        root, cause = cause, cause.__cause__
    return root, [describe_frame(frame, line) for frame, line in reversed(way)]


def record_fatal_error(journal: Journal) -> None:
    """At exit. Some ways to ask for CUDA, such as torch.Generator, pass no call that is wrapped."""
    error = getattr(sys, "last_value", None)
    if isinstance(error, (RuntimeError, AssertionError, AttributeError, TypeError)):
        root, stack = raised_at(error)
        if any(words in str(root) for words in NO_CUDA_ERRORS):
            journal.write(
                "failure", name="torch", message=first_line(root), fatal=True, stack=stack
            )
