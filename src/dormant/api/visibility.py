"""Chooses the visible devices, and checks that a process got them."""

import os
import sys
from collections.abc import Iterable, Sequence

from ..calls.errors import NOT_INITIALIZED
from ..errors import AlreadyInitializedError, DeviceError, NoSuchDeviceError
from ..events.device import Device
from ..vendors import cuda_driver, system, torch_build
from ..vendors.catalogue import NVIDIA, present
from ..vendors.choice import OVERRIDE, default_vendor, intended, override, vendor_of
from ..vendors.queries import devices as visible_devices
from ..vendors.vendor import Vendor
from .culprit import describe_driver_start

Wanted = int | str | Device


def describe(devices: Sequence[Device]) -> str:
    listed = ", ".join(f"{device.kind} device {device.physical_index}" for device in devices)
    return listed or "no device"


def _unnumbered(device: Device) -> Device:
    """Return the device without its index, which depends on what else is visible."""
    return device._replace(index=None)


def _find(wanted: Wanted, visible: Sequence[Device]) -> Device:
    if visible and not isinstance(wanted, (int, Device)):  # "cuda:1", or a torch.device
        wanted = str(wanted).removeprefix(f"{visible[0].kind}:")
    if isinstance(wanted, Device):
        matches = [device for device in visible if _unnumbered(device) == _unnumbered(wanted)]
    elif isinstance(wanted, str) and not wanted.isdecimal():
        prefixes = (wanted, f"GPU-{wanted}")  # torch prints a UUID without it
        matches = [d for d in visible if wanted and (d.uuid or "").startswith(prefixes)]
    else:
        matches = [device for device in visible if device.index == int(wanted)]
    if len(matches) != 1:
        cause = "matches several" if matches else "is not one"
        indices = f"0 to {len(visible) - 1}" if visible else "there are none"
        raise NoSuchDeviceError(f"{wanted!r} {cause} of the visible devices ({indices})")
    return matches[0]


def _listed(wanted: Wanted | Iterable[Wanted]) -> list[Wanted]:
    if isinstance(wanted, str):
        return [entry.strip() for entry in wanted.split(",") if entry.strip()]
    return list(wanted) if isinstance(wanted, Iterable) else [wanted]


def resolve(
    wanted: Wanted | Iterable[Wanted] | None, kind: str | None
) -> tuple[Vendor | None, list[Device]]:
    """Return the vendor and the visible devices that `wanted` names. None names them all."""
    entries = None if wanted is None else _listed(wanted)
    kind = kind or next((e.kind for e in entries or () if isinstance(e, Device)), None)
    vendor = vendor_of(kind) if kind else default_vendor()
    if vendor is None and not kind and entries is not None:  # DORMANT_ACCELERATOR=cpu hides none
        vendor = next(intended(), None)
    visible = visible_devices(vendor.kind) if vendor else []
    chosen = visible if entries is None else [_find(entry, visible) for entry in entries]
    if len(set(chosen)) < len(chosen):
        raise NoSuchDeviceError(f"{entries} names a device twice")
    return vendor, chosen


def set_visible_devices(devices: Wanted | Iterable[Wanted], kind: str | None = None) -> None:
    """Hide every device but these, from this process and its children.

    Args:
        devices: Indices, UUIDs or `Device` objects. An index counts among the devices that are
            visible now, so a mask from Slurm or a container is narrowed and never escaped. An
            empty list hides them all.
        kind: torch's device type, as for `dormant.devices()`.

    Raises:
        AlreadyInitializedError: The driver has already started with other devices.
        ValueError: One of the devices is not visible.

    Example:
        dormant.set_visible_devices([local_rank])  # "cuda" is now that GPU
    """
    vendor, chosen = resolve(devices, kind)
    if vendor is None:
        return
    if vendor.has_started() and chosen != visible_devices(vendor.kind):
        raise AlreadyInitializedError(
            f"too late to choose {describe(chosen)}: the driver has already started, with "
            f"{describe(visible_devices(vendor.kind))}. {describe_driver_start()}"
        )
    if not vendor.variables and len(chosen) != len(vendor.inventory()):
        raise DeviceError(f"{vendor.name} has no variable that hides a device")
    os.environ.update(vendor.variables_for(chosen))
    # Up to 2.3, torch would go on giving the old count.
    count = getattr(sys.modules.get("torch.cuda"), "device_count", None)
    if clear_cache := getattr(count, "cache_clear", None):
        clear_cache()


def _start_cuda() -> None:
    status = cuda_driver.start()
    if status == NOT_INITIALIZED:
        raise DeviceError(
            "this process cannot use CUDA, most likely because it was forked after the driver had "
            f"started. {describe_driver_start()}"
        )
    if status:
        variables = system.environment(NVIDIA.variables)
        raise DeviceError(f"the CUDA driver failed to start, with error {status} and {variables}")


def validate_devices(expected: Device | Iterable[Device] | None = None) -> list[Device]:
    """Check that a worker process has exactly the devices that it should, and return them.

    This starts NVIDIA's driver, since only the driver can tell.

    Args:
        expected: One or more of the parent's `dormant.devices()`. By default it is whatever the
            visibility variables now ask for.

    Raises:
        DeviceError: The worker has other devices or none, it was forked after the driver had
            started, or the driver is too old for the installed torch.

    Example:
        def worker(device):
            dormant.set_visible_devices(device)
            dormant.validate_devices(device)
    """
    devices = check_devices(expected)
    vendor = vendor_of(devices[0].kind) if devices else None
    if vendor and not override() and (cause := torch_build.driver_mismatch(vendor)):
        raise DeviceError(
            f"{cause}. If the program does not use torch, set {OVERRIDE}={vendor.kind}"
        )
    return devices


def check_devices(expected: Device | Iterable[Device] | None) -> list[Device]:
    """Do the work of `validate_devices`, without checking that torch can use the driver."""
    wanted = [expected] if isinstance(expected, Device) else list(expected or ())
    vendor = vendor_of(wanted[0].kind) if wanted else default_vendor() or next(present(), None)
    if vendor is None:
        return []
    was_up = vendor.has_started()
    if vendor is NVIDIA and NVIDIA.inventory():
        _start_cuda()
    actual = visible_devices(vendor.kind)
    if not wanted:
        asked = vendor.would_see()
        wanted = asked.devices if asked.certain else actual
    # Some vendors cannot reorder, so the order is not compared.
    if not actual or set(map(_unnumbered, actual)) != set(map(_unnumbered, wanted)):
        cause = f" Its driver was already up. {describe_driver_start()}" if was_up else ""
        raise DeviceError(
            f"process {os.getpid()} should have {describe(wanted)}, and has {describe(actual)}, "
            f"with {system.environment(vendor.variables)}.{cause}"
        )
    return actual
