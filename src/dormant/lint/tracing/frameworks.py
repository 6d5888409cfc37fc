"""What a call into a framework does and returns, by the call table."""

from collections.abc import Iterable

from ...calls import CALLS, Call, row_for
from ...calls.spellings import (
    ALIASES,
    AVAILABILITY,
    DEFERRABLE,
    DEVICE_MODULES,
    FACTORIES,
    NAME_A_DEVICE,
    PROPERTIES,
    TAKES_A_DEVICE_TYPE,
)
from ...hardware.vendors import BUILT_IN
from ...model.effects import CONTEXT, QUERY
from ..events import DEFERRED, Event, Kind
from . import environment
from .values import (
    FALSE,
    NONE,
    TRUE,
    UNKNOWN,
    Arguments,
    Choice,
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
SOME_DEVICES = Choice((Const(1), Const(2), Const(8)))
TENSOR = "torch.Tensor"

# What the wheel says of itself. It is the same on a machine with no GPU, so it is no guard.
BUILD = {
    "torch.version.cuda": Choice((Const("11.8"), Const("12.8"), Const("13.0"))),
    "torch.version.hip": Const(None, "torch.version.hip"),
    "torch.backends.cuda.is_built()": TRUE,
    "torch.backends.cudnn.is_available()": TRUE,
    "torch.distributed.is_nccl_available()": TRUE,
    "typing_extensions.TYPE_CHECKING": FALSE,
}
OTHER_DEVICE_MODULES = {f"torch.{vendor.kind}" for vendor in BUILT_IN} | {"torch.backends.mps"}


def is_function(name: str) -> bool:
    return name in CALLS


def wraps_a_call(name: str) -> bool:
    """Whether calling this result of a decorator does something by itself."""
    return f"{name.replace('()', '')}.__call__" in CALLS


def has(name: str) -> bool:
    """Whether a framework is known to have something of this name."""
    return name in CALLS or name in DEVICE_MODULES or name in BUILD


def member(name: str, has_gpu: bool) -> Value:
    for alias, usual in ALIASES.items():
        if name.startswith(alias):
            return member(usual + name.removeprefix(alias), has_gpu)
    if name == "torch.version.cuda" and not has_gpu:
        return Const("13.0")  # one build is enough to fail on, and leaves no test in doubt
    if name.endswith(".get_current_target().backend") and has_gpu:
        return Const("cuda", "Triton's backend")
    if name.endswith(("().is_cuda", "().device.type")):  # or whatever put it there is reported
        return FALSE if name.endswith("is_cuda") else Const("cpu")
    return BUILD.get(name) or External(name)


def on_reading(name: str, has_gpu: bool) -> list[Event]:
    row = CALLS.get(PROPERTIES.get(name.replace("()", ""), ""))
    return _events(row, name, has_gpu) if row else []


def on_import(name: str) -> list[Event]:
    row = CALLS.get(f"{name}.__import__")
    return _events(row, f"import {name}", has_gpu=True) if row else []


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


def _events(row: Call, subject: str, has_gpu: bool) -> list[Event]:
    if not has_gpu:
        return [Event(Kind.FAIL, subject)] * (not row.is_harmless and row.needs_device)
    events = [Event(Kind.INIT, subject, row.effect, row.backend)] * (not row.is_harmless)
    if row.effect == QUERY or row.role == "describes":
        events.append(Event(Kind.COUNT, subject, "", row.backend))
    return events


def _placement(subject: str, device: Value, has_gpu: bool) -> list[Event]:
    if not (backend := backend_of(device)):
        return []
    if has_gpu:
        return [Event(Kind.INIT, subject, CONTEXT, backend)]
    is_sure = all(map(backend_of, options(device)))
    return [Event(Kind.FAIL, subject)] * is_sure


def method_events(method: str, arguments: Arguments, has_gpu: bool) -> list[Event]:
    """For a method of an unknown object, which may well be a tensor or a model."""
    if method == "to":
        return _placement(".to()", arguments.get(0, "device"), has_gpu)
    row = CALLS.get(f"{TENSOR}.{method}")
    return _events(row, f".{method}()", has_gpu) if row else []


def _is_idle(name: str, arguments: Arguments) -> bool:
    """Whether these arguments make a call do nothing."""
    if name in TAKES_A_DEVICE_TYPE:
        device = arguments.get(0, "device_type", "device", default=Const("cuda"))
        return not backend_of(device) or arguments.get(None, "enabled") == FALSE
    if name.startswith("torch.cuda.amp."):
        return arguments.get(0, "enabled") == FALSE
    return name.endswith(".set_device") and arguments.get(0) == Const(-1)


def call_events(name: str, arguments: Arguments, has_gpu: bool, default: Value) -> list[Event]:
    """`default` is the device that tensors are made on."""
    subject = f"{name}()"
    if name.endswith("()"):
        name, subject = f"{name}.__call__", f"{name[:-2]}(...)()"
    plain = name.replace("()", "")
    if row := row_for(plain):
        if plain == "numba.cuda.jit" and isinstance(arguments.get(0), (Const, Items)):
            row = CALLS["numba.cuda.current_context"]  # with a signature, it compiles at once
        return [] if _is_idle(plain, arguments) else _events(row, subject, has_gpu)
    if plain == "dormant.validate_devices" or (
        plain == "torch.accelerator.current_accelerator"
        and arguments.get(0, "check_available") == TRUE
    ):
        return _events(CALLS["torch.accelerator.is_available"], subject, has_gpu)
    if plain == "jax.config.update":
        variable = compute(str.upper, arguments.get(0))
        return environment.writes([(variable, arguments.get(1))])
    if plain == "dormant.set_visible_devices":
        return environment.writes([(Const("CUDA_VISIBLE_DEVICES"), UNKNOWN)])
    if not name.startswith("torch.") or name.startswith(NAME_A_DEVICE):
        return []
    if name.endswith("().to"):
        return _placement(".to()", _named(arguments.get(0, "device")), has_gpu)
    if "()." in name and (events := method_events(name.rpartition(".")[2], arguments, has_gpu)):
        return events
    if arguments.get(None, "pin_memory") == TRUE and name.count(".") == 1:
        return _placement(subject, Const("cuda"), has_gpu)
    position = 0 if name == "torch.Generator" else None
    default = default if name.removeprefix("torch.") in FACTORIES else UNKNOWN
    device = arguments.get(position, "device", "map_location", default=default)
    return _placement(subject, _named(device), has_gpu)


def _named(device: Value) -> Value:
    """To torch, a number is one of CUDA's devices."""
    is_index = isinstance(device, Const) and type(device.value) is int and device.value >= 0
    return Const("cuda") if is_index else device


def new_default_device(name: str, arguments: Arguments) -> Value | None:
    given = arguments.get(0, "device", "t")
    if name == "torch.set_default_tensor_type":
        spelled = given.name if isinstance(given, External) else "".join(texts(given))
        return Const("cuda") if spelled.startswith("torch.cuda.") else UNKNOWN
    return _named(given) if name == "torch.set_default_device" else None


def result(name: str, arguments: Arguments, has_gpu: bool) -> Value:
    module, _, function = name.rpartition(".")
    if function in AVAILABILITY or function == "device_count":
        some, none = (SOME_DEVICES, Const(0)) if function == "device_count" else (TRUE, FALSE)
        if module in DEVICE_MODULES:
            return some if has_gpu else none
        if module in OTHER_DEVICE_MODULES:
            return assuming(none, f"{name}()") if has_gpu else none
    row = CALLS.get(name)
    if (row and row.role == "tests") or name == "dormant.is_initialized":
        return FALSE  # code that waits for the driver to have started does not start it
    if name in ("dormant.accelerator_type", "dormant.accelerator_device"):
        return Const("cuda" if has_gpu else "cpu")
    if name == "torch.device":
        return _named(arguments.get(0, "device", "type"))
    if name == "torch.get_device_module":
        device = arguments.get(0, "device", default=Const("cuda" if has_gpu else "cpu"))
        return External(f"torch.{backend_of(device)}") if backend_of(device) else UNKNOWN
    if name == "torch.accelerator.current_accelerator":
        return either([Const("cuda"), NONE])
    return BUILD.get(f"{name}()") or External(f"{name}()")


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
