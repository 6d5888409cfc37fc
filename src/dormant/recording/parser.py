"""Turns one line of a recording into an event. Nothing else knows the fields of the format."""

import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..events import kinds
from ..events.device import Device
from ..events.frames import Frame, Stack
from ..events.kinds import Environ, Event
from .journal import FORMAT_VERSION

Inventory = Mapping[str, list[Device]]
FRAME_TYPES = (str, int, str, str, bool)


class NewerFormatError(Exception):
    """Its argument is the version."""


@dataclass(frozen=True, kw_only=True)
class RunStart:
    machine: str
    program: str
    target: str = ""
    folder: str
    native: bool
    devices: Inventory
    host: str = ""
    dry_run: bool = False


@dataclass(frozen=True, kw_only=True)
class RunEnd:
    status: int
    stopped: str = ""
    detail: str
    survivors: tuple[int, ...]
    sizes: Mapping[str, int]
    discarded: tuple[str, ...] = ()
    restored: tuple[str, ...] = ()
    not_undone: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RecorderStart:
    level: str
    time: int
    pid: int
    parent: int
    python: bool
    program: str
    forked_at: int | None = None
    environ: Environ = field(default_factory=dict)
    stack: Stack = ()


Record = RunStart | RunEnd | RecorderStart | Event

# The class of each kind of line. A field has the name of its key, unless it is listed here.
KINDS: dict[str, tuple[type[Record], dict[str, str]]] = {
    "run": (RunStart, {}),
    "outcome": (RunEnd, {}),
    "start": (RecorderStart, {}),
    "call": (kinds.DeviceCall, {"environ": "counted_with"}),
    "failure": (kinds.Failure, {"fatal": "is_fatal"}),
    "exhausted": (kinds.OutOfMemory, {}),
    "peak": (kinds.MemoryPeak, {}),
    "growth": (kinds.MemoryGrowth, {}),
    "stand-in": (kinds.StandIn, {}),
    "crash": (kinds.Crash, {}),
    "race": (kinds.Race, {}),
    "mismatch": (kinds.Mismatch, {}),
    "crossed": (kinds.CrossedSend, {}),
    "stall": (kinds.Stall, {}),
    "context": (kinds.ContextCreated, {}),
    "cached": (kinds.CacheHit, {"environ": "counted_with", "filled": "filled_with"}),
    "environ": (kinds.VariableWrite, {}),
    "import": (kinds.PackageImport, {}),
    "framework": (kinds.FrameworkImport, {"cuda": "has_cuda"}),
    "redirect": (kinds.Redirect, {}),
    "nvml": (kinds.NvmlUse, {}),
    "placement": (kinds.Placement, {}),
    "gap": (kinds.Gap, {}),
    "sharing": (kinds.SharedImport, {}),
    "importing": (kinds.ImportStart, {}),
    "imported": (kinds.ImportEnd, {}),
    "absent": (kinds.FailedImport, {}),
    "symptoms": (kinds.Symptoms, {}),
}
RENAMED_IN_EVERY_KIND = {"borrowed": "in_native_thread"}


def _device(described: dict[str, Any]) -> Device:
    device = Device(**described)
    major, minor = device.compute_capability or (0, 0)
    device.compute_capability = int(major), int(minor)
    device.physical_index, device.uuid = int(device.physical_index), str(device.uuid or "")
    return device


def _checked(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind}")
    return value


class Parser:
    """Parses the lines of a recording.

    `copy_of` maps a source file's path to the recording's copy of it, or to "".
    """

    def __init__(self, copy_of: Callable[[str], str]) -> None:
        self._copy_of = functools.cache(copy_of)
        self._stack = functools.lru_cache(1024)(self._make_stack)  # a loop repeats its stacks
        self._converters = functools.cache(self._make_converters)

    def _make_stack(self, *frames: tuple[Any, ...]) -> Stack:
        if any(tuple(map(type, frame)) != FRAME_TYPES for frame in frames):
            raise TypeError("not a frame")
        stack = [Frame(*frame)._replace(copy=self._copy_of(frame[0])) for frame in reversed(frames)]
        if stack[1:] and stack[0].is_main and stack[1].module.startswith("_dormant.imports."):
            del stack[0]  # the line that started dormant's worker
        return tuple(frame for frame in stack if frame.package != "_dormant")

    def _converter(self, hint: Any) -> Callable[[Any], Any]:
        """Return the function that makes a value of this type from JSON, or raises TypeError."""
        if hint == Stack:
            return lambda frames: self._stack(*map(tuple, frames))
        if hint is Device:
            return _device
        if dataclasses.is_dataclass(hint) and isinstance(hint, type):
            parts = {part.name: self._converter(part.type) for part in dataclasses.fields(hint)}
            return lambda data: hint(**{key: parts[key](data[key]) for key in parts.keys() & data})
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin in (tuple, list):
            item = self._converter(arguments[0])
            return lambda values: origin(map(item, _checked(list, values)))
        if origin is Mapping:
            item = self._converter(arguments[1])
            return lambda table: {key: item(value) for key, value in table.items()}
        return functools.partial(_checked, hint)

    def _make_converters(self, kind: str) -> dict[str, tuple[str, Callable[[Any], Any]]]:
        record, renamed = KINDS[kind]
        renamed = RENAMED_IN_EVERY_KIND | renamed
        keys = {name: key for key, name in renamed.items()}
        return {
            keys.get(field.name, field.name): (field.name, self._converter(field.type))
            for field in dataclasses.fields(record)
            if field.name not in renamed
        }

    def parse(self, line: bytes) -> Record | None:
        """Return the record on a line, or None if the line is damaged."""
        try:
            data = json.loads(line.decode(errors="surrogateescape"))
            if data["event"] in ("run", "start") and data["version"] > FORMAT_VERSION:
                raise NewerFormatError(data["version"])
            record, converters = KINDS[data["event"]][0], self._converters(data["event"])
            fields = {}
            for key, value in data.items():
                if key in converters and value is not None:
                    name, convert = converters[key]
                    fields[name] = convert(value)
            if issubclass(record, Event):
                fields["time"] = _checked(int, data["time"])
                fields["is_native"] = _checked(str, data["level"]) == "native"
                fields["is_stack_lost"] = data.get("stack", ()) is None
            return record(**fields)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            return None
