"""The errors that dormant raises on purpose."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .model.device import Device


class DormantError(Exception):
    """dormant cannot do what was asked. The message names the cause."""

    __module__ = "dormant"


class EarlyInitError(DormantError, RuntimeError):
    """Something started the driver, or tried to, inside `forbid_init()`.

    `path` and `line` give the line to change. For native code they give the block itself.
    """

    __module__ = "dormant"

    def __init__(self, message: str, path: str = "", line: int = 0) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class AlreadyInitializedError(DormantError, RuntimeError):
    """It is too late to choose the visible devices."""

    __module__ = "dormant"


class DeviceError(DormantError, RuntimeError):
    """A process does not have the devices that it should."""

    __module__ = "dormant"


class WorkerDiedError(DormantError, RuntimeError):
    """A worker of a `DevicePool` died. `exit_status` is negative if a signal ended it."""

    __module__ = "dormant"

    def __init__(
        self, message: str, devices: "tuple[Device, ...]" = (), exit_status: int | None = None
    ) -> None:
        super().__init__(message)
        self.devices = devices
        self.exit_status = exit_status


class NoSuchDeviceError(DormantError, ValueError):
    """An index, UUID or Device that does not name one visible device."""


class UnknownNameError(DormantError, ValueError):
    """A rule, machine, setting or kind of device that does not exist."""


def unknown(what: str, name: object, known: "Iterable[str]", like: str = "") -> UnknownNameError:
    """The suggestion is the known name that is nearest to `like`, or else to the name itself."""
    from difflib import get_close_matches

    known = list(known)
    meant = get_close_matches(like or str(name), known, 1)
    guess = "".join(f" Did you mean {close!r}?" for close in meant)
    return UnknownNameError(f"unknown {what} {name!r}.{guess} Known: {', '.join(known)}.")


def describe_status(status: int) -> str:
    import signal

    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
