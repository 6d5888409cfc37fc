"""CUDA for a torch that has none, or where dormant has no native libraries.

torch.cuda's own Python runs unchanged, over stand-ins for the C++ beneath it. Such a build cannot
label a tensor "cuda", so what is meant for a GPU stays on the CPU.
"""

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ....hardware.vendors import NVIDIA
from ...machines import PROFILES
from ..driver import Driver
from . import host, kernels, rerouting
from .operator import find
from .randomness import Generator
from .runtime import Runtime, export

VERSION = "13.0"
ARCHITECTURES = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
REPLACED = (
    *("Stream", "Event", "stream", "current_stream", "default_stream", "set_stream"),
    *("is_current_stream_capturing", "mem_get_info", "_exchange_device"),
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
)

cuda = torch.cuda
driver = Driver(NVIDIA)
_flagged_by: list[int] = []  # torch's own fork flag, which need not agree with the driver


def _flag() -> None:
    if not _flagged_by:
        _flagged_by.append(os.getpid())


def _count() -> int:
    _flag()
    return len(driver.start())


def _architectures() -> str:
    _flag()
    return ARCHITECTURES


def _properties(index: int) -> Any:
    device = driver.device(index)
    profile = next(profile for profile in PROFILES.values() if profile.name == device.name)
    return SimpleNamespace(
        name=profile.name,
        uuid=str(device.uuid).removeprefix("GPU-"),
        major=profile.major,
        minor=profile.minor,
        total_memory=profile.memory,
        multi_processor_count=profile.processors,
        max_threads_per_multi_processor=profile.threads_per_processor,
        shared_memory_per_multiprocessor=profile.shared_memory,
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=profile.shared_memory - 1024 * (profile.major >= 8),
        L2_cache_size=profile.l2_cache,
        regs_per_multiprocessor=65536,
        warp_size=32,
        is_integrated=0,
        is_multi_gpu_board=0,
        gcnArchName=profile.name,
    )


def _made_on_the_cpu(name: str) -> kernels.Kernel:
    def kernel(*args: Any, device: Any, **options: Any) -> Any:
        runtime._use(device, commits=True)
        return find(name)(*args, device=host.CPU, **options)

    return kernel


def _started() -> None:
    _flag()
    factories = ("empty.memory_format", "empty_strided", "tril_indices", "triu_indices")
    kernels.register({f"aten::{n}": _made_on_the_cpu(f"aten::{n}") for n in factories}, "CUDA")
    rerouting.reroute_moves(runtime, stay_on_the_cpu=True)


runtime = Runtime(driver, cuda, _started, Generator)


def _wake_in_backward() -> None:
    """A CUDA build counts its devices there, whatever the tensors are on."""
    run_backward = torch.autograd._engine_run_backward

    def _engine_run_backward(*args: Any, **kwargs: Any) -> Any:
        driver.start()
        return run_backward(*args, **kwargs)

    torch.autograd._engine_run_backward = _engine_run_backward


def _take_numbers_for_devices() -> None:
    """In `x.to(0)` and its kin, where C++ would ask which accelerator it was built for."""

    def taking_numbers(function: Callable[..., Any], position: int) -> Callable[..., Any]:
        def named(device: Any) -> Any:
            return torch.device("cuda", device) if type(device) is int else device

        def wrapper(*args: Any, **options: Any) -> Any:
            if "device" in options:
                options["device"] = named(options["device"])
            given = [named(arg) if i == position else arg for i, arg in enumerate(args)]
            return function(*given, **options)

        return wrapper

    for name in ("to", "cuda"):
        setattr(torch.Tensor, name, taking_numbers(getattr(torch.Tensor, name), 1))
    torch._C._nn._parse_to = taking_numbers(torch._C._nn._parse_to, 0)


def install() -> None:
    beneath = {
        "init": runtime._start,
        "getDeviceCount": _count,
        "getArchFlags": _architectures,
        "getCompiledVersion": lambda: int(float(VERSION) * 1000),
        "getDevice": runtime.current_device,
        "setDevice": runtime.set_device,
        "synchronize": runtime.synchronize,
        "canDeviceAccessPeer": lambda device, peer: device != peer,
        "emptyCache": runtime.empty_cache,
        "ipc_collect": runtime.empty_cache,
        "memoryStats": runtime.memory_stats,
        "resetPeakMemoryStats": runtime.reset_peak_memory_stats,
        "getAllocatorBackend": lambda: "native",
        "getCurrentRawStream": lambda index: 0,
        "isCurrentStreamCapturing": runtime.is_current_stream_capturing,
    }
    for name, function in beneath.items():
        setattr(torch._C, f"_cuda_{name}", function)
    export(runtime, cuda, list(REPLACED))
    cuda._maybe_exchange_device = runtime._exchange_device
    cuda._is_in_bad_fork = lambda: bool(_flagged_by) and _flagged_by != [os.getpid()]
    cuda._device_count_nvml = lambda: len(NVIDIA.would_see().devices)
    cuda._get_device_properties = _properties
    cuda._cudart = SimpleNamespace()
    torch.version.cuda = torch.version.cuda or VERSION
    rerouting.reroute_accelerator(runtime)
    rerouting.reroute_storages("cuda")
    _wake_in_backward()
    _take_numbers_for_devices()
    marks = ("rangePushA", "rangePop", "markA", "rangeStartA", "rangeEnd")
    cuda.nvtx._nvtx = SimpleNamespace(**dict.fromkeys(marks, lambda *args: 0))
