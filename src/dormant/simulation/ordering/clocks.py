"""Keeps a vector clock for each stream, and one for the host.

A wait tells the waiter how far other streams have come. Whether that work has really been done is
for `backlog` to know.
"""

from collections.abc import Callable, Hashable

Clock = dict["Stream", int]  # how many of each stream's kernels are known to have finished

# All threads share it, since they order each other in ways that are not seen here.
host: Clock = {}
# What torch's allocator or watchdog has found to have ended. The program was not told.
polled: Clock = {}
# Each is called when the host has waited for something.
after_host_wait: list[Callable[[], None]] = []

_streams: dict[Hashable, "Stream"] = {}
_events: dict[Hashable, Clock] = {}


def merge(clock: Clock, other: Clock) -> None:
    for stream, time in list(other.items()):
        if time > clock.get(stream, 0):
            clock[stream] = time


class Stream:
    def __init__(self, key: Hashable = None) -> None:
        self.key = key
        self.device: int | None = None  # known from its first kernel
        self.clock: Clock = {}
        # That of its last collective, if only C++ has the Work, until its end has been recorded.
        self.hidden_work: Clock | None = None

    def advance(self) -> int:
        """Count one more kernel, and return its time."""
        time = self.clock[self] = self.clock.get(self, 0) + 1
        return time

    def wait(self, clock: Clock) -> None:
        merge(self.clock, clock)

    def is_after(self, other: "Stream", time: int) -> bool:
        """Return True if this stream's next kernel starts after that one of `other` has ended."""
        return time <= self.clock.get(other, 0) or time <= host.get(other, 0)


HOST = Stream()  # for the CPU's own uses of memory. Its time counts its waits


def stream(key: Hashable) -> Stream:
    return _streams.get(key) or _streams.setdefault(key, Stream(key))


def record_event(event: Hashable, on: Stream) -> None:
    _events[event] = dict(on.clock)


def event_clock(event: Hashable) -> Clock:
    return _events.get(event, {})


def forget_event(event: Hashable) -> None:
    _events.pop(event, None)


def wait_on_host(clock: Clock) -> None:
    """Order the host after a clock, and run the callbacks in `after_host_wait`."""
    HOST.advance()
    merge(host, clock)
    for action in after_host_wait:
        action()


def device_clock(index: int) -> Clock:
    """Return the clock at which all of a device's streams have ended."""
    clock: Clock = {}
    for each in list(_streams.values()):
        if each.device in (index, None):
            merge(clock, each.clock)
    return clock
