"""Provides the `Work` that an HCCL collective returns."""

import collections
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ... import launches
from ...collectives import calls, watch
from ...ordering import backlog, clocks
from ...ordering.waits import Kind
from ...protocol import Backend
from .future import Future

# C++ holds only its own half of a Work. So one is kept until it has been waited for, and a while
# after that in case it is again. A program need never wait, and its tensors must not pile up then.
FORGOTTEN_AFTER = 256
_unwaited: dict["Work", None] = {}
_waited: "collections.deque[Work]" = collections.deque(maxlen=4096)


class Work(dist.Work):  # type: ignore[misc]
    def __init__(
        self,
        backend: Backend,
        index: int,
        clock: clocks.Clock,
        results: list[Any],
        blocks_the_host: bool = False,
    ) -> None:
        super().__init__()
        self._backend, self._index, self._clock = backend, index, clock
        self._results: list[Callable[[], Any]] = [weakref.ref(tensor) for tensor in results]
        self._kept, self._blocks_the_host = results, blocks_the_host
        self._is_in_python = bool(calls.current.call and calls.current.call.result.is_in_python)
        while len(_unwaited) > FORGOTTEN_AFTER and (oldest := next(iter(_unwaited)))._has_ended():
            oldest._let_go()
        _unwaited[self] = None

    def _let_go(self) -> None:
        if _unwaited.pop(self, True) is None:
            _waited.append(self)
            self._kept = []

    def _has_ended(self) -> bool:
        return not backlog.ahead_of(self._clock)

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Hold the current stream. The host waits only for a barrier, or with a timeout."""
        stream = launches.current_stream(self._backend, self._index)
        stream.wait(self._clock)
        if timeout:
            if not backlog.wait(self._clock, Kind.SIMULATED, seconds := timeout.total_seconds()):
                raise dist.DistBackendError(f"The collective timed out after {seconds:g} s")
            clocks.wait_on_host(self._clock)
        elif self._blocks_the_host:
            backlog.synchronize(stream.clock)
        self._let_go()
        return True

    synchronize = block_current_stream = wait

    def is_completed(self) -> bool:
        watch.note_poll(self._clock, has_ended := self._has_ended())
        return has_ended

    def is_success(self) -> bool:
        return True

    def result(self) -> list[Any]:
        return [tensor for reference in self._results if (tensor := reference()) is not None]

    def get_future(self) -> Any:
        future = Future(self._backend, self._index, self._clock)
        future.set_result(self.result())
        if not self._is_in_python:  # a wait in C++, as DDP's is, cannot be seen
            future.hold_stream()
        self._let_go()
        return future
