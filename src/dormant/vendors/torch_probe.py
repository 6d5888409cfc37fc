"""Asks torch for what no file or management library shows.

A question starts a driver, so a short-lived child process puts it. That takes as long as importing
torch does.
"""

import os
import sys

from ..events.device import Device
from . import cuda_driver, system, torch_build
from .vendor import Vendor

_answers: dict[str, list[Device]] = {}


def has_windows_driver() -> bool:
    """Return True if Windows owns the GPUs, as under WSL too. sysfs then shows none."""
    return sys.platform == "win32" or system.can_open("/dev/dxg")


def evaluate(expression: str, environ: dict[str, str]) -> object:
    """Return the literal that an expression gives in a child that imports torch, or None."""
    path = [entry for entry in sys.path if isinstance(entry, str)]  # imports ignore the others
    code = f"import sys; sys.path[:] = {path!a}; import torch; print(); print(ascii({expression}))"
    return cuda_driver.ask_python(["-c", code], environ)


def _ask(vendor: Vendor) -> list[Device]:
    environ = {name: value for name, value in os.environ.items() if name not in vendor.variables}
    module = f"torch.{vendor.kind}"
    properties = f"map({module}.get_device_properties, range({module}.device_count()))"
    answer = evaluate(f"[(each.name, each.total_memory) for each in {properties}]", environ)
    if not isinstance(answer, list):
        import warnings

        message = f"torch is built for {vendor.name} GPUs, and failed when asked to list them"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return []
    return [
        Device(kind=vendor.kind, physical_index=index, name=name, total_memory=memory)
        for index, (name, memory) in enumerate(answer)
    ]


def installed(vendor: Vendor) -> list[Device]:
    """Return the devices that torch sees with no variable set, if it is built for the vendor."""
    if vendor.name not in _answers:
        _answers[vendor.name] = _ask(vendor) if vendor.torch_build in torch_build.version() else []
    return _answers[vendor.name]
