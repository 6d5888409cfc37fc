"""Triton asks the simulated driver itself. Its kernels are refused before they are compiled."""

import sys
from typing import Any

from ...intercept.wrap import disguise
from .. import cudart
from ..gaps import refusal


def _refuse(kernel_name: str) -> Exception:
    # What a launch begins with, and where it fails in a forked child.
    sys.modules["triton.runtime.driver"].driver.active.get_current_device()
    cudart.call("cudaFree", 0)
    return refusal(f"the Triton kernel {kernel_name}")


def refuse_kernels(jit: Any) -> None:
    run = jit.JITFunction.run

    def compile_or_refuse(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("warmup"):
            raise _refuse(kernel.fn.__name__)
        return run(kernel, *args, **kwargs)

    jit.JITFunction.run = disguise(compile_or_refuse, run)


def refuse_compiled_kernels(compiler: Any) -> None:
    def load(kernel: Any) -> None:
        raise _refuse(kernel.name)

    compiler.CompiledKernel._init_handles = load
