"""Triton and Numba put their questions to the simulated driver themselves. Their kernels are
refused by name, before any time goes into compiling them."""

import sys
from typing import Any

from ....intercept.wrap import disguise
from ..notes import refusal
from . import runtime


def _refuse_in_triton(kernel_name: str) -> Exception:
    # What a launch begins with, and where it fails in a forked child.
    sys.modules["triton.runtime.driver"].driver.active.get_current_device()
    runtime.call("cudaFree", 0)
    return refusal(f"the Triton kernel {kernel_name}")


def refuse_triton(jit: Any) -> None:
    run = jit.JITFunction.run

    def compile_or_refuse(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("warmup"):
            raise _refuse_in_triton(kernel.fn.__name__)
        return run(kernel, *args, **kwargs)

    jit.JITFunction.run = disguise(compile_or_refuse, run)


def refuse_compiled_triton(compiler: Any) -> None:
    def load(kernel: Any) -> None:
        raise _refuse_in_triton(kernel.name)

    compiler.CompiledKernel._init_handles = load


def refuse_numba(dispatcher: Any) -> None:
    def load(kernel: object) -> None:
        """A kernel with a signature is loaded where it is defined, which must not stop there."""
        sys.modules["numba.cuda.cudadrv.devices"].get_context()

    def launch(configured: Any, *args: object) -> None:
        load(configured)
        raise refusal(f"the Numba kernel {configured.dispatcher.py_func.__name__}")

    dispatcher._Kernel.bind = load
    dispatcher._LaunchConfiguration.__call__ = dispatcher.ForAll.__call__ = launch
