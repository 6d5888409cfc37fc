"""Defines the errors that dormant raises on purpose."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .events.device import Device


class DormantError(Exception):
    """The base of dormant's errors. The message names the cause.

    Example:
        try:
            dormant.simulate("2xh100")
        except dormant.DormantError as error:
            print(f"not simulated: {error}")
    """

    __module__ = "dormant"


class EarlyInitError(DormantError, RuntimeError):
    """Something started the driver, or tried to, inside `forbid_init()`.

    Attributes:
        path: The file of the line to change, or of the block itself if native code was the cause.
        line: That line's number.

    Example:
        try:
            with dormant.forbid_init():
                import mypackage
        except dormant.EarlyInitError as error:
            print(error.path, error.line)
    """

    __module__ = "dormant"

    def __init__(self, message: str, path: str = "", line: int = 0) -> None:
        super().__init__(message)
        self.path = path
        self.line = line


class AlreadyInitializedError(DormantError, RuntimeError):
    """`set_visible_devices()` was called after the driver had started with other devices.

    Example:
        torch.cuda.init()  # with two GPUs
        dormant.set_visible_devices([1])  # raises this
    """

    __module__ = "dormant"


class DeviceError(DormantError, RuntimeError):
    """A process does not have the devices that it should.

    Example:
        try:
            dormant.validate_devices()
        except dormant.DeviceError as error:
            sys.exit(f"this worker cannot run: {error}")
    """

    __module__ = "dormant"


class WorkerDiedError(DormantError, RuntimeError):
    """A worker of a `DevicePool` died while it ran the task.

    Attributes:
        devices: The worker's devices.
        exit_status: Its exit status, which is negative if a signal ended it.

    Example:
        try:
            score = pool.submit(evaluate, checkpoint).result()
        except dormant.WorkerDiedError as error:
            print(error.devices, error.exit_status)
    """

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
    """Return an error for an unknown name, which suggests the known name nearest to it.

    Pass `like` to base the suggestion on another word.
    """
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
