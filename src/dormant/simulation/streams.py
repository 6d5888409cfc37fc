"""Implements streams and events for a device in Python. A wait advances their clocks."""

import itertools
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any

import torch

from .ordering import backlog, clocks

PRIVATE_USE = 20  # the number of the device type that a package can add

_ids = itertools.count(1)


class Streams(threading.local):
    """Keeps each thread's current stream on each device."""

    def __init__(self, kind: str, use: Callable[[Any], int]) -> None:
        self.kind, self.use = kind, use
        self.chosen: dict[int, Stream] = {}
        self.outer: list[Stream] = []

    def classes(self) -> tuple[type, type]:
        """Return the Stream and Event classes for this kind of device."""
        stream, event = (type(c.__name__, (c,), {"streams": self}) for c in (Stream, Event))
        return stream, event

    def default(self, device: Any = None) -> "Stream":
        stream = Stream.__new__(Stream)
        stream.streams, stream.priority, stream.stream_id = self, 0, 0
        stream.device = torch.device(self.kind, self.use(device))
        return stream

    def current(self, device: Any = None) -> "Stream":
        return self.chosen.get(self.use(device)) or self.default(device)

    def current_key(self, index: int) -> Hashable:
        stream = self.chosen.get(index)
        return index, stream.stream_id if stream else 0

    def select(self, stream: "Stream") -> None:
        self.chosen[stream.device.index] = stream


class _Awaitable:
    """Provides `synchronize` and `query` for streams and events."""

    streams: Streams
    clock: clocks.Clock

    def synchronize(self) -> None:
        backlog.synchronize(self.clock)

    def query(self) -> bool:
        if has_ended := not backlog.ahead_of(self.clock):
            self.synchronize()
        return has_ended


class Stream(_Awaitable):
    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device = torch.device(self.streams.kind, self.streams.use(device))
        self.priority, self.stream_id = priority, next(_ids)

    @property
    def own(self) -> clocks.Stream:
        return clocks.stream((self.device.index, self.stream_id))

    @property
    def clock(self) -> clocks.Clock:  # type: ignore[override]
        return self.own.clock

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @property
    def device_index(self) -> int:
        return int(self.device.index)

    @property
    def device_type(self) -> int:
        return 1 if self.device.type == "cuda" else PRIVATE_USE

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and hash(self) == hash(other)

    def __hash__(self) -> int:
        return hash((self.device, self.stream_id))

    def __enter__(self) -> "Stream":
        self.streams.outer.append(self.streams.current(self.device))
        self.streams.select(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.streams.select(self.streams.outer.pop())

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.streams = self.streams
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        self.own.wait(event.clock)

    def wait_stream(self, stream: "Stream") -> None:
        self.own.wait(stream.clock)

    def is_capturing(self) -> bool:
        return False


class Event(_Awaitable):
    def __init__(self, enable_timing: bool = False, *args: object, **options: object) -> None:
        self.is_timed, self.clock = enable_timing, {}
        self.time: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or self.streams.current()
        self.device, self.clock = stream.device, dict(stream.clock)
        self.time = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self.is_timed and end_event.is_timed and self.time and end_event.time):
            raise RuntimeError("Both events must be recorded, with enable_timing=True")
        return (end_event.time - self.time) * 1000

    def wait(self, stream: Stream | None = None) -> None:
        (stream or self.streams.current()).wait_event(self)
