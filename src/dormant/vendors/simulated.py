"""Passes simulated devices in a variable, where no library or file shows them."""

import os
import sys

from ..events.device import Device

VARIABLE = "DORMANT_PYTHON_DEVICES"
# Those that the native simulation stands in for.
NVIDIA_LIBRARIES = ("libcudart.so", "libcuda.so", "libnvidia-ml.so")


def register_driver(driver: object) -> None:
    """Store the Python driver on `sys`, which every copy of dormant in the process shares."""
    vars(sys)["_dormant_driver"] = driver


def environ_at_start() -> dict[str, str] | None:
    """Return the variables that the driver in Python read, or None if it has not started."""
    return getattr(vars(sys).get("_dormant_driver"), "environ_at_start", None)


def describe(vendor: str, devices: list[Device]) -> str:
    """Return the value of VARIABLE that describes these devices."""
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
