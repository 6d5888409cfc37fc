"""Works out which physical devices a recorded process could see, from its variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from ...events.device import Device
from ...events.run import Run

# Where the hardware could not be listed, values are compared as if there were this many devices.
UNLISTED_DEVICES = 16


@dataclass(frozen=True)
class View:
    """The visible devices, by physical index; or the raw value, where only a driver can tell."""

    devices: tuple[int, ...] | str

    def __str__(self) -> str:
        if isinstance(self.devices, str):
            return self.devices
        noun = "devices" if len(self.devices) > 1 else "device"
        return f"{noun} {','.join(map(str, self.devices))}" if self.devices else "no device"

    @property
    def count(self) -> int | None:
        return None if isinstance(self.devices, str) else len(self.devices)


@cache
def _unlisted(kind: str) -> list[Device]:
    return [Device(kind=kind, physical_index=index) for index in range(UNLISTED_DEVICES)]


class Visibility:
    """Interprets one backend's variables, such as CUDA_VISIBLE_DEVICES, on a recorded machine."""

    def __init__(self, run: Run, backend: str) -> None:
        from ...vendors.catalogue import BUILT_IN  # only now: every command loads the rules

        candidates = [vendor for vendor in BUILT_IN if vendor.kind == backend]
        listed = [vendor for vendor in candidates if vendor.name in run.devices]
        present = [vendor for vendor in listed if run.devices[vendor.name]]
        self._vendor = vendor = next(iter(present or listed or candidates), None)
        # This is None if the hardware could not be listed.
        self._installed = run.devices.get(vendor.name) if vendor else None
        self.backend = backend
        is_amd = vendor is not None and vendor.torch_build == "hip"
        self.driver = f"the {'ROCm' if is_amd else backend.upper()} driver"
        self.variables = vendor.variables if vendor else ()
        self.variable = self.variables[0] if self.variables else "the visible devices"

    def view(self, environ: Mapping[str, str]) -> View:
        """Return the devices that the driver would see if it started with `environ`."""
        if self._vendor is None:
            return View("unknown devices")
        value = environ.get(self.variable)
        if self._installed is None and (value is None or not value.replace(",", "").isdecimal()):
            return View("all devices" if value is None else repr(value))
        installed = _unlisted(self._vendor.kind) if self._installed is None else self._installed
        selection = self._vendor.select(list(installed), dict(environ))
        if not selection.certain and not selection.devices:
            return View(repr(value))
        return View(tuple(device.physical_index for device in selection.devices))

    def right_count(self, environ: Mapping[str, str]) -> int | None:
        """Return what an uncached `device_count()` would give before the driver starts."""
        if self._vendor:
            environ = self._vendor.as_torch_counts(dict(environ))
        return self.view(environ).count

    def first_model(self, environ: Mapping[str, str]) -> str | None:
        """Return the product name of the default device."""
        names = {device.physical_index: device.name for device in self._installed or ()}
        devices = self.view(environ).devices
        return names.get(devices[0]) if devices and isinstance(devices, tuple) else None
