"""The rows of CuPy, Numba, Triton, TensorFlow, cuda-python, PyCUDA and Ray.

tests/field/test_frameworks_calls.py measures them, except PyCUDA's, which have no wheel.
"""

import os
import sys

from .call import CONTEXT, INITIALISE, NOTHING, QUERY, Call, rows, watched_rows

TITLES = {"jax": "JAX", "cupy": "CuPy", "cupy_backends": "CuPy", "numba": "Numba"}
TITLES |= {"triton": "Triton", "tensorflow": "TensorFlow", "cuda": "CUDA", "pycuda": "PyCUDA"}

# What they say in a forked child, and where there is no device.
FORK_REFUSALS = ("cudaErrorInitializationError",)
NO_DEVICE_ERRORS = (
    *("cudaErrorNoDevice", "cudaErrorInsufficientDriver", "CUDA_ERROR_NO_DEVICE"),
    *("CudaSupportError", "0 active drivers", "no platforms that are instances of gpu"),
    *("Unknown backend cuda", "Unable to initialize backend 'cuda'"),
)

# These have a runtime that starts once, and that starts CUDA only if they were built for it.
RUNTIMES = {"jax": "JAX's backend", "tensorflow": "TensorFlow's runtime"}

NUMBA_SWITCH = "NUMBA_DISABLE_CUDA"
# A variable that a CI job sets says nothing of how the code behaves elsewhere.
_NUMBA_SWITCH_AT_START = os.environ.get(NUMBA_SWITCH)


def _switched_numba_off() -> bool:
    config = sys.modules.get("numba.cuda.core.config") or sys.modules.get("numba.core.config")
    return bool(getattr(config, "DISABLE_CUDA", False)) and _NUMBA_SWITCH_AT_START != "1"


def _watched(effect: str, module: str, names: str) -> list[Call]:
    unless = _switched_numba_off if module.startswith("numba.") else None
    runtime = "tensorflow" if module.startswith("tensorflow.") else ""
    return watched_rows(effect, module, names, runtime=runtime, unless=unless)


# NVIDIA's runtime starts the driver even to give the driver's version.
_CUPY_QUESTIONS = "getDeviceCount getDevice getDeviceProperties deviceGetAttribute driverGetVersion"
_CUPY_WORK = "setDevice memGetInfo deviceSynchronize"
CUPY = [
    *rows(NOTHING, "cupy", "RawKernel RawModule ElementwiseKernel ReductionKernel fuse memoize"),
    *rows(NOTHING, "cupy", "get_default_memory_pool get_array_module cuda.MemoryPool"),
    *rows(NOTHING, "cupy.cuda", "set_allocator runtime.runtimeGetVersion"),
    *rows(INITIALISE, "cupy", "is_available cuda.get_device_id cuda.get_current_stream"),
    *_watched(INITIALISE, "cupy.cuda", "is_available"),
    *rows(INITIALISE, "cupy.cuda.runtime", _CUPY_QUESTIONS),
    *rows(CONTEXT, "cupy.cuda.runtime", _CUPY_WORK),
    *_watched(INITIALISE, "cupy_backends.cuda.api.runtime", _CUPY_QUESTIONS),
    *_watched(CONTEXT, "cupy_backends.cuda.api.runtime", _CUPY_WORK),
    *rows(CONTEXT, "cupy", "array asarray asanyarray empty zeros ones full arange linspace eye"),
    *rows(CONTEXT, "cupy", "identity empty_like zeros_like ones_like full_like"),
    *rows(INITIALISE, "cupy.random", "rand randn random randint normal uniform seed"),
    *rows(CONTEXT, "cupy.cuda", "Stream Event alloc alloc_pinned_memory"),
]

NUMBA = [
    *rows(NOTHING, "numba.cuda", "jit cuda_error"),  # unless `jit` is given a signature
    *rows(INITIALISE, "numba.cuda", "is_available detect list_devices"),
    *_watched(INITIALISE, "numba.cuda.cudadrv.driver", "Driver.ensure_initialized"),
    *_watched(INITIALISE, "numba.cuda.cudadrv.devices", "_DeviceList.__len__ _DeviceList.__iter__"),
    *_watched(INITIALISE, "numba.cuda.cudadrv.devices", "_DeviceList.__getitem__"),
    *_watched(CONTEXT, "numba.cuda.cudadrv.devices", "_Runtime.get_or_create_context"),
    *rows(CONTEXT, "numba.cuda", "current_context get_current_device select_device synchronize"),
    *rows(CONTEXT, "numba.cuda", "to_device device_array device_array_like pinned_array stream"),
]

TRITON = [
    *rows(NOTHING, "triton", "jit heuristics Config cdiv next_power_of_2"),
    *rows(INITIALISE, "triton.runtime.driver", "active.* active.utils.*"),
    # A property from Triton 3.4 on, and a proxy before that.
    *_watched(INITIALISE, "triton.runtime.driver", "DriverConfig.active LazyProxy._initialize_obj"),
]

TENSORFLOW = [
    *_watched(INITIALISE, "tensorflow.python.eager.context", "Context.ensure_initialized"),
    *_watched(
        INITIALISE, "tensorflow.python.eager.context", "Context._initialize_physical_devices"
    ),
    *rows(NOTHING, "tensorflow", "function TensorSpec test.is_built_with_cuda"),
    *rows(INITIALISE, "tensorflow.config", "list_physical_devices list_logical_devices"),
    *rows(INITIALISE, "tensorflow.config", "get_visible_devices set_visible_devices"),
    *rows(
        INITIALISE, "tensorflow.config.experimental", "list_physical_devices get_visible_devices"
    ),
    *rows(INITIALISE, "tensorflow", "test.is_gpu_available test.gpu_device_name"),
    *rows(INITIALISE, "tensorflow", "constant Variable convert_to_tensor zeros ones range"),
    *rows(INITIALISE, "tensorflow", "eye random.normal random.uniform distribute.MirroredStrategy"),
]

_RUNTIME_QUESTIONS = (
    "cudaGetDeviceCount cudaGetDevice cudaGetDeviceProperties cudaDeviceGetAttribute"
)
_RUNTIME_QUESTIONS += " cudaDriverGetVersion"
_RUNTIME_WORK = "cudaSetDevice cudaMemGetInfo cudaMalloc cudaDeviceSynchronize"
CUDA_PYTHON = [
    *rows(NOTHING, "cuda.bindings", "driver.cuDriverGetVersion runtime.cudaRuntimeGetVersion"),
    *rows(QUERY, "cuda.bindings.nvml", "init_v2"),
    *rows(INITIALISE, "cuda", "bindings.driver.cuInit core.Device"),
    *_watched(INITIALISE, "cuda.bindings.runtime", _RUNTIME_QUESTIONS),
    *_watched(CONTEXT, "cuda.bindings.runtime", _RUNTIME_WORK),
    # Their names before CUDA 13.
    *rows(INITIALISE, "cuda", "cuda.cuInit core.experimental.Device"),
    *rows(INITIALISE, "cuda.cudart", _RUNTIME_QUESTIONS),
    *rows(CONTEXT, "cuda.cudart", _RUNTIME_WORK),
]

PYCUDA = [
    *rows(INITIALISE, "pycuda.driver", "init"),
    *rows(CONTEXT, "pycuda.tools", "make_default_context"),
]

# It counts the GPUs when it starts a cluster of its own.
RAY = watched_rows(QUERY, "ray._private.worker", "init", "joins", runtime="ray")

ROWS = [*RAY, *CUPY, *NUMBA, *TRITON, *TENSORFLOW, *CUDA_PYTHON, *PYCUDA]
