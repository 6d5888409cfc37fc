"""What a call into a framework does and returns, by the call table."""

from collections.abc import Iterable

from ...calls import CALLS, Call, row_for
from ...calls.spellings import (
    ALIASES,
    ANY_ACCELERATOR,
    AVAILABILITY,
    BACKEND_POSITIONS,
    DEFERRABLE,
    DEVICE_MODULES,
    FACTORIES,
    NAME_A_DEVICE,
    PROPERTIES,
    RANKS,
    TAKES_A_DEVICE_TYPE,
    WAIT_FOR_A_START,
)
from ...hardware.vendors import BUILT_IN
from ...model.effects import CONTEXT, INITIALISE, QUERY
from ..events import DEFERRED, Event, Kind
from . import environment
from .machine import ASKED, Machine
from .values import (
    AN_INDEX,
    AT_LEAST_ONE,
    CUDA_VERSION,
    FALSE,
    NONE,
    OF_THE_BUILD,
    TRUE,
    UNKNOWN,
    Arguments,
    Const,
    External,
    Items,
    Value,
    assuming,
    compute,
    either,
    options,
    texts,
)

BACKENDS = {vendor.kind for vendor in BUILT_IN} & {row.backend for row in CALLS.values()}
TENSOR = "torch.Tensor"
SOME_TENSOR = External(f"{TENSOR}()")
MOVES = ("to", "cuda", "pin_memory")  # nothing but a tensor or a model has these methods
ELSEWHERE = Const("\0accelerator", ASKED)  # the type of the other accelerator

# What the wheel says of itself. It is the same on a machine with no GPU, so it is no guard.
BUILD = {
    "torch.version.cuda": CUDA_VERSION,
    "torch.distributed.Backend.NCCL": Const("nccl"),
    "torch.version.hip": Const(None, "torch.version.hip"),
    "torch.backends.cuda.is_built()": OF_THE_BUILD,
    "torch.backends.cudnn.is_available()": OF_THE_BUILD,
    "torch.distributed.is_nccl_available()": OF_THE_BUILD,
    "typing_extensions.TYPE_CHECKING": FALSE,
}
# Another accelerator's torch may be built without CUDA. It is not ROCm's, which answers to "cuda".
OTHER_BUILD = BUILD | {
    "torch.version.cuda": OF_THE_BUILD,
    "torch.version.hip": Const(None, ASKED),
    "torch.distributed.is_nccl_available()": Const(False, ASKED),
}
OTHER_DEVICE_MODULES = {f"torch.{vendor.kind}" for vendor in BUILT_IN} | {"torch.backends.mps"}


def is_function(name: str) -> bool:
    return name in CALLS


def is_tensor(value: Value) -> bool:
    """Whether torch made it, so that arithmetic on it gives a tensor."""
    if not isinstance(value, External) or "()" not in value.name:
        return False
    maker = value.name.partition("()")[0]
    return maker.startswith("torch.nn.") or (maker.startswith("torch.") and maker.count(".") == 1)


def wraps_a_call(name: str) -> bool:
    """Whether calling this result of a decorator does something by itself."""
    return f"{name.replace('()', '')}.__call__" in CALLS


def has(name: str) -> bool:
    """Whether a framework is known to have something of this name."""
    return name in CALLS or name in DEVICE_MODULES or name in BUILD


def member(name: str, machine: Machine) -> Value:
    for alias, usual in ALIASES.items():
        if name.startswith(alias):
            return member(usual + name.removeprefix(alias), machine)
    if machine is Machine.OTHER:
        return OTHER_BUILD.get(name) or External(name)
    if name.endswith(".get_current_target().backend") and machine is Machine.NVIDIA:
        return Const("cuda", "Triton's backend")
    if name.endswith(("().is_cuda", "().device.type")):  # or whatever put it there is reported
        return FALSE if name.endswith("is_cuda") else Const("cpu")
    return BUILD.get(name) or External(name)


def on_reading(name: str, machine: Machine) -> list[Event]:
    row = CALLS.get(PROPERTIES.get(name.replace("()", ""), ""))
    return _events(row, name, machine) if row else []


def on_import(name: str) -> list[Event]:
    row = CALLS.get(f"{name}.__import__")
    return _events(row, f"import {name}", Machine.NVIDIA) if row else []


def backend_of(device: Value) -> str:
    """The accelerator that a device argument may name."""
    for option in options(device):
        if option == External("torch.cuda.current_device()"):
            return "cuda"
        if isinstance(option, Const) and isinstance(option.value, str):
            kind = option.value.partition(":")[0]
            if kind in BACKENDS:
                return kind
    return ""


def _events(row: Call, subject: str, machine: Machine) -> list[Event]:
    if machine is not Machine.NVIDIA:
        return [Event(Kind.FAIL, subject)] * (not row.is_harmless and row.needs_device)
    events = [Event(Kind.INIT, subject, row.effect, row.backend)] * (not row.is_harmless)
    if row.effect == QUERY or row.role == "describes":
        events.append(Event(Kind.COUNT, subject, "", row.backend))
    return events


def _placement(subject: str, device: Value, machine: Machine) -> list[Event]:
    if not (backend := backend_of(device)):
        return []
    if machine is Machine.NVIDIA:
        return [Event(Kind.INIT, subject, CONTEXT, backend)]
    is_sure = all(map(backend_of, options(device)))
    return [Event(Kind.FAIL, subject)] * is_sure


def move_events(method: str, arguments: Arguments, machine: Machine) -> list[Event]:
    """For a method of an unknown object."""
    return _method_events(method, arguments, machine) if method in MOVES else []


def _method_events(method: str, arguments: Arguments, machine: Machine) -> list[Event]:
    if method == "to":
        return _placement(".to()", _named(arguments.get(0, "device")), machine)
    row = CALLS.get(f"{TENSOR}.{method}")
    return _events(row, f".{method}()", machine) if row else []


def _is_idle(name: str, arguments: Arguments) -> bool:
    """Whether these arguments make a call do nothing."""
    if name in TAKES_A_DEVICE_TYPE:
        device = arguments.get(0, "device_type", "device", default=Const("cuda"))
        return not backend_of(device) or arguments.get(None, "enabled") == FALSE
    if name.startswith("torch.cuda.amp."):
        return arguments.get(0, "enabled") == FALSE
    return name.endswith(".set_device") and arguments.get(0) == Const(-1)


def call_events(name: str, arguments: Arguments, machine: Machine, default: Value) -> list[Event]:
    """`default` is the device that tensors are made on."""
    subject = f"{name}()"
    if name.endswith("()"):
        name, subject = f"{name}.__call__", f"{name[:-2]}(...)()"
    plain = name.replace("()", "")
    if row := row_for(plain):
        if plain == "numba.cuda.jit" and isinstance(arguments.get(0), (Const, Items)):
            row = CALLS["numba.cuda.current_context"]  # with a signature, it compiles at once
        return [] if _is_idle(plain, arguments) else _events(row, subject, machine)
    if plain == "dormant.validate_devices" or (
        plain == "torch.accelerator.current_accelerator"
        and arguments.get(0, "check_available") == TRUE
    ):
        return _events(CALLS["torch.accelerator.is_available"], subject, machine)
    if plain in BACKEND_POSITIONS and machine is Machine.NVIDIA:
        backends = texts(arguments.get(BACKEND_POSITIONS[plain], "backend"))
        is_nccl = any("nccl" in backend.lower() for backend in backends)
        return [Event(Kind.INIT, subject, INITIALISE, "cuda")] * is_nccl
    if plain == "jax.config.update":
        variable = compute(str.upper, arguments.get(0))
        return environment.writes([(variable, arguments.get(1))])
    if plain == "dormant.set_visible_devices":
        return environment.writes([(Const("CUDA_VISIBLE_DEVICES"), UNKNOWN)])
    if not name.startswith("torch.") or name.startswith(NAME_A_DEVICE):
        return []
    if "()." in name and (events := _method_events(name.rpartition(".")[2], arguments, machine)):
        return events
    if arguments.get(None, "pin_memory") == TRUE and name.count(".") == 1:
        return _placement(subject, Const("cuda"), machine)
    position = 0 if name == "torch.Generator" else None
    default = default if name.removeprefix("torch.") in FACTORIES else UNKNOWN
    device = arguments.get(position, "device", "map_location", default=default)
    return _placement(subject, _named(device), machine)


def _named(device: Value) -> Value:
    """To torch, a number is one of CUDA's devices."""
    is_index = isinstance(device, Const) and type(device.value) is int and device.value >= 0
    return Const("cuda") if is_index or device is AN_INDEX else device


def new_default_device(name: str, arguments: Arguments) -> Value | None:
    given = arguments.get(0, "device", "t")
    if name == "torch.set_default_tensor_type":
        spelled = given.name if isinstance(given, External) else "".join(texts(given))
        return Const("cuda") if spelled.startswith("torch.cuda.") else UNKNOWN
    return _named(given) if name == "torch.set_default_device" else None


def _answer(module: str, is_count: bool, machine: Machine) -> Value | None:
    """Of `is_available()` or `device_count()`, where the module names a kind of device."""
    some, none = (AT_LEAST_ONE, Const(0)) if is_count else (TRUE, FALSE)
    if module not in DEVICE_MODULES | OTHER_DEVICE_MODULES:
        return None
    if machine is Machine.OTHER:
        is_there = module in OTHER_DEVICE_MODULES - {"torch.cuda"} or module in ANY_ACCELERATOR
        return assuming(some if is_there else none, ASKED)
    if machine is Machine.NONE:
        return none
    return some if module in DEVICE_MODULES else assuming(none, f"{module}.is_available()")


def result(name: str, arguments: Arguments, machine: Machine) -> Value:
    module, _, function = name.rpartition(".")
    if module == "dormant" and (kinds := texts(arguments.get(0, "kind"))):
        module = f"torch.{kinds[0]}"
    if function in (*AVAILABILITY, "device_count"):
        answer = _answer(module, function == "device_count", machine)
        if answer is not None:
            return answer
    row = CALLS.get(name)
    if (row and row.role == "tests") or name in WAIT_FOR_A_START:
        if machine is Machine.OTHER:
            return Const(False, ASKED) if module == "torch.cuda" else UNKNOWN
        return FALSE  # code that waits for the driver to have started does not start it
    if name in RANKS:
        return AN_INDEX
    best = {Machine.NVIDIA: Const("cuda"), Machine.NONE: Const("cpu")}.get(machine, ELSEWHERE)
    if name in ("dormant.accelerator_type", "dormant.accelerator_device"):
        return best
    if name == "torch.device":
        return _named(arguments.get(0, "device", "type"))
    if name == "torch.get_device_module":
        backend = backend_of(arguments.get(0, "device", default=best))
        return External(f"torch.{backend}") if backend else UNKNOWN
    if name == "torch.accelerator.current_accelerator":
        return best if machine is Machine.OTHER else either([Const("cuda"), NONE])
    build = OTHER_BUILD if machine is Machine.OTHER else BUILD
    return build.get(f"{name}()") or External(f"{name}()")


def kept_in(holder: str, events: Iterable[Event]) -> list[Event]:
    """The counts among the events, as kept by a constant or a cache."""
    return [e._replace(kind=Kind.KEEP, value=holder) for e in events if e.kind is Kind.COUNT]


def in_child(process: str, events: Iterable[Event]) -> list[Event]:
    """What a child does is its own, and none of its parent's doing."""
    kinds = Kind.INIT, Kind.COUNT, Kind.SET, Kind.KEEP, Kind.REUSE, Kind.CLEAR, Kind.LAUNCH
    inside = tuple(event for event in events if event.kind in kinds)
    return [Event(Kind.CHILD, process, inside=inside)] * bool(inside)


def deferred(event: Event) -> Event:
    """An event under `dormant.defer_init()`, which answers questions itself."""
    if event.kind is Kind.IMPORT:
        return event._replace(value=DEFERRED)
    if event.kind is Kind.INIT and event.subject.removeprefix("import ").startswith(DEFERRABLE):
        return event._replace(kind=Kind.COUNT)
    return event
