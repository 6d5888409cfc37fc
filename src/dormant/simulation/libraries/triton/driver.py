"""Stands in for the parts of Triton's driver that load and launch a compiled kernel."""

import functools
import sys
import weakref
from typing import Any

from ....recording.hooks.wrap import disguise
from . import failures

__tracebackhide__ = True  # for pytest

REGISTERS, MOST_THREADS = 32, 1024  # every kernel counts as light on registers

_loading: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()  # by hash


def load_binary(name: str, binary: bytes, shared: int, device: int) -> tuple[int, ...]:
    """Return handles of a module and a function, and what they need. Triton checks that it fits."""
    release = tuple(map(int, sys.modules["triton"].__version__.split(".")[:2]))
    loaded = 1, 1, REGISTERS, 0, MOST_THREADS
    return loaded if release >= (3, 4) else loaded[:4]


def unload_module(module: int) -> None:
    return None


class Launcher:
    """What a `CompiledKernel` calls to run, once it has been loaded."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self.source, self.metadata = source, metadata
        self.ttir = _loading[metadata.hash].asm.get("ttir") if metadata.hash in _loading else None

    @functools.cached_property
    def _kernel(self) -> Any:
        from .launching import LoadedKernel  # which imports torch, as Triton itself does not

        return LoadedKernel(self.source, self.metadata, self.ttir)

    def __call__(self, x: int, y: int, z: int, stream: int, *rest: Any) -> None:
        _, _, described, on_entry, on_exit, *arguments = rest
        if on_entry:
            on_entry(described)
        self._kernel.launch((x, y, z), stream, arguments)
        if on_exit:
            on_exit(described)


def adapt_compiler(compiler: Any) -> None:
    load = compiler.CompiledKernel._init_handles

    def load_with_its_ir(kernel: Any) -> None:
        if kernel.module is None:
            _loading[kernel.metadata.hash] = kernel
            active = compiler.driver.active
            active.launcher_cls = Launcher
            active.utils.load_binary, active.utils.unload_module = load_binary, unload_module
        load(kernel)

    compiler.CompiledKernel._init_handles = disguise(load_with_its_ir, load)
    failures.watch_compiler(compiler)
