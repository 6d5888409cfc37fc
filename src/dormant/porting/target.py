"""Decides when to redirect a use of CUDA, and which device or backend takes its place."""

import functools
import importlib
import re
import sys
from typing import Any

import torch

from ..events.frames import Frame
from ..recording import journal
from ..simulation.gaps import record
from . import host

CUDA = re.compile(r"cuda(:\d+)?")
OURS = __name__.partition(".")[0]


class Target:
    def __init__(self, kind: str, backend: str) -> None:
        self.kind, self.backend = kind, backend
        self.is_cpu = kind == "cpu"
        self._decided: dict[object, bool] = {}

    @functools.cached_property
    def module(self) -> Any:
        """Return the module that takes the place of torch.cuda."""
        if self.is_cpu:
            return host.device_module()
        if not hasattr(torch, self.kind):  # the program has switched autoloading off
            importlib.import_module(f"torch_{self.kind}")
        return getattr(torch, self.kind)

    def device(self, index: int | None = None) -> Any:
        self.module  # noqa: B018  (torch must know the type)
        return torch.device(self.kind) if self.is_cpu else torch.device(self.kind, index)

    def renamed(self, value: Any) -> Any:
        """Return the machine's own device for a CUDA one, in the same form, or else `value`."""
        if isinstance(value, torch.device) and value.type == "cuda":
            return self.device(value.index)
        if isinstance(value, str) and CUDA.fullmatch(value):
            return str(self.device(torch.device(value).index))
        return value

    def redirects(self, kind: str, asked: object, given: object) -> bool:
        """Record a redirect and return True, unless the program would catch the failure.

        Code that catches it is testing for CUDA, and must find that there is none.
        """
        stack = journal.stack_from(sys._getframe(1))
        key = kind, str(asked), stack
        if key not in self._decided:
            from ..rules.shared.fallbacks import would_be_caught

            frames = [Frame(*frame) for frame in reversed(stack)]
            theirs = tuple(frame for frame in frames if frame.package != OURS)
            self._decided[key] = not would_be_caught(theirs, is_backend=kind == "backend")
            if self._decided[key]:
                record("redirect", kind=kind, asked=str(asked), given=str(given))
        return self._decided[key]

    def place(self, value: Any) -> Any:
        """Return the device to use when the program asks for `value`."""
        given = self.renamed(value)
        return given if given is not value and self.redirects("device", value, given) else value

    def place_or_index(self, value: Any) -> Any:
        """Do as `place` does, for a call that also takes a bare index as its device."""
        # An index means the accelerator, so it fails only where there is none.
        if self.is_cpu and type(value) is int and value >= 0:
            return self.kind if self.redirects("index", value, self.kind) else value
        return self.place(value)

    def pins(self, pin_memory: Any) -> Any:
        """Return the `pin_memory=` to use. Pinning needs an accelerator."""
        is_skipped = pin_memory and self.is_cpu and self.redirects("pinning", "pin_memory=True", "")
        return False if is_skipped else pin_memory

    def place_backend(self, backend: Any) -> Any:
        """Return the backend for "nccl", or for a list such as "cpu:gloo,cuda:nccl"."""
        if not isinstance(backend, str):
            return backend
        entries = backend.lower().split(",")
        if not any(entry.rpartition(":")[2] == "nccl" for entry in entries):
            return backend
        self.module  # noqa: B018  (it registers the backend)
        ours = {"nccl": self.backend, "cuda:nccl": f"{self.kind}:{self.backend}"}
        given = ",".join(dict.fromkeys(ours.get(entry, entry) for entry in entries))
        return given if self.redirects("backend", backend, given) else backend
