"""Answers torch's queries about CUDA correctly, without starting the driver in this process."""

import functools
import os
import sys
import uuid
from collections.abc import Callable
from typing import Any

from .. import torch_compat
from ..calls import Call
from ..events.device import Device
from ..recording.journal import stack_from
from ..vendors import cuda_driver, torch_build, torch_probe
from ..vendors.catalogue import NVIDIA
from ..vendors.choice import vendor_of
from .guard import NO_ANSWER

PROPERTIES = """(lambda p: {
    "__repr__": repr(p),
    **{n: str(v) if n == "uuid" else v for n in dir(p) if n[0] != "_" for v in [getattr(p, n)]},
})(torch.cuda.get_device_properties(0))"""


def _cuda() -> Any:
    return sys.modules["torch.cuda"]


@functools.cache
def _ask_torch_in_a_child(expression: str, device_uuid: str | None) -> Any:
    """Evaluate an expression in a child that sees one GPU, for what NVML cannot answer."""
    environ = {**os.environ, "CUDA_VISIBLE_DEVICES": device_uuid or ""}
    found = torch_probe.evaluate(expression, environ)
    return NO_ANSWER if found is None else found


class _Uuid(str):
    """A UUID that prints as a string and has `bytes`, as torch's own does."""

    @property
    def bytes(self) -> list[int]:
        return list(uuid.UUID(self).bytes)


class Properties:
    """Stands in for torch's device properties, which only its C++ can make."""

    def __init__(self, index: int, device: Device) -> None:
        self._index, self._uuid = index, device.uuid
        if device.name and device.compute_capability:
            self.name = device.name
            self.major, self.minor = device.compute_capability

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch_compat.cuda_properties_class.get()

    def _all(self) -> dict[str, Any]:
        values = _ask_torch_in_a_child(PROPERTIES, self._uuid)
        if values is NO_ANSWER:
            _cuda().init()
            real = _cuda().get_device_properties(self._index)
            return {name: getattr(real, name) for name in dir(real)} | {"__repr__": repr(real)}
        return {name: _Uuid(value) if name == "uuid" else value for name, value in values.items()}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return self._all()[name]

    def __repr__(self) -> str:
        return str(self._all()["__repr__"])


def _count() -> int | None:
    """Return the number of visible GPUs, or None if torch might count differently.

    That is so for a build without CUDA, and for a driver that is too old for the build.
    """
    build = getattr(sys.modules.get("torch.version"), "cuda", None)
    if not build or not NVIDIA.inventory():
        return None
    needed = int(build.partition(".")[0])
    is_new_enough = NVIDIA.is_simulated or cuda_driver.version() // 1000 >= needed
    selection = NVIDIA.visible()
    return len(selection.devices) if is_new_enough and selection.certain else None


def _device(index: int) -> Device | None:
    is_certain = index in range(_count() or 0) and NVIDIA.has_certain_order()
    return NVIDIA.visible().devices[index] if is_certain else None


def _properties(device: object = None) -> object:
    index = torch_compat.cuda_device_index(device, optional=True)
    return Properties(index, found) if (found := _device(index)) else NO_ANSWER


def _is_bf16_supported(*args: object, **kwargs: object) -> object:
    device = _device(0)
    if device is None:
        return False if _count() == 0 else NO_ANSWER
    if (device.compute_capability or (0, 0)) >= (8, 0):
        return True
    # On older GPUs torch tries it out, and what it concludes depends on its version.
    given = f"*{tuple(map(bool, args))}, **{ ({name: bool(v) for name, v in kwargs.items()}) }"
    return _ask_torch_in_a_child(f"torch.cuda.is_bf16_supported({given})", device.uuid)


def _as_a_child_says(expression: str) -> Any:
    if not _count():
        return NO_ANSWER
    found = _ask_torch_in_a_child(expression, NVIDIA.visible().devices[0].uuid)
    # Return a copy, since the caller may change the list.
    return list(found) if isinstance(found, list) else found


def _current_device() -> object:
    if any(frame[3] == "torch.cuda.memory" for frame in stack_from(sys._getframe())):
        return NO_ANSWER  # torch.cuda.memory relies on this call to set up the allocator
    return 0 if _count() else NO_ANSWER  # choosing another would have started the driver


# torch answers its other questions, such as the name or the capability, through these.
ANSWERS: dict[str, Callable[..., object]] = {
    "torch.cuda.is_available": lambda: NO_ANSWER if (count := _count()) is None else count > 0,
    "torch.cuda.device_count": lambda: NO_ANSWER if (count := _count()) is None else count,
    "torch.cuda.current_device": _current_device,
    "torch.accelerator.current_device_index": _current_device,
    "torch.cuda.get_device_properties": _properties,
    "torch.cuda.is_bf16_supported": _is_bf16_supported,
    "torch.cuda.get_arch_list": lambda: _as_a_child_says("torch.cuda.get_arch_list()"),
    "torch.__config__.show": lambda: _as_a_child_says("torch.__config__.show()"),
}


def answer(call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """Return the call's result without starting the driver, or NO_ANSWER."""
    try:
        return ANSWERS[call.name](*args, **kwargs) if call.name in ANSWERS else NO_ANSWER
    except TypeError:  # wrong arguments, which torch itself should complain of
        return NO_ANSWER


def why_not(call: Call) -> str | None:
    """Return why a call must start the driver, or None if there is no driver to start."""
    vendor = vendor_of(call.backend)
    if vendor is None or not vendor.inventory() or torch_build.obstacle(vendor):
        return None
    if call.name not in ANSWERS:
        return "it needs the device itself"
    if vendor is NVIDIA and not NVIDIA.has_certain_order():
        return (
            "with mixed GPUs, only the driver knows their order. Set CUDA_DEVICE_ORDER=PCI_BUS_ID"
        )
    return "the answer is not certain without it"
