"""Parses lists of devices, in variables such as CUDA_VISIBLE_DEVICES."""

from ..events.device import Device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Selection:
    """The visible devices in order, and why any others are hidden.

    `certain` is False where the vendor's reading of the value is unconfirmed.
    """

    def __init__(self, devices: list[Device], reason: str = "", certain: bool = True) -> None:
        self.devices = devices
        self.reason = reason
        self.certain = certain


def leading_integer(text: str) -> int | None:
    """Return the number that C's strtol would read."""
    text = text.lstrip(" \t\n\v\f\r")
    unsigned = text[1:] if text.startswith(("+", "-")) else text
    digits = unsigned[: len(unsigned) - len(unsigned.lstrip("0123456789"))]
    if not digits:
        return None
    number = int(digits.lstrip("0")[:20] or "0")  # out of range long before int() would object
    return -number if text.startswith("-") else number


def plain_integer(text: str) -> int | None:
    return leading_integer(text) if text.isascii() and text.isdigit() else None


def at(devices: list[Device], number: int | None) -> Device | None:
    return devices[number] if number is not None and 0 <= number < len(devices) else None


def only_with_uuid(devices: list[Device], prefix: str) -> Device | None:
    matches = [device for device in devices if device.uuid and device.uuid.startswith(prefix)]
    return matches[0] if len(matches) == 1 else None


def read_list(
    value: str | None,
    devices: list[Device],
    find: "Callable[[str], Device | None]",
    repeat: str,
) -> Selection:
    """Read entries up to the first that names no device. An unset variable hides nothing.

    Vendors differ on a repeated device: it "hides all", "ends" the list, or is "skipped".
    """
    if value is None:
        return Selection(devices)
    if not value:
        return Selection([], "the value is empty")
    chosen: list[Device] = []
    for position, entry in enumerate(value.split(","), start=1):
        device = find(entry)
        where = f"entry {position}, {entry!r},"
        if device is None:
            return Selection(chosen, f"{where} ends the list")
        if device not in chosen:
            chosen.append(device)
        elif repeat == "hides all":
            return Selection([], f"{where} repeats a device, which hides them all")
        elif repeat == "ends":
            return Selection(chosen, f"{where} repeats a device, which ends the list")
    return Selection(chosen, "not in the list")


def read_undocumented_list(value: str | None, devices: list[Device]) -> Selection:
    """Read a list of device numbers, for a vendor that does not say how it treats mistakes."""
    by_number = {str(device.physical_index): device for device in devices}
    selection = read_list(value, devices, lambda entry: by_number.get(entry.strip()), "ends")
    selection.certain = value is None or len(selection.devices) == value.count(",") + 1
    return selection


def as_list(devices: list[Device], ascending: bool = False) -> str:
    numbers = [device.physical_index for device in devices]
    return ",".join(map(str, sorted(numbers) if ascending else numbers))
