"""Sends torch's vendor-neutral calls to a `Runtime`, where its C++ knows of no such device."""

from typing import Any

import torch

from . import host, kernels
from .randomness import Generator
from .runtime import Runtime


def reroute_accelerator(runtime: Runtime) -> None:
    """`torch.accelerator` and `torch.Generator`. This starts nothing."""
    calls = {
        "getAccelerator": lambda: torch.device(runtime._kind),
        "getDeviceIndex": runtime.current_device,
        "setDeviceIndex": runtime.set_device,
        "exchangeDevice": runtime._exchange_device,
        "maybeExchangeDevice": runtime._exchange_device,
        "getStream": runtime.current_stream,
        "setStream": runtime.set_stream,
        "synchronizeDevice": runtime.synchronize,
        "isAllocatorInitialized": runtime.is_initialized,
        "emptyCache": runtime.empty_cache,
        "getMemoryInfo": runtime.mem_get_info,
        "resetPeakStats": runtime.reset_peak_memory_stats,
        "getDeviceStats": runtime.memory_stats,
    }
    for name, function in calls.items():
        setattr(torch._C, f"_accelerator_{name}", function)
    Generator.kind = runtime._kind
    torch.Generator = Generator
    # Its C++ would look for the vendor's own stream.
    torch.Tensor.record_stream = lambda tensor, stream: None


def reroute_moves(runtime: Runtime, stay_on_the_cpu: bool) -> None:
    """`Tensor.to`, which would take the current device from C++, and pinning."""

    def to(
        tensor: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool = False,
        copy: bool = False,
        memory_format: Any = None,
        layout: Any = None,
        pin_memory: bool | None = None,
    ) -> Any:
        with torch._C.DisableTorchFunction():
            if not isinstance(tensor, torch.Tensor):  # a number that stood for one
                exact = {float: torch.float64, complex: torch.complex128}.get(type(tensor))
                tensor = torch.tensor(tensor, dtype=exact, device=host.CPU)
            if device is not None and device.type == runtime._kind:
                index = runtime._use(device, commits=True)
                device = host.CPU if stay_on_the_cpu else torch.device(device.type, index)
            wanted = {"device": device, "dtype": dtype, "layout": layout}
            wanted = {k: v for k, v in wanted.items() if v not in (None, getattr(tensor, k))}
            keeps_format = memory_format in (None, torch.preserve_format)
            if (
                wanted
                or copy
                or not (keeps_format or tensor.is_contiguous(memory_format=memory_format))
            ):
                return torch.ops.aten._to_copy(tensor, **wanted, memory_format=memory_format)
            return tensor

    def pin(tensor: Any, device: Any = None) -> Any:
        runtime._use()
        pinned = tensor.clone()
        pinned.untyped_storage().is_simulated_pinned = True
        return pinned

    def is_pinned(tensor: Any, device: Any = None) -> bool:
        return hasattr(tensor.untyped_storage(), "is_simulated_pinned")

    kernels.register({"aten::to.device": to, "aten::to.dtype_layout": to}, kernels.IMPLICIT)
    kernels.register({"aten::_pin_memory": pin, "aten::is_pinned": is_pinned}, "CPU")


def reroute_storages(kind: str) -> None:
    """torch would crash on allocating a storage for a device that has no allocator in C++."""
    storage = torch.UntypedStorage

    def new(cls: Any, *args: Any, **options: Any) -> Any:
        if torch.device(options.get("device") or "cpu").type != kind:
            return torch._C.StorageBase.__new__(cls, *args, **options)
        [content] = args or [0]
        make = torch.empty if isinstance(content, int) else torch.tensor
        return make(content, dtype=torch.uint8, device=options["device"]).untyped_storage()

    storage.__new__ = new
