"""The public questions about accelerators. None of them starts a driver."""

import sys

from ..model.device import Device
from .choice import (
    CPU,
    accelerator,
    accelerator_even_if_hidden,
    accelerator_or_cpu,
    default_vendor,
    vendor_of,
)
from .vendor import Vendor
from .vendors import NVIDIA, present

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    import torch


def _visible(kind: str | None, detailed: bool) -> "Sequence[Device]":
    if kind == CPU:
        return [Device(kind=CPU, physical_index=0)]
    vendor = default_vendor() if kind is None else vendor_of(kind)
    if vendor is None or (kind is not None and vendor not in present(kind)):
        return ()
    return vendor.visible(detailed).devices


def devices(kind: str | None = None) -> list[Device]:
    """The visible devices, in the order in which frameworks number them.

    `kind` is torch's device type, such as "cuda" or "npu". By default it is that of
    `accelerator_type()`, or else of any accelerator that the installed torch cannot drive.

    Until the driver starts, the answer follows the environment on every call. From then on it is
    what the driver sees. An unknown `kind` raises ValueError.
    """
    return [device._replace(index=i) for i, device in enumerate(_visible(kind, detailed=True))]


def device_count(kind: str | None = None) -> int:
    """The number of `devices(kind)`."""
    return len(_visible(kind, detailed=False))


def is_available(kind: str | None = None) -> bool:
    """Whether there is at least one of `devices(kind)`."""
    return device_count(kind) > 0


def is_initialized() -> bool:
    """Whether an accelerator's driver has started, here or in the process that forked this one."""
    return NVIDIA.has_started() or any(vendor.has_started() for vendor in present())


def _chosen(strict: bool) -> Vendor | None:
    return accelerator_even_if_hidden() if strict else accelerator_or_cpu()


def accelerator_type(*, strict: bool = False) -> str:
    """The device type to compute on: "npu", else "cuda", else another, else "mps", else "cpu".

    It has no index, so it is safe in a constant or a default argument. Hardware that the installed
    torch cannot drive does not count. The variable DORMANT_ACCELERATOR overrides the choice.

    With `strict` it is never the CPU by accident. Hardware counts even if it is hidden or torch
    cannot drive it, so that using it fails as "cuda" would. A machine with none gives a warning.
    """
    vendor = _chosen(strict)
    return vendor.kind if vendor else CPU


def _torch_device(vendor: Vendor | None, index: int | str | None = None) -> "torch.device":
    import torch

    if vendor is None:
        return torch.device(CPU)
    if vendor.torch_package and not hasattr(torch, vendor.kind):
        __import__(vendor.torch_package)  # which teaches torch the type
    return torch.device(vendor.kind, vendor.current_index() if index is None else int(index))


def accelerator_device(index: int | str | None = None, *, strict: bool = False) -> "torch.device":
    """The device of `accelerator_type()` that has this index, or else the CPU.

    By default it is the current device, which follows `set_device`, so do not keep it.
    """
    return _torch_device(_chosen(strict), index)


def distributed_backend(*, strict: bool = False) -> str:
    """The torch.distributed backend for `accelerator_type()`: "nccl", "hccl", ..., or "gloo"."""
    vendor = _chosen(strict)
    return vendor.backend if vendor and sys.platform != "win32" else "gloo"


def collective_device(group: "torch.distributed.ProcessGroup | None" = None) -> "torch.device":
    """Where a tensor has to be for a collective on `group`, by default the whole world.

    Before there is a process group, it answers for `distributed_backend()`.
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
