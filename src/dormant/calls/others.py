"""Lists the calls of CuPy, Numba, Triton, TensorFlow, cuda-python, PyCUDA and Ray.

tests/field/test_frameworks_calls.py measures them, except PyCUDA's, which have no wheel.
"""

import os
import sys

from ..events.effects import CONTEXT, INITIALISE, NOTHING, QUERY
from .call import Call, Switch, rows

# NVIDIA's runtime starts the driver even to give the driver's version.
_CUPY_QUESTIONS = "getDeviceCount getDevice getDeviceProperties deviceGetAttribute driverGetVersion"
_CUPY_WORK = "setDevice memGetInfo deviceSynchronize"
CUPY = [
    *rows(NOTHING, "cupy.", "RawKernel RawModule ElementwiseKernel ReductionKernel fuse memoize"),
    *rows(NOTHING, "cupy.", "get_default_memory_pool get_array_module cuda.MemoryPool"),
    *rows(NOTHING, "cupy.cuda.", "set_allocator runtime.runtimeGetVersion"),
    Call("cupy.is_available", INITIALISE, needs_device=False),
    *rows(INITIALISE, "cupy.cuda.", "get_device_id get_current_stream"),
    Call("cupy.cuda.is_available", INITIALISE, "asks", needs_device=False),
    *rows(INITIALISE, "cupy.cuda.runtime.", _CUPY_QUESTIONS),
    *rows(CONTEXT, "cupy.cuda.runtime.", _CUPY_WORK),
    *rows(INITIALISE, "cupy_backends.cuda.api.runtime.", _CUPY_QUESTIONS, "asks"),
    *rows(CONTEXT, "cupy_backends.cuda.api.runtime.", _CUPY_WORK, "asks"),
    *rows(CONTEXT, "cupy.", "array asarray asanyarray empty zeros ones full arange linspace eye"),
    *rows(CONTEXT, "cupy.", "identity empty_like zeros_like ones_like full_like"),
    *rows(INITIALISE, "cupy.random.", "rand randn random randint normal uniform seed"),
    *rows(CONTEXT, "cupy.cuda.", "Stream Event alloc alloc_pinned_memory"),
]

NUMBA_SWITCH = "NUMBA_DISABLE_CUDA"
# A value from outside, as in a CI job, is ignored: the code must also work without it.
_NUMBA_SWITCH_AT_START = os.environ.get(NUMBA_SWITCH)


def _is_numba_off() -> bool:
    config = sys.modules.get("numba.cuda.core.config") or sys.modules.get("numba.core.config")
    return bool(getattr(config, "DISABLE_CUDA", False)) and _NUMBA_SWITCH_AT_START != "1"


def _numba(effect: str, names: str, role: str = "", needs_device: bool = True) -> list[Call]:
    switch = Switch(NUMBA_SWITCH, "1", NOTHING, _is_numba_off)
    return rows(effect, "numba.cuda.", names, role, switch=switch, needs_device=needs_device)


NUMBA = [
    *_numba(NOTHING, "jit cuda_error"),  # unless `jit` is given a signature
    *_numba(INITIALISE, "is_available detect", needs_device=False),
    *_numba(INITIALISE, "list_devices"),
    *_numba(INITIALISE, "cudadrv.driver:Driver.ensure_initialized", "asks"),
    *_numba(INITIALISE, "cudadrv.devices:_DeviceList.__len__", "asks"),
    *_numba(INITIALISE, "cudadrv.devices:_DeviceList.__iter__", "asks"),
    *_numba(INITIALISE, "cudadrv.devices:_DeviceList.__getitem__", "asks"),
    *_numba(CONTEXT, "cudadrv.devices:_Runtime.get_or_create_context", "asks"),
    *_numba(CONTEXT, "current_context get_current_device select_device synchronize"),
    *_numba(CONTEXT, "to_device device_array device_array_like pinned_array stream"),
]

TRITON = [
    *rows(NOTHING, "triton.", "jit heuristics Config cdiv next_power_of_2"),
    *rows(INITIALISE, "triton.runtime.driver.", "active.* active.utils.*"),
    Call("triton.runtime.driver:DriverConfig.active", INITIALISE, "asks"),  # from Triton 3.4 on
    Call("triton.runtime.driver:LazyProxy._initialize_obj", INITIALISE, "asks"),
]


def _tensorflow(effect: str, prefix: str, names: str, role: str = "") -> list[Call]:
    # Where there is no device, it falls back on the CPU.
    prefix = f"tensorflow.{prefix}"
    return rows(effect, prefix, names, role, runtime="tensorflow", needs_device=False)


_CONTEXT_METHODS = "ensure_initialized _initialize_physical_devices"
TENSORFLOW = [
    *_tensorflow(INITIALISE, "python.eager.context:Context.", _CONTEXT_METHODS, "asks"),
    *_tensorflow(NOTHING, "", "function TensorSpec test.is_built_with_cuda"),
    *_tensorflow(INITIALISE, "config.", "list_physical_devices list_logical_devices"),
    *_tensorflow(INITIALISE, "config.", "get_visible_devices set_visible_devices"),
    *_tensorflow(INITIALISE, "config.experimental.", "list_physical_devices get_visible_devices"),
    *_tensorflow(CONTEXT, "test.", "is_gpu_available gpu_device_name"),
    *_tensorflow(INITIALISE, "", "constant Variable convert_to_tensor zeros ones range"),
    *_tensorflow(INITIALISE, "", "eye random.normal random.uniform distribute.MirroredStrategy"),
]


def _cuda_python(effect: str, prefix: str, names: str, role: str = "") -> list[Call]:
    # It returns its errors, and does not raise them.
    return rows(effect, f"cuda.{prefix}", names, role, needs_device=False)


_RUNTIME_QUESTIONS = (
    "cudaGetDeviceCount cudaGetDevice cudaGetDeviceProperties cudaDeviceGetAttribute "
    "cudaDriverGetVersion"
)
_RUNTIME_WORK = "cudaSetDevice cudaMemGetInfo cudaMalloc cudaDeviceSynchronize"
CUDA_PYTHON = [
    *_cuda_python(NOTHING, "bindings.", "driver.cuDriverGetVersion runtime.cudaRuntimeGetVersion"),
    *_cuda_python(QUERY, "bindings.nvml.", "init_v2"),
    *_cuda_python(INITIALISE, "", "bindings.driver.cuInit core.Device"),
    *_cuda_python(INITIALISE, "bindings.runtime.", _RUNTIME_QUESTIONS, "asks"),
    *_cuda_python(CONTEXT, "bindings.runtime.", _RUNTIME_WORK, "asks"),
    # Their names before CUDA 13.
    *_cuda_python(INITIALISE, "", "cuda.cuInit core.experimental.Device"),
    *_cuda_python(INITIALISE, "cudart.", _RUNTIME_QUESTIONS),
    *_cuda_python(CONTEXT, "cudart.", _RUNTIME_WORK),
]

PYCUDA = [
    Call("pycuda.driver.init", INITIALISE),
    Call("pycuda.tools.make_default_context", CONTEXT),
]

# `ray.init` counts the GPUs when it starts a cluster of its own.
RAY = [Call("ray._private.worker.init", QUERY, "joins", runtime="ray")]

ROWS = [*RAY, *CUPY, *NUMBA, *TRITON, *TENSORFLOW, *CUDA_PYTHON, *PYCUDA]
