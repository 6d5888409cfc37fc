"""A driver in Python, for the machines and the builds of torch that the native one cannot serve.

It keeps the same rules: it reads the variables once, a fork spoils it, each thread has a current
device, and the first use of a device makes a context there.
"""

import os
import threading
from collections.abc import Sequence

from ...calls.errors import NOT_INITIALIZED
from ...hardware import cuda_driver, simulated, system
from ...hardware.device import Device
from ...hardware.vendor import Vendor
from ...model.effects import CONTEXT
from .notes import record


class Driver:
    def __init__(self, vendor: Vendor) -> None:
        self.vendor = vendor
        self.devices: Sequence[Device] | None = None  # until it starts
        self.is_spoiled = False
        self.contexts: set[int] = set()
        self._thread = threading.local()
        self._used_with: object = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        self.is_spoiled = bool(self.devices)

    def start(self) -> Sequence[Device]:
        """The devices that it sees."""
        if self.devices is None:
            if simulated.vendor_name():
                environ = system.environment(self.vendor.variables)
                simulated.environ_at_start.setdefault(self.vendor.name, environ)
            else:  # the native driver is here as well, and other libraries go by that
                self.is_spoiled = cuda_driver.start() == NOT_INITIALIZED
            self.devices = () if self.is_spoiled else self.vendor.visible().devices
        return self.devices

    def device(self, index: int) -> Device:
        devices, kind = self.start(), self.vendor.kind.upper()
        if self.is_spoiled:
            raise RuntimeError(f"{kind} error: initialization error")
        if not devices:
            raise RuntimeError(f"No {kind} devices are available")
        if index not in range(len(devices)):
            raise RuntimeError(f"{kind} error: invalid device ordinal")
        return devices[index]

    @property
    def current(self) -> int:
        return getattr(self._thread, "current", 0)

    def select(self, index: int) -> None:
        self.device(index)
        self._thread.current = index

    def use(self, index: int, commits: bool = False) -> None:
        """Work on a device. `commits` is for putting data there."""
        self.device(index)
        backend = self.vendor.kind
        # As in the native recorder, a use is news again once a variable has changed.
        environ = [os.environ.get(name) for name in self.vendor.variables]
        if commits and environ != self._used_with:
            self._used_with = environ
            record("call", name="_allocate", backend=backend, effect=CONTEXT, commits=True)
        if index not in self.contexts:
            self.contexts.add(index)
            record("context", backend=backend, device=index, named=index != 0)
