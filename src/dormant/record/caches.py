"""Follows a device count into a `functools` cache, whose later hits reach no framework."""

from .journal import Frame, stack_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType
    from typing import Any


class CountCache:
    """A cached function of no arguments, which counted the devices while it was being filled."""

    def __init__(self, function: "Any", backend: str, count: int, filled_by: "FrameType") -> None:
        self.function = function
        self.backend = backend
        self.count = count
        self.stack: tuple[Frame, ...] = stack_from(filled_by)
        self.hits, self.misses = function.cache_info()[:2]

    def holds_the_count(self) -> bool:
        """False once it has been cleared, and for one that keeps, say, only `count > 0`."""
        info = self.function.cache_info()
        if info.misses != self.misses or not info.currsize:
            return False
        value = self.function()
        self.hits = info.hits + 1
        return type(value) is int and value == self.count

    def answered_again(self) -> bool:
        return self.function.cache_info().hits > self.hits and self.holds_the_count()


def cached_callers(frame: "FrameType | None") -> "Iterator[Any]":
    while frame:
        code = frame.f_code
        if code.co_argcount + code.co_kwonlyargcount == 0:
            function = frame.f_globals.get(code.co_name)
            is_cache = type(function).__name__ == "_lru_cache_wrapper"
            if (
                is_cache
                and getattr(getattr(function, "__wrapped__", None), "__code__", None) is code
            ):
                yield function
        frame = frame.f_back
