"""Answers the public questions about accelerators, without starting a driver."""

import sys

from ..events.device import Device
from .catalogue import NVIDIA, present
from .choice import CPU, accelerator, compute_vendor, default_vendor, vendor_of
from .vendor import Vendor

TYPE_CHECKING = False
if TYPE_CHECKING:
    import torch


def _visible(kind: str | None, detailed: bool) -> list[Device]:
    if kind == CPU:
        return [Device(kind=CPU, physical_index=0)]
    vendor = default_vendor() if kind is None else vendor_of(kind)
    if vendor is None or (kind is not None and vendor not in present(kind)):
        return []
    return vendor.visible(detailed).devices


def devices(kind: str | None = None) -> list[Device]:
    """Return the visible devices, in the order in which frameworks number them.

    Until the driver starts, the answer follows variables such as CUDA_VISIBLE_DEVICES on every
    call. From then on it is what the driver sees. This does not start the driver.

    Args:
        kind: torch's device type, such as "cuda" or "npu". By default it is `accelerator_type()`,
            or else the type of any accelerator that the installed torch cannot use.

    Raises:
        ValueError: `kind` is not a known device type.

    Example:
        for device in dormant.devices():
            print(device.index, device.name, device.free_memory)
    """
    return [device._replace(index=i) for i, device in enumerate(_visible(kind, detailed=True))]


def device_count(kind: str | None = None) -> int:
    """Return the number of visible devices, without starting the driver.

    Args:
        kind: torch's device type, as for `devices()`.

    Example:
        world_size = max(dormant.device_count(), 1)
    """
    return len(_visible(kind, detailed=False))


def is_available(kind: str | None = None) -> bool:
    """Return True if a device is visible, without starting the driver.

    Unlike `torch.cuda.is_available()`, it is safe at import and before a fork.

    Args:
        kind: torch's device type, as for `devices()`.

    Example:
        HAS_CUDA = dormant.is_available("cuda")
    """
    return device_count(kind) > 0


def is_initialized() -> bool:
    """Return True if an accelerator's driver has started, here or before this process was forked.

    Unlike `torch.cuda.is_initialized()`, it also sees a start by `torch.cuda.is_available()` or by
    another library.

    Example:
        start_method = "spawn" if dormant.is_initialized() else "fork"
    """
    return NVIDIA.has_started() or any(vendor.has_started() for vendor in present())


def accelerator_type(*, strict: bool = False) -> str:
    """Return the device type to compute on, without starting the driver.

    The order of preference is "npu", "cuda", any other accelerator, "mps" and "cpu". Hardware that
    the installed torch cannot use does not count. The variable DORMANT_ACCELERATOR overrides the
    choice. The result has no index, so it is safe in a constant or a default argument.

    Args:
        strict: Never fall back on the CPU by accident. Hardware then counts even if it is hidden
            or torch cannot use it, so that using it fails as "cuda" would. A machine with no
            accelerator gives a warning.

    Example:
        model.to(dormant.accelerator_type())
    """
    vendor = compute_vendor(strict)
    return vendor.kind if vendor else CPU


def _torch_device(vendor: Vendor | None, index: int | str | None = None) -> "torch.device":
    import torch

    if vendor is None:
        return torch.device(CPU)
    if vendor.torch_package and not hasattr(torch, vendor.kind):
        __import__(vendor.torch_package)  # which teaches torch the type
    return torch.device(vendor.kind, vendor.current_index() if index is None else int(index))


def accelerator_device(index: int | str | None = None, *, strict: bool = False) -> "torch.device":
    """Return a `torch.device` of the type `accelerator_type()`, or the CPU if there is none.

    Args:
        index: The device's index. By default it is the current device, which `set_device()`
            changes, so do not keep the result.
        strict: Never fall back on the CPU by accident, as for `accelerator_type()`.

    Example:
        device = dormant.accelerator_device(os.environ["LOCAL_RANK"])
    """
    return _torch_device(compute_vendor(strict), index)


def distributed_backend(*, strict: bool = False) -> str:
    """Return the torch.distributed backend for `accelerator_type()`, such as "nccl" or "gloo".

    Args:
        strict: Never fall back on the CPU by accident, as for `accelerator_type()`.

    Example:
        torch.distributed.init_process_group(dormant.distributed_backend())
    """
    vendor = compute_vendor(strict)
    return vendor.backend if vendor and sys.platform != "win32" else "gloo"


def collective_device(group: "torch.distributed.ProcessGroup | None" = None) -> "torch.device":
    """Return the device on which a tensor has to be for a collective.

    Before there is a process group, it answers for `distributed_backend()`.

    Args:
        group: The collective's process group. By default it is the whole world.

    Example:
        total = torch.tensor([len(batch)], device=dormant.collective_device())
        torch.distributed.all_reduce(total)
    """
    import torch.distributed as distributed

    if group is None and not (distributed.is_available() and distributed.is_initialized()):
        return _torch_device(None if distributed_backend() == "gloo" else accelerator())
    # Such as "cuda:nccl", or "cpu:gloo,cuda:gloo".
    backends = dict(pair.split(":") for pair in distributed.get_backend_config(group).split(","))
    preferred = accelerator_type()
    if preferred in backends and backends[preferred] != backends.get(CPU):
        return accelerator_device()
    return _torch_device(None if CPU in backends else vendor_of(next(iter(backends))))
