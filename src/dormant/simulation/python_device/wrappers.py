"""Wraps torch's functions, methods and classes so that torch still recognises them."""

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from ...recording.hooks.wrap import leave_traceback

Handler = Callable[..., Any]  # takes the original, and then the call's arguments
Converter = Callable[[Any], Any]


class _Builtin:
    """Wraps a function of torch's C++.

    It equals that function, since `__torch_function__` looks functions up in tables that may have
    been filled before or after the wrapping.
    """

    def __init__(self, original: Any, handler: Handler) -> None:
        functools.update_wrapper(self, original, updated=())
        self.original, self.handler = original, handler

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.handler(self.original, *args, **kwargs)
        except BaseException as error:
            leave_traceback(error)
            raise

    def __get__(self, instance: object, owner: object = None) -> Any:
        binds = instance is not None and hasattr(self.original, "__get__")
        return MethodType(self, instance) if binds else self

    def __eq__(self, other: object) -> bool:
        return bool(self.original == (other.original if isinstance(other, _Builtin) else other))

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> Any:
        return self.original.__reduce__()

    def __repr__(self) -> str:
        return repr(self.original)


def converting(positional: Converter | None = None, /, **keywords: Converter) -> Handler:
    """Return a handler that calls the original with some of its arguments replaced.

    `positional` converts every positional argument, and each of `keywords` the one of its name.
    This is how `--keep-going` and `transfer_to_npu` send a call that names CUDA to another device.
    """

    def handler(original: Any, /, *args: Any, **options: Any) -> Any:
        if positional:
            args = tuple(map(positional, args))
        for name, convert in keywords.items():
            if name in options:
                options[name] = convert(options[name])
        return original(*args, **options)

    return handler


def wrapped(original: Any, handler: Handler) -> Any:
    """Return a look-alike of the original that calls `handler(original, *args, **kwargs)`."""
    if not isinstance(original, FunctionType):
        return _Builtin(original, handler)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return handler(original, *args, **kwargs)
        except BaseException as error:
            leave_traceback(error)
            raise

    return wrapper


def proxy_class(original: Any, handler: Handler, also: tuple[type, ...] = ()) -> type:
    """Return a subclass whose construction calls `handler(original, *args, **kwargs)`.

    Instances of the original, and of the classes in `also`, count as its instances. A subclass
    that the program derives from it is constructed as usual.
    """

    class Proxy(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **options: Any) -> Any:
            if cls is proxy:
                return handler(original, *args, **options)
            return super().__call__(*args, **options)

        def __instancecheck__(cls, value: object) -> bool:
            if cls is proxy:
                return isinstance(value, (original, *also))
            return bool(super().__instancecheck__(value))

    proxy: type = Proxy(original.__name__, (original,), {"__module__": original.__module__})
    return proxy


def wrap(owner: object, names: "str | list[str]", handler: Handler) -> None:
    """Wrap each named attribute that the owner has. `names` is a list, or separated by spaces."""
    for name in names.split() if isinstance(names, str) else names:
        if original := getattr(owner, name, None):
            setattr(owner, name, wrapped(original, handler))
