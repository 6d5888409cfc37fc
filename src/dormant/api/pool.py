"""Implements `DevicePool`, which has a process for each device."""

import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from ..errors import NoSuchDeviceError
from ..events.device import Device
from ..vendors.queries import devices as visible_devices
from .visibility import Wanted, resolve
from .worker import Worker, prepare

T = TypeVar("T")


class DevicePool(Executor):
    """A `concurrent.futures.Executor` with a worker process for each device.

    Each task goes to a free worker. A worker sees only its own devices, so "cuda" is right in every
    task. It is a fresh interpreter, so the parent may have used the GPU. Tasks may be lambdas, or
    come from a notebook or from a script with no main guard. With no accelerator, the CPU takes the
    place of one device.

    A task whose worker dies fails with WorkerDiedError, and a new worker takes its place.

    Args:
        devices: Indices, UUIDs or `Device` objects. By default it is all the visible devices.
        kind: torch's device type, as for `dormant.devices()`.
        devices_per_worker: How many devices each worker gets.
        workers_per_device: How many workers share each device, or each group of devices.
        isolate: If False, every worker sees all the devices, and has its own as torch's current
            device. NCCL prefers that.
        initializer: A function that runs in each worker, once its devices have been checked.
        initargs: The arguments of `initializer`.

    Raises:
        DeviceError: A worker did not get its devices.

    Example:
        with dormant.DevicePool() as pool:
            scores = list(pool.map(evaluate, checkpoints))
    """

    __module__ = "dormant"

    def __init__(
        self,
        devices: Iterable[Wanted] | None = None,
        *,
        kind: str | None = None,
        devices_per_worker: int = 1,
        workers_per_device: int = 1,
        isolate: bool = True,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
    ) -> None:
        if isinstance(devices, int):  # other executors take a number of workers here
            raise TypeError(f"DevicePool takes a list of devices, such as list(range({devices}))")
        if devices_per_worker < 1 or workers_per_device < 1:
            raise ValueError("devices_per_worker and workers_per_device must be at least 1")
        vendor, chosen = resolve(devices, kind)
        if not chosen and (devices is not None or (vendor and kind)):
            raise NoSuchDeviceError(f"there is no {kind or 'such'} device to start a worker on")
        if len(chosen) % devices_per_worker:
            raise ValueError(
                f"{len(chosen)} devices do not divide into groups of {devices_per_worker}"
            )

        initargs, step = tuple(initargs), devices_per_worker
        groups = [tuple(chosen[i : i + step]) for i in range(0, len(chosen), step)] or [()]
        self._workers = []
        for group in groups * workers_per_device:
            visible = list(group) if isolate or not group else visible_devices(group[0].kind)
            environ = vendor.variables_for(visible) if vendor and group else {}
            preparations: list[tuple[Any, ...]] = [
                (prepare, os.getpid(), visible, group[0] if group and not isolate else None)
            ]
            if initializer:
                preparations.append((initializer, *initargs))
            self._workers.append(Worker(group, environ, preparations))

        # A thread for each worker waits on its task. That gives us queueing and cancellation.
        self._threads = ThreadPoolExecutor(len(self._workers), "dormant-pool")
        self._stopping = threading.Lock()
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        try:
            for started in [self._threads.submit(worker.start) for worker in self._workers]:
                started.result()
        except BaseException:
            self._abandon()
            raise
        for worker in self._workers:
            self._idle.put(worker)
        # At exit, queued tasks must run before loky's own hook, which was registered earlier.
        shutdown = weakref.WeakMethod(self.shutdown)
        threading._register_atexit(lambda: (shutdown() or bool)())  # type: ignore[attr-defined]

    @property
    def worker_devices(self) -> list[tuple[Device, ...]]:
        """Return each worker's devices, with the indices that they have in the parent."""
        return [worker.devices for worker in self._workers]

    def _run(self, function: Callable[..., T], args: Any, kwargs: Any) -> T:
        worker = self._idle.get()
        try:
            return worker.run(function, *args, **kwargs)
        finally:
            self._idle.put(worker)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._threads.submit(self._run, fn, args, kwargs)

    def _finish(self) -> None:
        self._threads.shutdown()
        with self._stopping:
            for worker in self._workers:
                worker.stop()

    def _abandon(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.kill()
        self._finish()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait=False, cancel_futures=cancel_futures)
        if wait:
            self._finish()
        else:
            threading.Thread(target=self._finish, name="dormant-pool-shutdown").start()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is KeyboardInterrupt:
            self._abandon()
        else:
            self.shutdown()
