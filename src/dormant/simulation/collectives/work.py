"""What a collective returns, for the program or torch's C++ to wait on."""

import collections
import weakref
from collections.abc import Callable
from datetime import timedelta
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist

from ... import torch_compat
from .. import launches
from ..ordering import clocks
from ..protocol import Backend
from .transfer import Transfer

# C++ holds only its own half of a Work. So one is kept until it has been waited for, and a while
# after that in case it is again. A program need never wait, and its tensors must not pile up then.
FORGOTTEN_AFTER = 256
_unwaited: dict["Work", None] = {}
_waited: "collections.deque[Work]" = collections.deque(maxlen=4096)


def _future_of(results: list[Any]) -> Any:
    future = torch.futures.Future()
    future.set_result(results)
    return future


def finished_work(results: list[Any]) -> Any:
    return torch_compat.work_from_future(_future_of(results))


def wait_on_stream(
    backend: Backend, index: int, calls: list[list[Transfer]], timeout: float | None = None
) -> None:
    """Have the device's current stream wait. The host does too, since kernels run at once.

    Each replay of a graph puts new transfers in a call's list.
    """
    if capture := backend.current_capture(index):
        capture.add(lambda: wait_on_stream(backend, index, calls), (), {})
        return
    stream = launches.current_stream(backend, index)
    for transfer in chain(*calls):
        transfer.finish(timeout)
        stream.wait(transfer.clock)


class Work(dist.Work):  # type: ignore[misc]
    def __init__(
        self,
        backend: Backend,
        index: int,
        calls: list[list[Transfer]],
        results: list[Any],
        after_wait: Callable[[], None] | None = None,
    ) -> None:
        super().__init__()
        self._backend, self._index, self._calls = backend, index, calls
        self._results: list[Callable[[], Any]] = [weakref.ref(tensor) for tensor in results]
        self._kept, self._after_wait = results, after_wait
        if len(_unwaited) > FORGOTTEN_AFTER and (oldest := next(iter(_unwaited)))._has_arrived():
            oldest._let_go()
        _unwaited[self] = None

    def _let_go(self) -> None:
        if _unwaited.pop(self, True) is None:
            _waited.append(self)
            self._kept = []

    def _has_arrived(self) -> bool:
        return all(transfer.has_arrived() for transfer in chain(*self._calls))

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else None
        wait_on_stream(self._backend, self._index, self._calls, seconds)
        if seconds:  # with a timeout, NCCL's blocks the host too
            self._wait_on_host()
        if self._after_wait:
            self._after_wait()
        self._let_go()
        return True

    synchronize = block_current_stream = wait

    def _wait_on_host(self) -> None:
        for transfer in chain(*self._calls):
            clocks.wait_on_host(transfer.clock)

    def is_completed(self) -> bool:
        if not self._has_arrived():
            for transfer in chain(*self._calls):
                transfer.raise_if_abandoned()
            return False
        self._wait_on_host()
        return True

    def is_success(self) -> bool:
        return True

    def result(self) -> list[Any]:
        return [tensor for reference in self._results if (tensor := reference()) is not None]

    def get_future(self) -> Any:
        """Wait now, since C++ would wait for the future where that cannot be seen."""
        results = self.result()
        self.wait()
        return _future_of(results)
