"""Watches what the program does with a pinned tensor while a copy to or from it is underway.

For that time the tensor's class is a subclass, so no other operation on the CPU pays anything.
"""

import atexit
import contextlib
import functools
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ... import torch_compat
from ...recording.hooks.wrap import disguise
from ...recording.tracebacks import without_our_frames
from ..callers import Line, current_line, current_stack, programs_frame, stack_of
from ..gaps import record_gap
from ..operators.host import tensors_in
from . import aliases, clocks, races

# These give out the values, and some would also show the class.
READS = {"item", "tolist", "equal", "allclose", "is_nonzero", "__contains__", "__array__"}
READS |= {"__bool__", "__int__", "__float__", "__complex__", "__index__"}
SHOW_THE_CLASS = {"__repr__", "__format__", "__reduce_ex__", "__deepcopy__"}
AUGMENTED = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
WRITES = {"__setitem__", *(f"__i{name}__" for name in AUGMENTED)}
CHANGE_NO_VALUE = {"requires_grad_", "detach_", "share_memory_", "resize_", "set_", "t_"}
CHANGE_NO_VALUE |= {"squeeze_", "unsqueeze_", "transpose_", "as_strided_", "__get__", "__set__"}
BY_INDEX = {"__getitem__", "__setitem__", "index_select", "gather", "take"}

_watched = WeakIdKeyDictionary()  # each tensor, with what brings the clocks up to date
_downloads: weakref.WeakKeyDictionary[Any, Line] = weakref.WeakKeyDictionary()  # by storage


def _intercept(
    cls: type, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
) -> Any:
    kwargs = kwargs or {}
    if not {*PLAIN, torch.Tensor}.issuperset(types):  # another subclass must get its turn
        for tensor in list(_watched):
            _release(tensor)
        return function(*args, **kwargs)
    with torch_compat.without_subclasses():
        return _call(function, args, kwargs)


class Tensor(torch.Tensor):  # type: ignore[misc]
    __torch_function__: Any = classmethod(_intercept)


class Parameter(torch.nn.Parameter):  # type: ignore[misc]
    __torch_function__: Any = classmethod(_intercept)

    def __new__(cls, *args: Any, **options: Any) -> Any:
        return torch.nn.Parameter(*args, **options)  # as for `type(parameter)(data)`


PLAIN = {Tensor: torch.Tensor, Parameter: torch.nn.Parameter}


def watch(tensor: Any, catch_up: Callable[[], None]) -> None:
    """Watch a tensor, and every other that shares its storage."""
    _follow_new_parameters_and_swaps()
    with torch_compat.without_torch_function():
        for each in aliases.tensors_over(tensor):
            if type(each) is torch.Tensor:
                each.__class__ = Tensor
            # A model that is uploaded from pinned memory keeps the class of its parameters.
            elif type(each) is torch.nn.Parameter and races.is_in_use(each, only_writes=True):
                each.__class__ = Parameter
            else:
                continue
            _watched[each] = catch_up


def note_download(target: Any, line: Line) -> None:
    _follow_assignments()
    _downloads[target.untyped_storage()] = line


def _catch_up_for(value: object) -> Callable[[], None] | None:
    return _watched.get(value) if type(value) in PLAIN else None


@contextlib.contextmanager
def _handing_on(*moves: tuple[Any, Any]) -> Iterator[None]:
    """Move the watch along with the memory, for each tensor that is given another's."""
    catch_ups = [_catch_up_for(source) for _, source in moves]
    with torch_compat.without_torch_function():
        for target, _ in moves:
            _release(target)
            aliases.forget(target)
    yield
    for (target, _), catch_up in zip(moves, catch_ups, strict=True):
        if catch_up:
            watch(target, catch_up)


@functools.cache
def _follow_new_parameters_and_swaps() -> None:
    create, swap = torch.nn.Parameter.__new__, torch.utils.swap_tensors

    def create_parameter(cls: type, data: Any = None, *args: Any, **options: Any) -> Any:
        catch_up = _catch_up_for(data)
        if type(data) in PLAIN:  # torch would take it for a custom subclass
            with torch_compat.without_subclasses():
                data = data.detach()
        parameter = create(cls, data, *args, **options)
        if catch_up:
            watch(parameter, catch_up)
        return parameter

    def swap_tensors(t1: Any, t2: Any) -> None:
        with _handing_on((t1, t2), (t2, t1)):  # torch refuses a tensor that has a weak reference
            swap(t1, t2)

    torch.nn.Parameter.__new__ = staticmethod(disguise(create_parameter, create))
    torch.utils.swap_tensors = disguise(swap_tensors, swap)


@functools.cache
def _follow_assignments() -> None:
    """Wrap `tensor.data = ...`, with which `Module.to` hands a download to a parameter."""
    assign = torch.Tensor.__setattr__

    def set_attribute(tensor: Any, name: str, value: Any) -> Any:
        if name != "data":
            return assign(tensor, name, value)
        with _handing_on((tensor, value)):
            return assign(tensor, name, value)

    torch.Tensor.__setattr__ = without_our_frames(set_attribute)


@atexit.register
def _check_downloads() -> None:
    """Record a gap for each copy to the host whose memory only unwatched tensors can reach."""
    if _downloads:
        with torch_compat.without_torch_function():
            watched = {id(tensor.untyped_storage()) for tensor in list(_watched)}
        for storage, line in list(_downloads.items()):
            if id(storage) not in watched:
                record_gap("download", stack=stack_of(line))
        _downloads.clear()


def _release(tensor: Any) -> None:
    if _watched.pop(tensor, None):
        tensor.__class__ = PLAIN[type(tensor)]
        _downloads.pop(tensor.untyped_storage(), None)


def _release_finished() -> None:
    _check_downloads()
    if _watched:
        with torch_compat.without_torch_function():
            for tensor in list(_watched):
                if not races.is_in_use(tensor):
                    _release(tensor)


clocks.after_host_wait.append(_release_finished)


def _shares_storage(one: Any, other: Any) -> bool:
    is_plain = one.layout is torch.strided and one.is_cpu
    return is_plain and one.untyped_storage() is other.untyped_storage()


def _call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    given = list(tensors_in([args, list(kwargs.values())]))
    catch_up = next((_watched[tensor] for tensor in given if tensor in _watched), None)
    if catch_up:
        catch_up()
    watched = [tensor for tensor in given if tensor in _watched]
    for tensor in watched if name in SHOW_THE_CLASS else ():
        _release(tensor)
    result = function(*args, **kwargs)
    results = list(tensors_in(result))
    # With a device's tensor it is a kernel or a copy, which is on a stream and is seen there.
    if catch_up and watched and all(tensor.is_cpu for tensor in given + results):
        for part in results:
            if any(_shares_storage(part, tensor) for tensor in watched):
                watch(part, catch_up)
        if name == "numpy":
            return _follow_array(watched[0], result, catch_up)
        _note_uses(name, args, kwargs, watched, results)
    return result


def _calls_underway(frame: FrameType | None) -> list[tuple[int, int]]:
    return [(id(each), each.f_lasti) for each, _ in traceback.walk_stack(frame)] if frame else []


def _follow_array(tensor: Any, array: Any, catch_up: Callable[[], None]) -> Any:
    """Return the array to give the program for `tensor.numpy()`, and report its early uses.

    A read by compiled code cannot be seen. If the function that made the array frees it before any
    wait, that function has read it too soon. If it was handed on, it may have been dropped unread,
    so only a gap is recorded.
    """
    from . import arrays

    is_reported = False
    maker = programs_frame(sys._getframe(1))
    call = _calls_underway(maker and maker.f_back)[:1]

    def report(copy: races.Step, fields: dict[str, Any]) -> None:
        nonlocal is_reported
        is_reported = True
        races.report(copy, fields)

    def on_use(name: str, writes: bool) -> None:
        catch_up()
        if tensor in _watched:
            step = races.Step(clocks.HOST, 0, name, current_line(), "host")
            with torch_compat.without_torch_function():
                races.use(step, tensor, writes, is_partial=True, on_race=report)

    def report_unless_awaited(copy: races.Step, fields: dict[str, Any]) -> None:
        catch_up()
        if is_reported or clocks.HOST.is_after(copy.stream, copy.time):
            return
        if set(call) <= set(_calls_underway(sys._getframe())):
            races.report(copy, fields)
        else:
            record_gap("array", stack=fields["stack"])

    def when_it_goes(copy: races.Step, fields: dict[str, Any]) -> None:
        weakref.finalize(array, report_unless_awaited, copy, fields)

    def check_for_writes(stack: object) -> None:
        catch_up()
        with torch_compat.without_torch_function():
            aliases.check_uploads(tensor, "host", stack)

    weakref.finalize(array, check_for_writes, current_stack()).atexit = False
    _downloads.pop(tensor.untyped_storage(), None)  # the array has a limit of its own
    step = races.Step(clocks.HOST, 0, "numpy", current_line(), "array")
    races.use(step, tensor, writes=False, on_race=when_it_goes)
    return arrays.watch(array, on_use) if races.is_in_use(tensor, only_writes=True) else array


def _is_read_by_address(name: str) -> bool:
    """Return True if safetensors asks for an address, from which its compiled code will save."""
    line = current_line() if name == "data_ptr" else None
    return line is not None and line[2].partition(".")[0] == "safetensors"


def _note_uses(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], watched: list[Any], results: list[Any]
) -> None:
    if name in CHANGE_NO_VALUE or name.startswith("new") or name.endswith("_like"):
        return
    if name == "to" or name.endswith("_as"):  # the other tensor gives only a dtype or a shape
        watched = [tensor for tensor in watched if tensor is args[0]]
    is_in_place = name in WRITES or (name.endswith("_") and not name.endswith("__"))
    written = list(tensors_in(args[0] if is_in_place and args else kwargs.get("out")))
    step = races.Step(clocks.HOST, 0, name.strip("_"), current_line(), "host")
    for tensor in watched:
        is_partial = name in BY_INDEX or name.startswith(("index_", "scatter", "masked_", "put"))
        if any(tensor is target for target in written):
            if name == "__setitem__" and _shares_storage(part := tensor[args[1]], tensor):
                tensor, is_partial = part, False
            races.use(step, tensor, writes=True, is_partial=is_partial)
            aliases.forget_uploads(tensor)
        elif (
            name in (*READS, *SHOW_THE_CLASS)
            or written
            or _is_read_by_address(name)
            or any(not _shares_storage(part, tensor) for part in results)
        ):
            races.use(step, tensor, writes=False, is_partial=is_partial)
