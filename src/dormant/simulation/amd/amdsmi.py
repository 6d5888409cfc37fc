"""Imitates AMD's amdsmi package, as far as torch and inference servers use it.

It sees every GPU, whatever the variables say, and never starts the driver. Any other function can
be imported, and raises when it is called.
"""

import ctypes
import enum
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ...vendors import simulated
from ..cudart import has_machine, machine
from ..gaps import record_gap, refusal
from ..machines import MIB, PROFILES, Profile

NOT_SUPPORTED, NOT_INIT = 2, 32
STATUS_NAMES = {NOT_SUPPORTED: "NOT_SUPPORTED", NOT_INIT: "NOT_INIT"}
FIRST_PCI_BUS = 0x10  # as in native/simulation/machine.c
MAX_PROCESSES = 256
CELSIUS = 30
XGMI = 2

AmdSmiInitFlags = enum.IntEnum("AmdSmiInitFlags", {"INIT_AMD_GPUS": 2})
AmdSmiClkType = enum.IntEnum("AmdSmiClkType", {"SYS": 0, "GFX": 0, "MEM": 4})
AmdSmiMemoryType = enum.IntEnum("AmdSmiMemoryType", {"VRAM": 0, "VIS_VRAM": 1})
AmdSmiTemperatureMetric = enum.IntEnum("AmdSmiTemperatureMetric", {"CURRENT": 0})
AmdSmiTemperatureType = enum.IntEnum(
    "AmdSmiTemperatureType", {"EDGE": 0, "HOTSPOT": 1, "JUNCTION": 1, "VRAM": 2}
)


class AmdSmiException(Exception):
    pass


class AmdSmiLibraryException(AmdSmiException):
    def __init__(self, err_code: int) -> None:
        super().__init__(f"AMDSMI_STATUS_{STATUS_NAMES.get(err_code, err_code)}")
        self.err_code = err_code

    def get_error_code(self) -> int:
        return self.err_code


class AmdSmiParameterException(AmdSmiException):
    pass


class Handle(NamedTuple):
    number: int
    serial: str  # the 16 hexadecimal digits of its UUID
    profile: Profile


class _Usage(ctypes.Structure):
    _fields_ = (("pid", ctypes.c_int), ("used", ctypes.c_size_t))


_users = 0


def amdsmi_init(flag: int = AmdSmiInitFlags.INIT_AMD_GPUS) -> None:
    global _users
    _users += 1


def amdsmi_shut_down() -> None:
    global _users
    _users = max(_users - 1, 0)


def amdsmi_get_processor_handles() -> list[Handle]:
    if not _users:
        raise AmdSmiLibraryException(NOT_INIT)
    profiles = {profile.name: profile for profile in PROFILES.values()}
    return [
        Handle(device.physical_index, str(device.uuid)[4:], profiles[str(device.name)])
        for device in simulated.devices()
    ]


def _checked(handle: object) -> Handle:
    if not isinstance(handle, Handle):
        raise AmdSmiParameterException(f"expected a processor handle, and got {handle!r}")
    if not _users:
        raise AmdSmiLibraryException(NOT_INIT)
    return handle


# What a GPU is


def amdsmi_get_gpu_asic_info(processor_handle: Handle) -> dict[str, Any]:
    number, serial, profile = _checked(processor_handle)
    return {
        "market_name": profile.name,
        "vendor_id": "0x1002",
        "vendor_name": "Advanced Micro Devices Inc. [AMD/ATI]",
        "subvendor_id": "0x1002",
        "device_id": hex(profile.pci_product),
        "subsystem_id": hex(profile.pci_product),
        "rev_id": "0x00",
        "asic_serial": f"0x{serial.upper()}",
        "oam_id": number,
        "num_compute_units": profile.processors,
        "target_graphics_version": profile.architecture.partition(":")[0],
    }


def amdsmi_get_gpu_enumeration_info(processor_handle: Handle) -> dict[str, Any]:
    number, serial, _ = _checked(processor_handle)
    numbers = {"drm_render": 128 + number, "drm_card": number, "hsa_id": 1 + number}
    return {**numbers, "hip_id": number, "hip_uuid": f"GPU-{serial}"}


def amdsmi_get_gpu_device_uuid(processor_handle: Handle) -> str:
    _, serial, profile = _checked(processor_handle)
    return f"{serial[:2]}ff{profile.pci_product:04x}-0000-1000-80{serial[2:4]}-{serial[4:]}"


def amdsmi_get_gpu_device_bdf(processor_handle: Handle) -> str:
    return f"0000:{FIRST_PCI_BUS + _checked(processor_handle).number:02x}:00.0"


def amdsmi_topo_get_link_type(
    processor_handle_src: Handle, processor_handle_dst: Handle
) -> dict[str, int]:
    _checked(processor_handle_src)
    _checked(processor_handle_dst)
    return {"hops": 1, "type": XGMI}


def amdsmi_topo_get_numa_node_number(processor_handle: Handle) -> int:
    _checked(processor_handle)
    return 0


# Memory, over all the node's processes


def _usages(handle: Handle) -> list[_Usage]:
    if not has_machine():
        return []
    find_gpu = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("machine_gpu", machine()))
    usages = (_Usage * MAX_PROCESSES)()
    count = machine().accounts_list(ctypes.c_void_p(find_gpu(handle.number)), usages)
    return list(usages[:count])


def amdsmi_get_gpu_memory_total(processor_handle: Handle, mem_type: int) -> int:
    return _checked(processor_handle).profile.memory


def amdsmi_get_gpu_memory_usage(processor_handle: Handle, mem_type: int) -> int:
    used: int = sum(usage.used for usage in _usages(_checked(processor_handle)))
    return min(used, processor_handle.profile.memory)


def amdsmi_get_gpu_vram_usage(processor_handle: Handle) -> dict[str, int]:
    used = amdsmi_get_gpu_memory_usage(processor_handle, AmdSmiMemoryType.VRAM)
    return {"vram_total": processor_handle.profile.memory // MIB, "vram_used": used // MIB}


def _program(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:  # it has just ended
        return "N/A"


def amdsmi_get_gpu_process_list(processor_handle: Handle) -> list[dict[str, Any]]:
    return [
        {
            "name": _program(usage.pid),
            "pid": usage.pid,
            "mem": usage.used,
            "engine_usage": {"gfx": 0, "enc": 0},
            "memory_usage": {"gtt_mem": 0, "cpu_mem": 0, "vram_mem": usage.used},
            "cu_occupancy": 0,
        }
        for usage in _usages(_checked(processor_handle))
    ]


# Sensors, which always read as idle


def _sensed(handle: Handle) -> Profile:
    profile = _checked(handle).profile
    record_gap("sensor")
    return profile


def amdsmi_get_gpu_activity(processor_handle: Handle) -> dict[str, Any]:
    _sensed(processor_handle)
    return {"gfx_activity": 0, "umc_activity": 0, "mm_activity": "N/A"}


def amdsmi_get_temp_metric(processor_handle: Handle, sensor_type: int, metric: int) -> int:
    _sensed(processor_handle)
    if sensor_type == AmdSmiTemperatureType.EDGE:  # the MI300 series has no such sensor
        raise AmdSmiLibraryException(NOT_SUPPORTED)
    return CELSIUS


def amdsmi_get_power_info(processor_handle: Handle) -> dict[str, Any]:
    profile = _sensed(processor_handle)
    unknown = ("average_socket_power", "gfx_voltage", "soc_voltage", "mem_voltage")
    return {
        **dict.fromkeys(("socket_power", "current_socket_power"), profile.idle_watts),
        **dict.fromkeys(unknown, "N/A"),
        "power_limit": profile.max_watts * 1_000_000,
    }


def amdsmi_get_clock_info(processor_handle: Handle, clock_type: int) -> dict[str, Any]:
    profile = _sensed(processor_handle)
    khz = profile.memory_clock_khz if clock_type == AmdSmiClkType.MEM else profile.clock_khz
    clocks = dict.fromkeys(("clk", "min_clk", "max_clk"), khz // 1000)
    return {**clocks, "clk_locked": 0, "clk_deep_sleep": 0}


# The module that the program sees


class _Unmodelled:
    """Stands for a function or a class of the real package, and raises when it is used."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise refusal(f"amdsmi.{self.name}", kind="function")

    def __getattr__(self, member: str) -> NoReturn:
        if member.isupper():
            raise refusal(f"amdsmi.{self.name}.{member}", kind="function")
        raise AttributeError(member)


def _find_unmodelled(name: str) -> Callable[..., object]:
    # The package has dropped this one, and torch tells its releases apart by that.
    if not name.startswith(("amdsmi_", "AmdSmi")) or name == "amdsmi_get_gpu_process_info":
        raise AttributeError(f"module 'amdsmi' has no attribute {name!r}")
    return type(name, (AmdSmiException,), {}) if name.endswith("Exception") else _Unmodelled(name)


def exports() -> dict[str, object]:
    public = {k: v for k, v in globals().items() if k.startswith(("amdsmi_", "AmdSmi"))}
    return {**public, "__version__": "26.0.2", "__getattr__": _find_unmodelled}
