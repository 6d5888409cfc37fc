"""Sends torch's vendor-neutral calls to a `Runtime`, where its C++ knows of no such device."""

from typing import Any

import torch

from . import host, kernels
from .runtime import Runtime


def reroute_accelerator(runtime: Runtime) -> None:
    """`torch.accelerator`, and the classes that serve any device. This starts nothing."""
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
    torch.Generator = _for_either(torch.Generator, runtime._generator_class, runtime._kind, "cpu")
    torch.Stream = _for_either(torch.Stream, runtime.Stream, runtime._kind, runtime._kind)
    torch.Event = _for_either(
        torch.Event, runtime.Event, runtime._kind, runtime._kind, takes_device=False
    )
    # Their C++ would look for the vendor's own stream and allocator.
    torch.Tensor.record_stream = lambda tensor, stream: None
    torch.Tensor.pin_memory = lambda tensor, device=None: _pinned(runtime, tensor)
    torch.Tensor.is_pinned = _is_pinned


def _for_either(
    theirs: type, ours: type, kind: str, default: str, takes_device: bool = True
) -> type:
    """A class that makes one of ours for this kind of device, and one of torch's for any other."""

    class Either(type(theirs)):  # type: ignore[misc]
        def __instancecheck__(cls, value: object) -> bool:
            is_subclass = cls.__base__ is not theirs
            return (
                super().__instancecheck__(value)
                if is_subclass
                else isinstance(value, (theirs, ours))
            )

        def __call__(cls, *args: Any, **options: Any) -> Any:
            if cls.__base__ is not theirs:  # someone's subclass
                return super().__call__(*args, **options)
            device = args[0] if args else options.get("device")
            if (kind if isinstance(device, int) else torch.device(device or default).type) != kind:
                return theirs(*args, **options)
            options.pop("device", None)
            return ours(*[device] * takes_device, *args[1:], **options)

    return Either(theirs.__name__, (theirs,), {"__module__": theirs.__module__})


def _is_pinned(tensor: Any, device: Any = None) -> bool:
    return tensor.layout is torch.strided and hasattr(
        tensor.untyped_storage(), "is_simulated_pinned"
    )


def _pinned(runtime: Runtime, tensor: Any, copy: bool = True) -> Any:
    if not tensor.is_cpu:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    runtime._use()
    pinned = tensor.clone() if copy and not _is_pinned(tensor) else tensor
    pinned.untyped_storage().is_simulated_pinned = True
    return pinned


def _pinning_factory(runtime: Runtime, name: str) -> kernels.Kernel:
    original = torch.library.get_kernel(name, "CPU")
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

    def kernel(*args: Any, pin_memory: bool | None = None, **options: Any) -> Any:
        tensor = original.call_boxed(keys, *args, **options)
        return _pinned(runtime, tensor, copy=False) if pin_memory else tensor

    return kernel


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

    kernels.register({"aten::to.device": to, "aten::to.dtype_layout": to}, kernels.IMPLICIT)
    kernels.register({"aten::is_pinned": _is_pinned}, "CPU")
    if hasattr(torch.library, "get_kernel"):
        factories = ("aten::empty.memory_format", "aten::empty_strided")
        kernels.register({name: _pinning_factory(runtime, name) for name in factories}, "CPU")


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
    storage.new = lambda like: storage(0, device=like.device)
