"""Asks torch's own CUDA kernels what they refuse. Import it before CUDA starts.

A kernel checks its dtypes and the deterministic mode on the host, before it launches anything, so
that much of it runs on the simulated driver.
"""

import ctypes
import os
import re
import select
import signal
import time

import torch

from dormant.simulation.backends.cuda import Cuda
from dormant.simulation.operators.fallback import Operator

NAMES = torch._C._dispatch_get_registrations_for_dispatch_key("CUDA")
KERNELS = {name: torch.library.get_kernel(name, "CUDA") for name in NAMES if name[:6] == "aten::"}
KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
REFUSAL = re.compile(
    "not implemented for|deterministic implementation|[Uu]nsupported (dtype|type)|"
    "(Half|Half'?Tensor|BFloat16|dtypes?) .*not supported|only supports|[Ee]xpected a floating"
)
launch = Operator.__call__


def watch(listener):
    """Have `listener(operator, args, kwargs)` take the place of each simulated kernel."""
    Operator.__call__ = listener


def _try(operator, args, kwargs, pipe):
    """Report the first refusal by this kernel, or by one that it calls."""
    if kernel := KERNELS.get(operator.op.name()):
        try:
            return kernel.call_boxed(KEYS, *args, **kwargs)
        except Exception as error:
            if REFUSAL.search(line := str(error).partition("\n")[0]) and "cpu" not in line:
                os.write(pipe, f"{type(error).__name__}: {line}".encode())
                os._exit(0)
            ctypes.CDLL(None).cudaGetLastError()
    return launch(operator, args, kwargs)


def refusal(operator, args, kwargs, tries=3):
    """Return the real kernel's error, or "" if it gets as far as a launch.

    It runs in a copy of the process that no fork handler knows of, since it may crash on memory
    that its launches never wrote.
    """
    reading, writing = os.pipe()
    time.sleep(0.002)  # for autograd's threads to stop asking for the GIL
    if not (pid := ctypes.PyDLL(None)._Fork()):
        try:
            signal.setitimer(signal.ITIMER_PROF, 0.4)  # any longer, and it is compiling a kernel
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            Cuda.check_operator = lambda *args: None
            watch(lambda *call: launch(*call))
            args = [a.clone() if isinstance(a, torch.Tensor) else a for a in args]
            watch(lambda *call: _try(*call, writing))
            _try(operator, args, kwargs, writing)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        if not select.select([pipe], [], [], 5)[0]:  # it waits for a thread that it does not have
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            return refusal(operator, args, kwargs, tries - 1) if tries else ""
        error = pipe.read()
    os.waitpid(pid, 0)
    return error
