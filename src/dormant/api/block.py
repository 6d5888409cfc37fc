"""Lets a guard be used as a context manager and as a decorator."""

import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class Block:
    """Makes a fresh guard for each entry, so one object can be nested and shared by threads."""

    def __init__(self, guarded: Callable[[], AbstractContextManager[None]]) -> None:
        self._guarded = guarded
        self._entered = threading.local()

    def __enter__(self) -> None:
        manager = self._guarded()
        manager.__enter__()
        vars(self._entered).setdefault("managers", []).append(manager)

    def __exit__(self, *exception: object) -> None:
        self._entered.managers.pop().__exit__(*exception)

    def __call__(self, function: F) -> F:
        is_generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if inspect.isclass(function) or is_generator:
            raise TypeError(
                f"cannot guard {function!r} as a decorator: use a `with` block inside it"
            )

        # A coroutine's body runs only after the call has returned.
        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            with self._guarded():
                return await function(*args, **kwargs)

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self._guarded():
                return function(*args, **kwargs)

        wrapper = coroutine if inspect.iscoroutinefunction(function) else plain
        return cast(F, functools.wraps(function)(wrapper))
