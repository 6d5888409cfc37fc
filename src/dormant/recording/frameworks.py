"""Wraps the rows of the call table that have a role, as the frameworks' modules are imported."""

import sys

from ..calls import Call
from ..events.effects import NOTHING
from .errors import watch_crashes
from .hooks.imports import AfterImport
from .hooks.rows import Rows
from .hooks.wrap import disguise, leave_traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .hooks.wrap import Function
    from .recorder import Recorder

CO_VARIADIC = 4 | 8  # the flags for *args and **kwargs
QUESTIONS = ("asks", "starts", "counts", "tests")  # the roles of calls that programs loop over


def _takes_no_arguments(function: "Function") -> bool:
    if type(function) is not type(_takes_no_arguments):
        return False
    code = function.__code__
    return not (code.co_argcount or code.co_kwonlyargcount or code.co_flags & CO_VARIADIC)


def _watched(function: "Function", call: Call, recorder: "Recorder", depth: int) -> "Function":
    """Return a wrapper that records the function's calls, results and failures.

    `depth` is the number of dormant's frames between the wrapper and the program.
    """
    names_device = call.role in ("selects", "enters")
    records_result = call.role in ("counts", "describes", "tests")

    def wrapper(*args: "Any", **kwargs: "Any") -> "Any":
        caller = sys._getframe(depth).f_back
        try:
            device = call.device_in(args, kwargs) if names_device else None
            is_wanted = not records_result and recorder.should_record(call, caller, device)
            if is_wanted and (effect := call.effect_on(device)) != NOTHING:
                recorder.called(call, effect, caller, device=device)
        except BaseException:  # after Ctrl-C, a call may be marked as seen and not yet written
            recorder.next_epoch()
            raise
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            recorder.failed(call, error, caller)
            leave_traceback(error)
            raise
        if records_result:
            recorder.answered(call, result, caller)
        return result

    return wrapper


def _with_fast_path(function: "Function", call: Call, recorder: "Recorder") -> "Function":
    """Return a wrapper that skips the recording once the call has repeated many times.

    Removing the wrapper or changing its code would be faster, but torch.compile would recompile.
    """
    watched = _watched(function, call, recorder, depth=2)
    route: Function

    def watch() -> "Any":
        nonlocal route
        epoch = recorder.epoch
        try:
            result = watched()
        except BaseException as error:
            leave_traceback(error)
            raise
        if recorder.can_skip_repeats(call):
            route = function
            if recorder.epoch is not epoch:  # another thread has begun one meanwhile
                route = watch
        return result

    def close_fast_path() -> None:
        nonlocal route
        route = watch

    def wrapper() -> "Any":
        try:
            return route()
        except BaseException as error:
            leave_traceback(error)
            raise

    route = watch
    recorder.at_next_epoch.append(close_fast_path)
    return wrapper


def _wrap(function: "Function", call: Call, recorder: "Recorder") -> "Function":
    if call.role in QUESTIONS and _takes_no_arguments(function):
        wrapper = _with_fast_path(function, call, recorder)
    else:
        wrapper = _watched(function, call, recorder, depth=0)
    if call.traced:
        from ..torch_compat import trace_past

        trace_past(wrapper, function)
    return disguise(wrapper, function)


def _is_wrapper(function: object) -> bool:
    return getattr(function, "__globals__", None) is globals()


class FrameworkWatcher:
    def __init__(self, recorder: "Recorder", imports: AfterImport) -> None:
        self.recorder = recorder
        self.rows = Rows(imports, self._watch)
        imports.add("torch", self._torch_imported)

    def _watch(self, owner: object, name: str, call: Call) -> None:
        member = getattr(owner, name)
        is_property = isinstance(member, property)
        function = member.fget if is_property else member
        try:
            if not _is_wrapper(function):
                wrapper = _wrap(function, call, self.recorder)
                setattr(owner, name, member.getter(wrapper) if is_property else wrapper)
        except (AttributeError, TypeError):
            self.recorder.journal.write("gap", kind="wrapper", name=call.name, stack=())

    def _torch_imported(self, torch: "Any") -> None:
        from ..torch_compat import cuda_device_count, register_device_module

        self.recorder.journal.write(
            "framework",
            name="torch",
            version=str(vars(torch).get("__version__")),
            cuda=cuda_device_count.exists(),
        )
        watch_crashes(self.recorder.journal)
        register = register_device_module.exists() and register_device_module.get()
        if register and not _is_wrapper(register):

            def register_and_watch(device_type: str, module: object) -> None:
                register(device_type, module)
                self.rows.visit_module(f"torch.{device_type}", module)

            register_device_module.replace(disguise(register_and_watch, register))
