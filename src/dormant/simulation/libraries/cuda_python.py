"""Redirects cuda-python's statically linked CUDA runtime to the simulated one.

Its driver and NVML modules load the simulated libraries themselves.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

from ...recording.hooks.wrap import disguise
from ...vendors import simulated
from .. import cudart

INSUFFICIENT_DRIVER = 35  # what the runtime answers where it finds no driver of NVIDIA's

# The class that it wraps a function's result in.
HANDLES = {
    "cudaStreamCreate": "cudaStream_t",
    "cudaStreamCreateWithFlags": "cudaStream_t",
    "cudaEventCreate": "cudaEvent_t",
}


def _number(argument: Any) -> int:
    """Return an argument as a number. It may be a number, an enum, a handle or a buffer."""
    if argument is None or isinstance(argument, ctypes.c_void_p):
        return getattr(argument, "value", None) or 0
    if hasattr(argument, "__array_interface__") and argument.ndim:
        return int(argument.__array_interface__["data"][0])
    if isinstance(argument, bytes):
        return ctypes.cast(ctypes.c_char_p(argument), ctypes.c_void_p).value or 0
    try:
        return ctypes.addressof((ctypes.c_char * 0).from_buffer(argument))
    except TypeError:
        return int(getattr(argument, "value", argument))


def _replace(module: Any, name: str, answer: Callable[..., Any]) -> None:
    original = getattr(module, name)

    def function(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).args if kwargs else args
        status, *results = answer(*map(_number, given))
        return module.cudaError_t(status), *(None if status else result for result in results)

    setattr(module, name, disguise(function, original))


def answer_runtime(module: Any) -> None:
    major = getattr(module, "CUDART_VERSION", 0) // 1000
    is_alias = module.cudaGetDevice.__module__ != module.__name__
    if major not in (12, 13) or is_alias:
        return
    is_amd = simulated.vendor_name() == "AMD"

    def forward(name: str) -> Callable[..., Any]:
        def answer(*arguments: int) -> tuple[Any, ...]:
            if is_amd:
                return INSUFFICIENT_DRIVER, *(None for _ in cudart.RESULTS[name])
            if name == "cudaDeviceGetPCIBusId":
                arguments = (min(arguments[0], 32), *arguments[1:])
            status, *results = cudart.call(name, *arguments)
            wrap = getattr(module, HANDLES.get(name, ""), lambda result: result)
            return status, *map(wrap, results)

        return answer

    def properties(device: int) -> tuple[int, Any]:
        found = module.cudaDeviceProp()
        if is_amd:
            return INSUFFICIENT_DRIVER, found
        return cudart.fill_properties(found.getPtr(), device, major), found

    for name in cudart.RESULTS:
        _replace(module, name, forward(name))
    _replace(module, "cudaGetDeviceProperties", properties)
    for name in ("cudaGetErrorName", "cudaGetErrorString"):
        _replace(module, name, lambda status, name=name: (0, cudart.error_text(name, status)))
