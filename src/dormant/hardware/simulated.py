"""Devices that are simulated in Python alone, and so have no library or file to be found by."""

import os
import sys

from .device import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

VARIABLE = "DORMANT_PYTHON_DEVICES"

# Each vendor's variables when its driver started. It is kept on `sys`, because the simulation and
# the program may each have loaded a copy of this module.
environ_at_start: dict[str, dict[str, str]] = vars(sys).setdefault("_dormant_started", {})


def describe(vendor: str, devices: "Sequence[Device]") -> str:
    """The value for VARIABLE."""
    fields = (
        (d.kind, d.name, d.uuid or "", d.total_memory, *(d.compute_capability or ()))
        for d in devices
    )
    return ";".join([vendor, *(",".join(map(str, entry)) for entry in fields)])


def vendor_name() -> str:
    return os.environ.get(VARIABLE, "").partition(";")[0]


def devices() -> list[Device]:
    entries = (entry.split(",") for entry in os.environ[VARIABLE].split(";")[1:])
    return [
        Device(
            kind=kind,
            physical_index=index,
            name=name,
            uuid=uuid or None,
            total_memory=int(memory),
            compute_capability=(int(capability[0]), int(capability[1])) if capability else None,
        )
        for index, (kind, name, uuid, memory, *capability) in enumerate(entries)
    ]
