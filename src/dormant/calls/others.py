"""The rows of CuPy, Numba, Triton, TensorFlow and cuda-python."""

from .call import CONTEXT, INITIALISE, rows

ROWS = [
    *rows(INITIALISE, "cupy", "is_available cuda.is_available cuda.runtime.getDeviceCount"),
    *rows(CONTEXT, "cupy", "array asarray empty zeros ones full arange"),
    *rows(INITIALISE, "numba.cuda", "is_available detect"),
    *rows(CONTEXT, "numba.cuda", "current_context get_current_device select_device to_device"),
    *rows(INITIALISE, "triton.runtime.driver", "active.*"),
    *rows(INITIALISE, "tensorflow.config", "list_physical_devices list_logical_devices"),
]
