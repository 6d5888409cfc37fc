"""Runs one process of a `DevicePool`. loky starts it and carries tasks to it."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any, TypeVar

import loky
from loky.backend.context import LokyContext
from loky.process_executor import TerminatedWorkerError

from ..errors import DeviceError, WorkerDiedError, describe_status
from ..events.device import Device
from ..vendors.choice import vendor_of
from .visibility import check_devices, describe

T = TypeVar("T")
POLL_SECONDS = 0.5


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    os._exit(1)  # an orphan would hold its device's memory for good


def prepare(parent: int, visible: list[Device], current: Device | None) -> None:
    """Set up a new worker: check its devices, select `current`, and exit if the parent dies."""
    # loky would take a loaded model for a leak, and swap in a worker that was never prepared.
    loky.process_executor._USE_PSUTIL = False
    multiprocessing.set_start_method(None, force=True)  # loky's own breaks a DataLoader
    if os.name == "posix":
        threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    if visible:
        check_devices(visible)
    if current:
        vendor = vendor_of(current.kind)
        importlib.import_module((vendor and vendor.torch_package) or "torch")
        getattr(importlib.import_module("torch"), current.kind).set_device(current.index)


class _Context(LokyContext):  # type: ignore[misc]
    """A loky context that keeps its process, so that the exit status can be read."""

    def Process(self, *args: Any, **kwargs: Any) -> Any:
        self.process = LokyContext.Process(*args, **kwargs)
        return self.process


class Worker:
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
        self._executor: Any = None

    def __str__(self) -> str:
        return f"the worker on {describe(self.devices) if self.devices else 'the CPU'}"

    def start(self) -> None:
        # The variables are passed to exec, so they hold before the interpreter imports anything.
        self._executor = loky.ProcessPoolExecutor(1, context=self._context, env=self._environ)
        try:
            for preparation in self._preparations:
                self._call(*preparation)
        except BaseException as error:
            self.stop()
            if isinstance(error, DeviceError):
                raise DeviceError(f"{self} failed its check: {error}") from None
            raise

    def _is_alive(self) -> bool:
        return hasattr(self._context, "process") and self._context.process.exitcode is None

    def run(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        if self._executor is None or not self._is_alive():
            self.stop(kill=True)
            self.start()
        return self._call(function, *args, **kwargs)

    def _call(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        try:
            future = self._executor.submit(function, *args, **kwargs)
            # loky waits on a pipe, which stays open while any child that the worker forked lives.
            while not future.done() and self._is_alive():
                wait([future], POLL_SECONDS)
            if wait([future], POLL_SECONDS).done:
                result: T = future.result()
                return result
        except TerminatedWorkerError:
            pass
        except loky.BrokenProcessPool:  # a task or a result that could not be unpickled
            self.stop(kill=True)
            raise
        self.stop(kill=True)
        status = self._context.process.exitcode
        raise WorkerDiedError(f"{self} {describe_status(status)}", self.devices, status)

    def stop(self, kill: bool = False) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown(kill_workers=kill)

    def kill(self) -> None:
        """Kill the worker, from any thread.

        It sends SIGKILL, as training code often traps SIGTERM.
        """
        if self._is_alive():
            with contextlib.suppress(OSError):
                os.kill(self._context.process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
