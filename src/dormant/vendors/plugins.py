"""Loads the vendors that other packages add through the entry point group `dormant.vendors`."""

import os
import sys
import warnings

from ..events.device import Device
from .grammar import Selection
from .vendor import Vendor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GROUP = "dormant.vendors"


class Plugin(Vendor):
    """Adapts an object that has `kind` and `devices()`. docs/vendors.md has the rest."""

    def __init__(self, name: str, provider: "Any") -> None:
        super().__init__()
        self.name, self.kind, self._devices = name, str(provider.kind), provider.devices
        self.backend = getattr(provider, "backend", self.backend)
        self.torch_package = getattr(provider, "torch_package", None)

    def installed(self) -> list[Device]:
        try:
            return list(self._devices())
        except Exception as error:
            warnings.warn(
                f"the vendor {self.name!r} failed to list devices: {error!r}", stacklevel=1
            )
            return []

    def visible(self, detailed: bool = False) -> Selection:
        return Selection(self.installed())


def _is_mentioned() -> bool:
    """Return True if any installed package names the entry point group.

    This avoids importing importlib.metadata, which takes longer than starting Python.
    """
    for folder in sys.path:
        try:
            names = os.listdir(folder or ".")
        except OSError:
            continue
        for name in names:
            if name.endswith((".dist-info", ".egg-info")):
                try:
                    with open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                        if GROUP.encode() in file.read():
                            return True
                except OSError:
                    continue
    return False


def load() -> list[Vendor]:
    if not _is_mentioned():
        return []
    from importlib.metadata import entry_points

    vendors: list[Vendor] = []
    for entry in entry_points(group=GROUP):
        try:
            vendors.append(Plugin(entry.name, entry.load()))
        except Exception as error:
            warnings.warn(f"the vendor {entry.name!r} failed to load: {error!r}", stacklevel=1)
    return vendors
