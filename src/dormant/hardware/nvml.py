"""The few NVML calls that dormant needs. `import pynvml` alone would cost more than all of them."""

import ctypes

from .device import Device

TEXT_SIZE = 96


def _load() -> ctypes.CDLL | None:
    for name in ("libnvidia-ml.so.1", "nvml.dll"):
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


def _text(function: "ctypes._NamedFuncPointer", handle: ctypes.c_void_p) -> str | None:
    buffer = ctypes.create_string_buffer(TEXT_SIZE)
    return None if function(handle, buffer, TEXT_SIZE) else buffer.value.decode(errors="replace")


def _describe(nvml: ctypes.CDLL, index: int) -> Device | None:
    handle = ctypes.c_void_p()
    if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
        return None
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


def devices() -> list[Device] | None:
    """Every GPU, or None where NVML is missing or does not answer for one of them."""
    nvml = _load()
    try:
        if nvml is None or nvml.nvmlInit_v2():
            return None
        try:
            count = ctypes.c_uint()
            if nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
                return None
            found = [_describe(nvml, index) for index in range(count.value)]
        finally:
            nvml.nvmlShutdown()
    except AttributeError:  # a partial NVML, as on Jetson
        return None
    return None if None in found else [device for device in found if device]
