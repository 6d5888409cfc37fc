"""Applies the waits that the C simulation has seen to the stream clocks in Python.

The native side logs each wait, in native/simulation/order.c, so those of torch's C++ count too. It
calls back only when it must wait for the backlog.
"""

import ctypes
import threading
from collections.abc import Callable, Hashable
from ctypes import c_int, c_ssize_t, c_void_p

from ..callbacks import deferred
from ..cudart import machine
from . import backlog, clocks
from .waits import Kind

RECORD, WAIT, SYNC_STREAM, SYNC_EVENT, SYNC_DEVICE, FORGET_EVENT, POLL_EVENT, ENQUEUE = range(8)
GRAPH_RECORD, GRAPH_WAIT = range(8, 10)
FIELDS = 3  # the step, a stream or a device or a capture, and an event
LAUNCH_FAILED = 719

Waiter = ctypes.CFUNCTYPE(c_int, c_int, c_ssize_t, c_ssize_t)


def _hold(key: Hashable, is_held: bool) -> None:
    (machine().stream_hold if is_held else machine().stream_release)(c_ssize_t(key))  # type: ignore[arg-type]


def _awaited(step: int, stream: int, event: int) -> clocks.Clock:
    if step == SYNC_DEVICE:
        return clocks.device_clock(stream)
    return clocks.event_clock(event) if step == SYNC_EVENT else clocks.stream(stream).clock


class WaitLog:
    """Reads the C simulation's log of waits, and blocks for it when work is queued."""

    on_graph_event: Callable[[int, int, bool], None]  # given a capture, an event, and if it waits

    def __init__(self) -> None:
        ctypes.c_bool.in_dll(machine(), "order_is_logged").value = True
        self._unread = ctypes.c_size_t.in_dll(machine(), "order_unread")
        self._lock = threading.RLock()
        # torch's wait for a Work makes no call once a poll has found its event to have ended. Where
        # only C++ has the Work, that poll must stand for the wait.
        self._hidden_works: dict[int, clocks.Clock] = {}  # by event
        self._waiter = Waiter(self._wait)
        c_void_p.in_dll(machine(), "backlog_waiter").value = ctypes.cast(
            self._waiter, c_void_p
        ).value
        backlog.on_hold = _hold

    def catch_up(self) -> None:
        """Apply the unread entries of the log to the clocks."""
        with self._lock:  # another thread may have read entries that it has not yet applied
            if not (count := self._unread.value):
                return
            entries = (c_ssize_t * (FIELDS * count))()
            machine().order_read(entries, ctypes.c_size_t(count))
            for start in range(0, len(entries), FIELDS):
                self._apply(*entries[start : start + FIELDS])
        if not {SYNC_STREAM, SYNC_EVENT, SYNC_DEVICE}.isdisjoint(entries[::FIELDS]):
            clocks.wait_on_host({})

    def _apply(self, step: int, stream: int, event: int) -> None:
        hidden = self._hidden_works.pop(event, {})
        if step == RECORD:
            clocks.record_event(event, own := clocks.stream(stream))
            if own.hidden_work:
                self._hidden_works[event], own.hidden_work = own.hidden_work, None
        elif step == WAIT:
            clocks.stream(stream).wait(clocks.event_clock(event))
        elif step == POLL_EVENT:
            clocks.merge(clocks.polled, clocks.event_clock(event))
            clocks.merge(clocks.host, hidden)
        elif step in (GRAPH_RECORD, GRAPH_WAIT):
            self.on_graph_event(stream, event, step == GRAPH_WAIT)
        elif step == FORGET_EVENT:
            clocks.forget_event(event)
        else:
            clocks.merge(clocks.host, _awaited(step, stream, event))

    def _wait(self, step: int, stream: int, event: int) -> int:
        try:
            self.catch_up()
            kind = Kind.SIMULATED if step == ENQUEUE else Kind.REAL
            backlog.wait(_awaited(step, stream, event), kind)
        except BaseException as error:
            deferred.error = error
            return LAUNCH_FAILED
        return 0
