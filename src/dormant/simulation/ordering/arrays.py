"""Watches what the program does with a NumPy array that a copy from the device is still filling.

NumPy cannot change an array's class, so the program is given a view whose class is a subclass.
"""

from collections.abc import Callable
from typing import Any

import numpy

OnUse = Callable[[str, bool], None]  # is given the function's name, and whether it writes

# NumPy's operators and reductions come through `__array_ufunc__`.
SPECIAL_METHODS = (
    *("__getitem__", "__setitem__", "__contains__", "__repr__", "__str__", "__format__"),
    *("__bool__", "__int__", "__float__", "__complex__", "__index__"),
    *("__copy__", "__deepcopy__", "__reduce_ex__"),
)
WRITES = {"__setitem__", "fill", "put"}
NEED_NO_VALUES = {"shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj"}
NEED_NO_VALUES |= {"may_share_memory", "shares_memory", "setflags", "to_device"}


class ndarray(numpy.ndarray):
    on_use: OnUse | None

    def __array_finalize__(self, source: object) -> None:
        self.on_use = getattr(source, "on_use", None)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        return _call(ufunc.__name__, getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        # NumPy's own method goes straight to the implementation, whatever arguments are left.
        def run(*args: Any, **options: Any) -> Any:
            return super(ndarray, self).__array_function__(function, types, args, options)

        return _call(function.__name__, run, args, options)


def watch(array: Any, on_use: OnUse | None) -> Any:
    """Return a view of an array that calls `on_use` when its values are used."""
    view = array.view(ndarray)
    view.on_use = on_use
    return view


def _plain(value: Any, found: list[tuple[ndarray, Any]]) -> Any:
    """Return the value with a plain view for each watched array, and add both to `found`."""
    if type(value) in (list, tuple):
        return type(value)(_plain(item, found) for item in value)
    if isinstance(value, ndarray):
        found.append((value, value := numpy.asarray(value)))
    return value


def _is_view(result: Any, array: Any) -> bool:
    if type(result) in (list, tuple):
        return bool(result) and all(_is_view(item, array) for item in result)
    is_array = isinstance(result, numpy.ndarray)
    return is_array and (not result.size or numpy.may_share_memory(result, array))


def _call(name: str, function: Any, args: Any, options: dict[str, Any]) -> Any:
    found: list[tuple[ndarray, Any]] = []
    args, options = _plain(args, found), {k: _plain(v, found) for k, v in options.items()}
    result = function(*args, **options)
    if name in NEED_NO_VALUES or name.endswith("_like"):
        return result
    for array, plain in found:
        is_output = "out" in options and _is_view(options["out"], plain)
        if is_output or not _is_view(result, plain):
            if array.on_use:
                array.on_use(name.strip("_"), is_output or (name in WRITES and plain is args[0]))
        elif type(result) is numpy.ndarray and result is not plain:
            result = watch(result, array.on_use)
    return next((array for array, plain in found if result is plain), result)


def _watched_method(name: str) -> Callable[..., Any]:
    def method(*args: Any, **options: Any) -> Any:
        return _call(name, getattr(numpy.ndarray, name), args, options)

    return method


for _name in dir(numpy.ndarray):
    if _name in SPECIAL_METHODS or (_name[0] != "_" and callable(getattr(numpy.ndarray, _name))):
        setattr(ndarray, _name, _watched_method(_name))
