"""Applies the waits that the native simulation has logged, in native/simulation/order.c.

So those of torch's C++ count too: its autograd engine's, and its allocator's.
"""

import ctypes
import threading

from ..cudart import machine
from . import clocks

RECORD, WAIT, SYNC_STREAM, SYNC_EVENT, SYNC_DEVICE, FORGET_EVENT = range(6)
FIELDS = 3  # the step, a stream or a device, and an event


class WaitLog:
    def __init__(self) -> None:
        ctypes.c_bool.in_dll(machine(), "order_is_logged").value = True
        self._unread = ctypes.c_size_t.in_dll(machine(), "order_unread")
        self._lock = threading.RLock()

    def catch_up(self) -> None:
        with self._lock:  # another thread may have read entries that it has not yet applied
            if not (count := self._unread.value):
                return
            entries = (ctypes.c_ssize_t * (FIELDS * count))()
            machine().order_read(entries, ctypes.c_size_t(count))
            for start in range(0, len(entries), FIELDS):
                self._apply(*entries[start : start + FIELDS])
        if not {SYNC_STREAM, SYNC_EVENT, SYNC_DEVICE}.isdisjoint(entries[::FIELDS]):
            clocks.wait_on_host({})

    def _apply(self, step: int, stream: int, event: int) -> None:
        if step == RECORD:
            clocks.record_event(event, clocks.stream(stream))
        elif step == WAIT:
            clocks.stream(stream).wait(clocks.event_clock(event))
        elif step == SYNC_STREAM:
            clocks.tell_host(clocks.stream(stream).clock)
        elif step == SYNC_EVENT:
            clocks.tell_host(clocks.event_clock(event))
        elif step == SYNC_DEVICE:
            clocks.tell_host(clocks.device_clock(stream))
        else:
            clocks.forget_event(event)
