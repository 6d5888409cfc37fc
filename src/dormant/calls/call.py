"""A row of the call table."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

NOTHING = "nothing"
QUERY = "query"  # asks the management library, and leaves the driver asleep
FORK_FLAG = "fork-flag"  # leaves it asleep, but torch will refuse the device in a forked child
INITIALISE = "initialise"
CONTEXT = "context"  # initialises, and takes memory on a device

# With this variable set to 1, torch.cuda.is_available() is only a query.
NVML_SWITCH = "PYTORCH_NVML_BASED_CUDA_CHECK"

WATCHED_MODULES: list[str] = []


class Call:
    """One row of the table.

    The recorder wraps only the rows that have a `role`. The others reach one that does, or the
    driver itself, and a wrapper less is a chance less of changing the program:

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
    connects    makes a process group; only its failure is of note

    `runtime` names a framework whose own runtime the call starts, with or without a driver under
    it. While `unless()` is true, the call does nothing.
    """

    __slots__ = ("backend", "effect", "name", "role", "runtime", "unless")

    def __init__(
        self,
        name: str,
        effect: str,
        role: str = "",
        backend: str = "cuda",
        runtime: str = "",
        unless: "Callable[[], bool] | None" = None,
    ) -> None:
        self.name = name
        self.effect = effect
        self.role = role
        self.backend = backend
        self.runtime = runtime
        self.unless = unless

    @property
    def is_harmless(self) -> bool:
        return self.effect in (NOTHING, QUERY)

    def device_in(self, args: "tuple[object, ...]", kwargs: "dict[str, object]") -> int | None:
        """The index that a call which selects or enters a device is given."""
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
        """Its effect in the environment as it stands."""
        if device is not None and device < 0:  # torch's way to say "the CPU, so do nothing"
            return NOTHING
        if self.unless and self.unless():
            return NOTHING
        is_switched = self.name == "torch.cuda.is_available" and os.environ.get(NVML_SWITCH) == "1"
        return QUERY if is_switched else self.effect


def rows(effect: str, namespace: str, names: str, backend: str = "cuda") -> list[Call]:
    return [Call(f"{namespace}.{name}", effect, backend=backend) for name in names.split()]


def watched_rows(
    effect: str,
    module: str,
    names: str,
    role: str = "asks",
    runtime: str = "",
    unless: "Callable[[], bool] | None" = None,
) -> list[Call]:
    """Rows outside torch that the recorder wraps, once `module` is imported."""
    WATCHED_MODULES.append(module)
    return [Call(f"{module}.{n}", effect, role, "cuda", runtime, unless) for n in names.split()]
