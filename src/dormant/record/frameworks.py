"""Wraps the rows of the call table that have a role, as torch's modules are imported."""

import os
import sys

from ..calls import CALLS, NVML_SWITCH, PLUGIN_BACKENDS, QUERY, Call
from .dynamo import hide_recorder
from .wrap import disguise, is_wrapper, leave_traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from .imports import ImportWatcher
    from .recorder import Recorder
    from .wrap import Function


def _device_index(call: Call, args: "tuple[Any, ...]", kwargs: "dict[str, Any]") -> int | None:
    device = args[0] if args else kwargs.get("device")
    if call.role == "enters":
        device = getattr(device, "idx", None)
    elif isinstance(device, str):
        device = int(number) if (number := device.partition(":")[2]).isdecimal() else None
    elif type(device).__name__ == "device":
        device = getattr(device, "index", None)
    return device if type(device) is int and device >= 0 else None


def _wrap(function: "Function", call: Call, recorder: "Recorder") -> "Function":
    names_device = call.role in ("selects", "enters")
    noted_by_result = call.role in ("counts", "describes", "tests")
    can_be_switched = call.name == "torch.cuda.is_available"

    def wrapper(*args: "Any", **kwargs: "Any") -> "Any":
        caller = sys._getframe().f_back
        if not noted_by_result and recorder.may_be_news(
            call, caller, device := _device_index(call, args, kwargs) if names_device else None
        ):
            is_switched = can_be_switched and os.environ.get(NVML_SWITCH) == "1"
            recorder.called(call, QUERY if is_switched else call.effect, caller, device=device)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            recorder.failed(call, error, caller)
            leave_traceback(error)
            raise
        if noted_by_result:
            recorder.answered(call, result, caller)
        return result

    if call.name.startswith("torch.accelerator."):  # torch.compile traces into these
        vars(wrapper)["_torchdynamo_inline"] = function
    return disguise(wrapper, function)


class TorchWatcher:
    def __init__(self, recorder: "Recorder") -> None:
        self.recorder = recorder

    def attach(self, imports: "ImportWatcher") -> None:
        # Each as soon as it has run, before other modules can take references to its functions.
        for name in ("cuda", "xpu", "accelerator", "autograd", "__config__"):
            imports.after_import(f"torch.{name}", self._builtin_imported)
        for name in PLUGIN_BACKENDS.values():
            imports.after_import(name, self._plugin_imported)
        imports.after_import("torch", self._torch_imported)
        imports.after_import("torch._dynamo.eval_frame", hide_recorder)

    def _builtin_imported(self, module: "ModuleType") -> None:
        if module.__name__ == "torch.xpu":
            if not getattr(module, "_is_compiled", bool)():
                return
            self._watch("torch._C", sys.modules.get("torch._C"))
        self._watch(module.__name__, module)

    def _plugin_imported(self, module: "ModuleType") -> None:
        for backend, name in PLUGIN_BACKENDS.items():
            if name == module.__name__:
                self._watch(f"torch.{backend}", module)

    def _torch_imported(self, torch: "Any") -> None:
        members = vars(torch)
        self.recorder.journal.write(
            "framework",
            name="torch",
            version=str(members.get("__version__")),
            cuda=hasattr(members.get("_C"), "_cuda_getDeviceCount"),
        )
        for backend in PLUGIN_BACKENDS:
            self._watch(f"torch.{backend}", members.get(backend))
        register = members.get("_register_device_module")
        if register and not is_wrapper(register):

            def register_and_watch(device_type: str, module: object) -> None:
                register(device_type, module)
                self._watch(f"torch.{device_type}", module)

            torch._register_device_module = disguise(register_and_watch, register)

    def _watch(self, namespace: str, module: object) -> None:
        for call in CALLS.values():
            if call.role and call.name.startswith(f"{namespace}."):
                *parents, name = call.name.removeprefix(f"{namespace}.").split(".")
                owner = getattr(module, parents[0], None) if parents else module
                function = getattr(owner, name, None)
                if callable(function) and not is_wrapper(function):
                    self._replace(owner, name, _wrap(function, call, self.recorder), call)

    def _replace(self, owner: object, name: str, wrapper: "Function", call: Call) -> None:
        try:
            setattr(owner, name, wrapper)
        except (AttributeError, TypeError):
            self.recorder.journal.write("gap", kind="wrapper", name=call.name, stack=())
