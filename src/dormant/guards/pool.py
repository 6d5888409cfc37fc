"""`DevicePool`: a process for each device. loky runs the processes."""

import contextlib
import importlib
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

import loky
from loky.backend.context import LokyContext
from loky.process_executor import TerminatedWorkerError

from ..errors import DeviceError, NoSuchDeviceError, WorkerDiedError, describe_status
from ..hardware.choice import vendor_of
from ..hardware.device import Device
from ..hardware.queries import devices as visible_devices
from .visibility import Wanted, describe, resolve, validate_devices

T = TypeVar("T")


def _prepare(visible: list[Device], current: Device | None) -> None:
    """The first thing that a worker runs."""
    # loky would take a loaded model for a leak, and swap in a worker that was never prepared.
    loky.process_executor._USE_PSUTIL = False
    if visible:
        validate_devices(visible)
    if current:
        vendor = vendor_of(current.kind)
        importlib.import_module((vendor and vendor.torch_package) or "torch")
        getattr(importlib.import_module("torch"), current.kind).set_device(current.index)


class _Context(LokyContext):  # type: ignore[misc]
    """Keeps hold of the process, for its exit status."""

    def Process(self, *args: Any, **kwargs: Any) -> Any:
        self.process = LokyContext.Process(*args, **kwargs)
        return self.process


class _Worker:
    """One process, which is started again after it has died. One thread uses it at a time."""

    def __init__(
        self,
        devices: tuple[Device, ...],
        environ: dict[str, str],
        preparations: list[tuple[Any, ...]],
    ) -> None:
        self.devices = devices
        self._environ = environ
        self._preparations = preparations
        self._context = _Context()
        self._executor: Executor | None = None

    def __str__(self) -> str:
        return f"the worker on {describe(self.devices) if self.devices else 'the CPU'}"

    def start(self) -> None:
        # The variables are passed to exec, so they hold before the interpreter imports anything.
        self._executor = loky.ProcessPoolExecutor(1, context=self._context, env=self._environ)
        try:
            for preparation in self._preparations:
                self.run(*preparation)
        except BaseException as error:
            self.stop()
            if isinstance(error, DeviceError):
                raise DeviceError(f"{self} failed its check: {error}") from None
            raise

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        if self._executor is None:
            self.start()
        assert self._executor is not None
        try:
            return self._executor.submit(function, *args, **kwargs).result()
        except TerminatedWorkerError:
            self.stop()
            status = self._context.process.exitcode
            raise WorkerDiedError(
                f"{self} {describe_status(status)}", self.devices, status
            ) from None
        except loky.BrokenProcessPool:  # a task or a result that could not be unpickled
            self.stop()
            raise

    def stop(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown()

    def kill(self) -> None:
        with contextlib.suppress(AttributeError, OSError):
            self._context.process.terminate()


class DevicePool(Executor):
    """An executor with a worker process for each device. Tasks go to whichever is free.

    A worker sees only its own devices, so "cuda" is right in every task. It is a fresh interpreter,
    so the parent may have used the GPU; and tasks may be lambdas, or come from a notebook or from
    a script with no main guard. With no accelerator, the CPU takes the place of one device.

    `devices` are indices, UUIDs or Devices; by default all that are visible. With `isolate=False`
    every worker sees them all, and has its own as torch's current device, which NCCL prefers.
    `initializer(*initargs)` runs in each worker, once its devices have been checked.

    Raises DeviceError if a worker does not get its devices. A task whose worker dies fails with
    WorkerDiedError, and a new worker takes its place.
    """

    __module__ = "dormant"

    def __init__(
        self,
        devices: Wanted | Iterable[Wanted] | None = None,
        *,
        kind: str | None = None,
        devices_per_worker: int = 1,
        workers_per_device: int = 1,
        isolate: bool = True,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
    ) -> None:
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
                (_prepare, visible, group[0] if group and not isolate else None)
            ]
            if initializer:
                preparations.append((initializer, *initargs))
            self._workers.append(_Worker(group, environ, preparations))

        # A thread for each worker waits on its task. That gives us queueing and cancellation.
        self._threads = ThreadPoolExecutor(len(self._workers), "dormant-pool")
        self._stopping = threading.Lock()
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        try:
            for started in [self._threads.submit(worker.start) for worker in self._workers]:
                started.result()
        except BaseException:
            self._abandon()
            raise
        for worker in self._workers:
            self._idle.put(worker)

    @property
    def worker_devices(self) -> list[tuple[Device, ...]]:
        """Each worker's devices, as the parent numbers them."""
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
