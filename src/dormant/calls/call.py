"""Defines a row of the call table."""

from ..events.effects import NOTHING, QUERY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Switch:
    """An environment variable that, at `value`, reduces a call to `effect`.

    `is_on` says whether the running program has set it.
    """

    def __init__(self, variable: str, value: str, effect: str, is_on: "Callable[[], bool]") -> None:
        self.variable = variable
        self.value = value
        self.effect = effect
        self.is_on = is_on


class Call:
    """What dormant knows about one framework call.

    `name` is the dotted name. For a method, a colon marks where the module ends.

    `role` has the recorder and the guards wrap the function. A row without one reaches a row that
    has one, or the driver itself. Any wrapper may change the program, so there are few.

        starts      torch's own start-up of the backend; after it, counts come from the driver
        asks        puts a question to the driver
        wakes       starts the driver in passing, with no interest in its devices
        counts      returns the number of devices
        describes   returns a device's properties
        tests       says whether the backend has started, so that code can avoid starting it
        selects     makes its argument the current device
        enters      makes a device current for the length of a `with` block
        computes    puts data on a device
        joins       connects to a cluster, whose workers may have been started elsewhere
        connects    makes a process group; only its failure is recorded

    `runtime` names a framework whose own runtime the call starts, with or without a driver.
    `needs_device` is false if the call also returns on a machine that has none.
    `deferrable` is true if it does not start the driver under `defer_init()`.
    `takes_device_type` is true if it does nothing unless its first argument names an accelerator.
    `traced` is true if torch.compile traces into the function, and so must see past a wrapper.
    """

    def __init__(
        self,
        name: str,
        effect: str,
        role: str = "",
        *,
        backend: str = "cuda",
        runtime: str = "",
        switch: Switch | None = None,
        needs_device: bool = True,
        deferrable: bool = False,
        takes_device_type: bool = False,
        traced: bool = False,
    ) -> None:
        self.name = name.replace(":", ".")
        self.module = name.rpartition(":" if ":" in name else ".")[0]
        self.effect = effect
        self.role = role
        self.backend = backend
        self.runtime = runtime
        self.switch = switch
        self.needs_device = needs_device
        self.deferrable = deferrable
        self.takes_device_type = takes_device_type
        self.traced = traced

    @property
    def is_harmless(self) -> bool:
        """Return True if the call neither starts the driver nor breaks a later fork."""
        return self.effect in (NOTHING, QUERY)

    def device_in(self, args: "tuple[object, ...]", kwargs: "dict[str, object]") -> int | None:
        """Return the device index passed to a call such as `set_device`, or None."""
        if self.role not in ("selects", "enters"):
            return None
        device = args[0] if args else kwargs.get("device")
        if self.role == "enters":
            device = getattr(device, "idx", None)
        elif isinstance(device, str):
            device = int(number) if (number := device.partition(":")[2]).isdecimal() else None
        elif type(device).__name__ == "device":
            device = getattr(device, "index", None)
        return device if type(device) is int else None

    def effect_on(self, device: int | None) -> str:
        """Return the effect that the call would have now, given the switches that are set."""
        if device is not None and device < 0:  # torch's way to say "the CPU, so do nothing"
            return NOTHING
        if self.switch and self.switch.is_on():
            return self.switch.effect
        return self.effect


def rows(effect: str, prefix: str, names: str, role: str = "", **traits: "Any") -> list[Call]:
    """Return a row for each of the space-separated names, with `prefix` before it."""
    return [Call(prefix + name, effect, role, **traits) for name in names.split()]
