"""What an import has left behind in this process."""

import os
import sys

from ..calls import CALLS
from ..record import recorder
from ..record.caches import is_cache, unbound


def _effects(*names: str) -> list[bytes]:
    return [f'"effect":"{name}"'.encode() for name in names]


STARTS = _effects("initialise", "context")
WRITE = b'"event":"environ"'
TELLTALES = [*STARTS, *_effects("use", "fork-flag"), WRITE, b'"event":"failure"']


def _switches() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if "CUDA" in k or k.startswith("JAX_")}


def _functions() -> dict[str, object]:
    """Those of torch.cuda, which a package for another accelerator may replace."""
    members = getattr(sys.modules.get("torch.cuda"), "__dict__", {})
    return {name: value for name, value in members.items() if f"torch.cuda.{name}" in CALLS}


class Traces:
    """Those that come after it is made."""

    def __init__(self) -> None:
        self._switches = _switches()
        self._functions = _functions()
        self._path = recorder.current.journal.path
        self._offset = os.path.getsize(self._path)

    def _events(self) -> bytes:
        with open(self._path, "rb") as journal:
            journal.seek(self._offset)
            return journal.read()

    def include(self, *telltales: bytes) -> bool:
        return any(map(self._events().__contains__, telltales))

    @property
    def flip_a_switch(self) -> bool:
        now = _functions()
        is_patched = any(now.get(name) is not old for name, old in self._functions.items())
        return is_patched or self._switches != _switches()

    def _frames(self, *telltales: bytes) -> list[list[str]]:
        """Of the events that have one of these."""
        import json

        lines = self._events().splitlines()
        events = (json.loads(line) for line in lines if any(map(line.__contains__, telltales)))
        return [frame for event in events for frame in event.get("stack") or ()]

    def starting_modules(self) -> set[str]:
        """Those that were being imported whenever the driver was started, or would have been."""
        return {module for _, _, name, module, _ in self._frames(*STARTS) if name == "<module>"}

    def empty_caches(self) -> None:
        """Those of the functions that asked about devices, so that the next caller is seen too."""
        frames = self._frames(b'"event":"call"')
        for name, module in {(name, module) for _, _, name, module, _ in frames}:
            names = getattr(sys.modules.get(module), "__dict__", {})
            classes = [vars(value) for value in names.values() if issubclass(type(value), type)]
            for function in (unbound(home.get(name)) for home in (names, *classes)):
                if is_cache(function):
                    function.cache_clear()
