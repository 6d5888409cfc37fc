"""The functions of a module such as `torch.npu`, over the driver that is written in Python."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ..driver import Driver
from .streams import Streams


class Runtime:
    """Each public method is one of the module's functions."""

    def __init__(
        self, driver: Driver, module: Any, on_start: Callable[[], None], generator: type
    ) -> None:
        self._driver, self._module, self._on_start = driver, module, on_start
        self._generator_class = generator
        self._kind = driver.vendor.kind
        self._owner: int | None = None  # the process in which it started
        self._waiting: list[Callable[[], object]] = []  # such as seeding, until the start
        self._allocated: Counter[int] = Counter()
        self._peak: Counter[int] = Counter()
        self._streams = Streams(self._kind, self._use)
        self.Stream, self.Event = self._streams.classes()

    def _index(self, device: Any = None) -> int:
        self._module._lazy_init()  # through the module, where the recorder and the guards are
        if device is not None and not isinstance(device, int):
            device = torch.device(device)
            if device.type != self._kind:
                raise ValueError(f"Expected a {self._kind} device, but got: {device}")
            device = device.index
        return self._driver.current if device is None else int(device)

    def _use(self, device: Any = None, commits: bool = False) -> int:
        index = self._index(device)
        self._driver.use(index, commits)
        return index

    def _charge(self, index: int, size: int) -> None:
        total = self._driver.device(index).total_memory or 0
        if self._allocated[index] + size > total:
            raise torch.OutOfMemoryError(
                f"{self._kind.upper()} out of memory. Tried to allocate {size / 2**30:.2f} GiB"
            )
        self._allocated[index] += size
        self._peak[index] = max(self._peak[index], self._allocated[index])

    def _refund(self, index: int, size: int) -> None:
        self._allocated[index] -= size

    # Starting

    def _is_in_bad_fork(self) -> bool:
        return self._owner not in (None, os.getpid())

    def _lazy_init(self) -> None:
        if self._is_in_bad_fork():
            kind = self._kind.upper()
            raise RuntimeError(
                f"Cannot re-initialize {kind} in forked subprocess. To use {kind} with "
                "multiprocessing, you must use the 'spawn' start method"
            )
        if self._owner is None:
            self._start()

    def _start(self) -> None:
        self._driver.device(0)
        self._on_start()
        devices = [torch.device(self._kind, i) for i in range(len(self._driver.start()))]
        self._module.default_generators = tuple(map(self._generator_class, devices))
        self._owner = os.getpid()
        while self._waiting:
            self._waiting.pop(0)()

    def _lazy_call(self, function: Callable[[], object]) -> None:
        if self.is_initialized():
            function()
        else:
            self._waiting.append(function)

    def init(self) -> None:
        self._index()

    def is_initialized(self) -> bool:
        return self._owner == os.getpid()

    # Devices

    def device_count(self) -> int:
        return len(self._driver.vendor.visible().devices)

    def is_available(self) -> bool:
        return bool(self._module.device_count() > 0)

    def current_device(self) -> int:
        return self._index()

    def set_device(self, device: Any) -> None:
        if not isinstance(device, int) or device >= 0:
            self._driver.select(self._use(device))

    def _exchange_device(self, index: int) -> int:
        if index < 0:
            return -1
        previous = self._index()
        self._driver.select(index)
        return previous

    @contextlib.contextmanager
    def device(self, device: Any) -> Iterator[None]:
        previous = self._exchange_device(-1 if device is None else self._index(device))
        try:
            yield
        finally:
            self._exchange_device(previous)

    def get_device_properties(self, device: Any = None) -> Any:
        found = self._driver.device(self._index(device))
        return SimpleNamespace(
            name=found.name,
            total_memory=found.total_memory,
            uuid=f"{self._kind}-{found.physical_index}",
        )

    def get_device_name(self, device: Any = None) -> str:
        return str(self.get_device_properties(device).name)

    def is_bf16_supported(self) -> bool:
        return True

    def get_amp_supported_dtype(self) -> list[Any]:
        return [torch.float16, torch.bfloat16, torch.float32]

    # Streams

    def synchronize(self, device: Any = None) -> None:
        self._use(device)

    def current_stream(self, device: Any = None) -> Any:
        return self._streams.current(device)

    def default_stream(self, device: Any = None) -> Any:
        return self._streams.default(device)

    def set_stream(self, stream: Any) -> None:
        self._streams.select(stream)

    def stream(self, stream: Any) -> Any:
        return stream or contextlib.nullcontext()

    def is_current_stream_capturing(self) -> bool:
        return False

    # Memory. Nothing is cached, so what is reserved is what is allocated.

    def _account(self, device: Any) -> int:
        return self._index(device) if self.is_initialized() else -1

    def memory_allocated(self, device: Any = None) -> int:
        return self._allocated[self._account(device)]

    def max_memory_allocated(self, device: Any = None) -> int:
        return self._peak[self._account(device)]

    memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated

    def reset_peak_memory_stats(self, device: Any = None) -> None:
        index = self._index(device)
        self._peak[index] = self._allocated[index]

    reset_max_memory_allocated = reset_peak_memory_stats

    def memory_stats(self, device: Any = None) -> dict[str, int]:
        sizes = {
            "current": self.memory_allocated(device),
            "peak": self.max_memory_allocated(device),
        }
        kinds = ("allocated", "reserved", "active")
        return {f"{k}_bytes.all.{when}": size for k in kinds for when, size in sizes.items()}

    def mem_get_info(self, device: Any = None) -> tuple[int, int]:
        index = self._use(device)
        total = self._driver.device(index).total_memory or 0
        return total - self._allocated[index], total

    def empty_cache(self) -> None:
        pass

    # Random numbers

    def _generator(self, device: Any = None) -> Any:
        index = self._index(device)
        return self._module.default_generators[index]

    def manual_seed(self, seed: int) -> None:
        self._lazy_call(lambda: self._generator().manual_seed(int(seed)))

    def manual_seed_all(self, seed: int) -> None:
        self._lazy_call(
            lambda: [one.manual_seed(int(seed)) for one in self._module.default_generators]
        )

    def initial_seed(self) -> int:
        return int(self._generator().initial_seed())

    def get_rng_state(self, device: Any = None) -> Any:
        return self._generator(device).get_state()

    def set_rng_state(self, new_state: Any, device: Any = None) -> None:
        state = new_state.clone()
        self._lazy_call(lambda: self._generator(device).set_state(state))

    def get_rng_state_all(self) -> list[Any]:
        return [self.get_rng_state(index) for index in range(self.device_count())]

    def set_rng_state_all(self, new_states: list[Any]) -> None:
        for index, state in enumerate(new_states):
            self.set_rng_state(state, index)


def export(runtime: Runtime, module: ModuleType, names: list[str]) -> None:
    """Put methods in a module as plain functions, such as the recorder and the guards expect."""

    def as_function(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def function(*args: Any, **kwargs: Any) -> Any:
            return method(*args, **kwargs)

        function.__module__ = module.__name__
        function.__name__ = function.__qualname__ = name
        return function

    for name in names:
        member = getattr(runtime, name)
        setattr(module, name, member if isinstance(member, type) else as_function(name, member))
