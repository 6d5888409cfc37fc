"""Lists GPUs through NVML. `import pynvml` alone would cost more than all of these calls."""

import ctypes

from ..events.device import Device
from . import system

TEXT_SIZE = 96


def _text(function: "ctypes._NamedFuncPointer", handle: ctypes.c_void_p) -> str | None:
    buffer = ctypes.create_string_buffer(TEXT_SIZE)
    return None if function(handle, buffer, TEXT_SIZE) else buffer.value.decode(errors="replace")


def _is_partitioned(nvml: ctypes.CDLL, handle: ctypes.c_void_p) -> bool:
    current, pending = ctypes.c_uint(), ctypes.c_uint()
    if not hasattr(nvml, "nvmlDeviceGetMigMode"):
        return False
    failed = nvml.nvmlDeviceGetMigMode(handle, ctypes.byref(current), ctypes.byref(pending))
    return not failed and current.value != 0


def _describe(nvml: ctypes.CDLL, index: int, handle: ctypes.c_void_p) -> Device:
    memory = (ctypes.c_ulonglong * 3)()  # total, free, used
    has_memory = not nvml.nvmlDeviceGetMemoryInfo(handle, memory)
    major, minor = ctypes.c_int(), ctypes.c_int()
    has_capability = not nvml.nvmlDeviceGetCudaComputeCapability(
        handle, ctypes.byref(major), ctypes.byref(minor)
    )
    return Device(
        kind="cuda",
        physical_index=index,
        name=_text(nvml.nvmlDeviceGetName, handle),
        uuid=_text(nvml.nvmlDeviceGetUUID, handle),
        total_memory=memory[0] if has_memory else None,
        free_memory=memory[1] if has_memory else None,
        compute_capability=(major.value, minor.value) if has_capability else None,
    )


def _survey(nvml: ctypes.CDLL) -> tuple[list[Device], bool] | None:
    count = ctypes.c_uint()
    if nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
        return None
    handles = [ctypes.c_void_p() for _ in range(count.value)]
    for index, handle in enumerate(handles):
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
            return None
    devices = [_describe(nvml, index, handle) for index, handle in enumerate(handles)]
    return devices, any(_is_partitioned(nvml, handle) for handle in handles)


def survey() -> tuple[list[Device], bool] | None:
    """Return every GPU and whether any is in MIG mode, or None if NVML is missing or fails."""
    nvml = system.library("libnvidia-ml.so.1", "nvml.dll")
    try:
        if nvml is None or nvml.nvmlInit_v2():
            return None
        try:
            return _survey(nvml)
        finally:
            nvml.nvmlShutdown()
    except AttributeError:
        return None
