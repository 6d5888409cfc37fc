"""NCCL and HCCL, with their rules.

A group has such a backend for the device alone, so torch itself refuses a CPU tensor. The other
modules here need torch.distributed, which a build may lack.
"""

from typing import Any

import torch.distributed as dist

from ... import torch_compat
from ..protocol import Backend


def _watch_groups(kind: str) -> None:
    from . import gloo, splitting
    from .communicator import Communicator

    def leave(group: Any) -> None:
        for device in torch_compat.device_types_of(group):
            if isinstance(own := torch_compat.get_group_backend(group, device), Communicator):
                own.leave()

    Communicator.kind = kind
    torch_compat.before_group_shutdown(leave, Communicator, Communicator.leave)
    splitting.install()
    gloo.watch_waits()


def replace_nccl(takes_cpu_tensors: bool) -> None:
    if not dist.is_available():
        return
    from .communicator import Communicator

    class ProcessGroupNCCL(Communicator):
        def __init__(self, store: Any, rank: int, size: int, options: Any = None) -> None:
            if not torch_compat.cuda_device_count():
                raise ValueError("ProcessGroupNCCL is only supported with GPUs, no GPUs found!")
            super().__init__(store, rank, size, options)

        def name(self) -> str:
            return "nccl"

    _watch_groups("cuda")
    c10d = dist.distributed_c10d
    dist.ProcessGroupNCCL = c10d.ProcessGroupNCCL = ProcessGroupNCCL
    torch_compat.nccl_is_available.replace(True)
    c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or c10d.default_pg_timeout
    if takes_cpu_tensors:
        dist.Backend.backend_capability["nccl"] = ["cpu", "cuda"]


def add_process_group(name: str, kind: str) -> None:
    """Register a vendor's backend, such as "hccl", for its kind of device."""
    if not dist.is_available():
        return
    from .communicator import Communicator, options_for

    def create(group: Any, ignored: object) -> Communicator:
        options = options_for(group.group_id, group.global_ranks_in_group, group.timeout)
        return Communicator(group.store, group.group_rank, group.group_size, options)

    _watch_groups(kind)
    dist.Backend.register_backend(name, create, extended_api=True, devices=[kind])
    setattr(dist, f"is_{name}_available", lambda: True)


def install(backend: Backend) -> None:
    """Register the collectives for the device. They also serve a plain gloo group."""
    if dist.is_available():
        from . import kernels

        kernels.install(backend)
