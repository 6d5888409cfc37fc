"""Provides the future of an HCCL collective.

Like a device's future in torch, it is complete at once, and a wait for it holds only a stream.
"""

import functools
import itertools
import traceback
from collections.abc import Callable
from typing import Any

import torch

from .... import torch_compat
from ... import launches
from ...ordering import clocks
from ...protocol import Backend

POOL_SIZE = 32  # of the streams on which callbacks take turns

_turns = itertools.cycle(range(POOL_SIZE))


@functools.cache
def _pooled_stream(kind: str, index: int, number: int) -> Any:
    return torch.Stream(torch.device(kind, index))


def _is_in_a_ddp_hook() -> bool:
    return any(
        frame.f_code.co_name == torch_compat.RUNS_BACKWARD
        or frame.f_globals.get("__name__") == "torch.nn.parallel.distributed"
        for frame, _ in traceback.walk_stack(None)
    )


class Future(torch.futures.Future):  # type: ignore[misc]
    def __init__(self, backend: Backend, index: int, clock: clocks.Clock) -> None:
        super().__init__()
        self._backend, self._index, self._clock = backend, index, clock

    def _current_stream(self) -> clocks.Stream:
        return launches.current_stream(self._backend, self._index)

    def hold_stream(self) -> None:
        self._current_stream().wait(self._clock)

    def wait(self) -> Any:
        self.hold_stream()
        return super().wait()

    def then(self, callback: Callable[[Any], Any]) -> Any:
        """Run a callback now, on a stream that waits for the collective."""
        if _is_in_a_ddp_hook():  # DDP will wait for the result in C++, where that cannot be seen
            self.hold_stream()
            return super().then(callback)
        result = Future(self._backend, self._index, {})
        with _pooled_stream(self._backend.kind, self._index, next(_turns)):
            self.hold_stream()
            try:
                result.set_result(callback(self))
            except Exception as error:
                result.set_exception(error)
            clocks.merge(result._clock, self._current_stream().clock)
        return result

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self.then(callback)


def follow_collecting() -> None:
    """Have `wait_all` and `collect_all` hold the stream, since they wait in C++."""

    def followed(collect: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def collect_all(futures: Any) -> Any:
            for future in futures:
                if isinstance(future, Future):
                    future.hold_stream()
            return collect(futures)

        return collect_all

    torch_compat.collect_futures.wrap(followed)
