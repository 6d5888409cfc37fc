"""What each family of devices provides. A module in backends/ has a `create()` that returns one."""

from typing import Any, Protocol


class Backend(Protocol):
    kind: str  # torch's device type, such as "cuda"
    dispatch_key: str  # such as "CUDA"

    def install(self) -> None:
        """Make torch, which has just been imported, find the devices. Must not start the driver."""

    def launch(self, index: int) -> None:
        """Reach the driver as a kernel launch on that device would, and raise where it would."""

    def default_generator(self, index: int) -> Any:
        """Return the device's default random number generator."""
