"""Defines the base class of the vendors."""

import sys

from .. import torch_compat
from ..events.device import Device
from . import simulated, system
from .grammar import Selection, as_list, read_undocumented_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_DEVICES = 1024  # a larger count is a garbled file


class Vendor:
    """Lists one vendor's devices, and interprets its visibility variables."""

    name: str
    kind: str  # torch's device type
    backend = "gloo"  # for torch.distributed
    variables: tuple[str, ...] = ()  # all that bear on visibility; the usual one comes first
    torch_build: str | None = None  # the field of torch.version that a build for it sets
    torch_package: str | None = None  # the package that adds it to torch
    often_integrated = False  # many a laptop has one that nobody means to compute on
    unconfirmed = ""  # what is assumed about it

    def __init__(self) -> None:
        self.clear_cache()

    # What each vendor defines

    def installed(self) -> list[Device]:
        """Return every device, whatever the variables say. This must not start the driver."""
        raise NotImplementedError

    def select(self, installed: list[Device], environ: dict[str, str]) -> Selection:
        """Return the devices that the driver would see if it started with these variables.

        By default the first variable is a list of numbers, which ends at a bad entry.
        """
        value = environ.get(self.variables[0]) if self.variables else None
        return read_undocumented_list(value, installed)

    def variables_for(self, devices: list[Device]) -> dict[str, str]:
        """Return the variables' values that would make exactly these devices visible."""
        return dict.fromkeys(self.variables[:1], as_list(devices))

    def as_torch_counts(self, environ: dict[str, str]) -> dict[str, str]:
        """Return the variables that torch's `device_count()` reads before the driver starts."""
        return environ

    def driver_mismatch(self, build: dict[str, str]) -> str | None:
        """Return why the driver cannot run the torch that has these fields in torch.version."""
        return None

    def has_started(self) -> bool:
        if self.is_simulated:
            return simulated.environ_at_start() is not None
        return self.torch_is_initialized() or torch_compat.is_in_bad_fork(self.torch_module())

    # What all vendors share

    def clear_cache(self) -> None:
        """Clear what was cached about the hardware."""
        self._inventory: list[Device] | None = None
        self._latest: tuple[dict[str, str], Selection] | None = None
        self._frozen: Selection | None = None

    def numbered(self, count: int, name: str | None = None) -> list[Device]:
        count = count if count <= MAX_DEVICES else 0
        return [Device(kind=self.kind, physical_index=i, name=name) for i in range(count)]

    def torch_module(self) -> "Any":
        """Return `torch.<kind>`, or None if the program has not imported it."""
        return getattr(sys.modules.get("torch"), "__dict__", {}).get(self.kind)

    def torch_is_initialized(self) -> bool:
        is_initialized = getattr(self.torch_module(), "is_initialized", None)
        return bool(is_initialized and is_initialized())

    @property
    def is_simulated(self) -> bool:
        """Return True if the devices are simulated in Python.

        The native simulation counts as real.
        """
        return simulated.vendor_name() == self.name

    def inventory(self) -> list[Device]:
        """Return `installed()`, which is cached because hardware does not change."""
        if self._inventory is None:
            self._inventory = simulated.devices() if self.is_simulated else self.installed()
        return self._inventory

    def would_see(self) -> Selection:
        """Return the devices that the driver would see if it started now."""
        environ, latest = system.environment(self.variables), self._latest
        if latest is None or latest[0] != environ:
            latest = self._latest = environ, self.select(self.inventory(), environ)
        return latest[1]

    def visible(self, detailed: bool = False) -> Selection:
        """Return the devices that the driver sees, or would see if it started now.

        Without `detailed`, only their number has to be right.
        """
        if self._frozen is None and self.inventory() and self.has_started():
            self._frozen = self.at_start()
        return self._frozen or self.would_see()

    def at_start(self) -> Selection:
        """Return the devices that the driver saw when it started.

        torch tells how many, but not which, so this looks for a value of the variable that fits.
        """
        if self.is_simulated:
            return self.select(self.inventory(), simulated.environ_at_start() or {})
        earlier = [self._latest[1]] if self._latest else []
        now = self.would_see()
        if not self.torch_is_initialized():
            return now
        count = self.torch_module().device_count()
        fitting = [seen for seen in (now, *earlier) if len(seen.devices) == count]
        reason = "the variable changed after the driver had started"
        return fitting[0] if fitting else Selection(self.inventory()[:count], reason, certain=False)

    def current_index(self) -> int:
        return int(self.torch_module().current_device()) if self.torch_is_initialized() else 0
