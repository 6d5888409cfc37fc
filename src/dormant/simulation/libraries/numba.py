"""Numba asks the simulated driver itself. Its kernels are refused by name."""

import sys
from typing import Any

from ..gaps import refusal


def refuse_kernels(dispatcher: Any) -> None:
    def load(kernel: object) -> None:
        """Only make a context, since a kernel with a signature is loaded where it is defined."""
        sys.modules["numba.cuda.cudadrv.devices"].get_context()

    def launch(configured: Any, *args: object) -> None:
        load(configured)
        raise refusal(f"the Numba kernel {configured.dispatcher.py_func.__name__}")

    dispatcher._Kernel.bind = load
    dispatcher._LaunchConfiguration.__call__ = dispatcher.ForAll.__call__ = launch
