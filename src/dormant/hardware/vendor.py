"""What every vendor provides, and the pieces that their grammars share."""

from .device import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence


class Selection:
    """The visible devices in order, and why any others are hidden.

    `certain` is False where the vendor's reading of the value is unconfirmed.
    """

    __slots__ = ("certain", "devices", "reason")

    def __init__(self, devices: "Sequence[Device]", reason: str = "", certain: bool = True) -> None:
        self.devices = devices
        self.reason = reason
        self.certain = certain


class Vendor:
    name: str
    kind: str  # torch's device type
    variables: tuple[str, ...] = ()  # all that bear on visibility; the usual one comes first

    def installed(self) -> "Sequence[Device]":
        """Every device, whatever the variables say. Must not start the driver."""
        return ()

    def select(self, installed: "Sequence[Device]", environ: "Mapping[str, str]") -> Selection:
        """What the driver would see if it started now."""
        return Selection(installed)


def leading_integer(text: str) -> int | None:
    """The number that C's strtol would read."""
    text = text.lstrip(" \t\n\v\f\r")
    unsigned = text[1:] if text.startswith(("+", "-")) else text
    digits = unsigned[: len(unsigned) - len(unsigned.lstrip("0123456789"))]
    if not digits:
        return None
    number = int(digits.lstrip("0")[:20] or "0")  # out of range long before int() would object
    return -number if text.startswith("-") else number


def plain_integer(text: str) -> int | None:
    return leading_integer(text) if text.isascii() and text.isdigit() else None


def at(devices: "Sequence[Device]", number: int | None) -> Device | None:
    return devices[number] if number is not None and 0 <= number < len(devices) else None


def only_with_uuid(devices: "Sequence[Device]", prefix: str) -> Device | None:
    matches = [device for device in devices if device.uuid and device.uuid.startswith(prefix)]
    return matches[0] if len(matches) == 1 else None


def read_list(value: str, find: "Callable[[str], Device | None]", repeat: str) -> Selection:
    """Read entries up to the first that names no device.

    Vendors differ on a repeated device: it "hides all", "ends" the list, or is "skipped".
    """
    if not value:
        return Selection((), "the value is empty")
    chosen: list[Device] = []
    for position, entry in enumerate(value.split(","), start=1):
        device = find(entry)
        where = f"entry {position}, {entry!r},"
        if device is None:
            return Selection(chosen, f"{where} ends the list")
        if device not in chosen:
            chosen.append(device)
        elif repeat == "hides all":
            return Selection((), f"{where} repeats a device, which hides them all")
        elif repeat == "ends":
            return Selection(chosen, f"{where} repeats a device, which ends the list")
    return Selection(chosen, "not in the list")
