"""What the kernels need to know about a kind of device."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Backend(NamedTuple):
    kind: str  # torch's device type
    key: str  # its dispatch key
    use: Callable[[int], object]  # reaches the driver as a launch does, and fails as one would
    generator: Callable[[int], Any]  # a device's default one, by index
