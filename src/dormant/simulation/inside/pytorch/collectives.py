"""NCCL and HCCL over gloo, with their rules.

A group has this backend for the device alone, so torch itself refuses a CPU tensor.
"""

import hashlib
import os
import socket
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist

from . import host, kernels
from .backend import Backend
from .operator import find, mixed_devices, tensors_in

POINT_TO_POINT = ("send", "recv_", "recv_any_source_")
COLLECTIVES = (
    *("allreduce_", "allreduce_coalesced_", "reduce_", "broadcast_", "barrier"),
    *("allgather_", "_allgather_base_", "allgather_coalesced_", "allgather_into_tensor_coalesced_"),
    *("reduce_scatter_", "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"),
    *("gather_", "gather_into_tensor_", "scatter_", "alltoall_", "alltoall_base_"),
)
IN_PLACE = ("allreduce_", "reduce_", "broadcast_")
# NCCL takes these tensors as flat buffers, where gloo would split their first dimension.
FLAT = (
    *("_allgather_base_", "allgather_into_tensor_coalesced_"),
    *("_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"),
)

_groups: list[Any] = []  # torch keeps only the C++ half of each
_in_flight: list[tuple[Any, ...]] = []  # a transfer, and the tensors whose memory it uses


class Options:
    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = SimpleNamespace()
        self._timeout = dist.constants.default_pg_timeout


class Communicator(dist.ProcessGroupGloo):  # type: ignore[misc]
    """Stands in for ProcessGroupNCCL and its kin."""

    Options = Options
    kind = "cuda"

    def __init__(self, store: Any, rank: int, size: int, options: Any) -> None:
        super().__init__(store, rank, size, timeout=options._timeout)
        self.last_device: int | None = None
        _groups.append(self)

    def perform_nocolor_split(self, device: Any) -> None:
        """gloo's groups are independent, so a rank that is left out of one has nothing to do."""

    def eager_connect_single_device(self, device: Any) -> None:
        torch.empty(1, device=device)
        self.connect(device.index)

    def device_for_barrier(self, named: list[int]) -> int:
        known = [*named, getattr(self.bound_device_id, "index", None), self.last_device]
        guess = dist.get_rank() % getattr(torch, self.kind).device_count()
        return int(next((index for index in known if index is not None), guess))

    def connect(self, index: int) -> None:
        """Have the ranks compare their devices."""
        self.last_device = index
        node = os.environ.get("DORMANT_NODE") or socket.gethostname()
        place = f"{node} {getattr(torch, self.kind).get_device_properties(index).uuid}".encode()
        own = torch.tensor(list(hashlib.sha256(place).digest()), device=host.CPU)
        places = [torch.empty_like(own) for _ in range(self.size())]
        self.allgather([places], [own]).wait()
        first_ranks: dict[tuple[int, ...], int] = {}
        for rank, other in enumerate(places):
            if (first := first_ranks.setdefault(tuple(other.tolist()), rank)) != rank:
                raise dist.DistBackendError(
                    f"Duplicate GPU detected : rank {first} and rank {rank} both on the same "
                    f"{self.kind.upper()} device. Each rank needs one of its own: call "
                    f"torch.{self.kind}.set_device(local_rank) first."
                )


def _on_the_cpu(gloo: Any) -> Any:
    group = dist.ProcessGroup(gloo.rank(), gloo.size())
    group._register_backend(host.CPU, dist.ProcessGroup.BackendType.GLOO, gloo)
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    return group.boxed()


def _viewed(value: Any, flat: bool) -> Any:
    if isinstance(value, list):
        return [_viewed(item, flat) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    return host.view(value).as_strided([value.numel()], [1]) if flat else host.view(value)


def _done(results: list[Any]) -> Any:
    future = torch.futures.Future()
    future.set_result(results)
    return torch._C._distributed_c10d._create_work_from_future(future)


def _gather_any_sizes(gloo: Any, outputs: list[Any], own: Any) -> None:
    """gloo's own insists that every rank's tensor has the same shape."""
    for rank, output in enumerate(outputs):
        buffer = own.contiguous() if rank == gloo.rank() else output.new_empty(output.shape)
        gloo.broadcast(buffer, rank).wait()
        output.copy_(buffer.view(output.shape))


def _coalesce_nothing() -> None:
    """Each collective has finished when its call returns, so none is left to send together."""
    dist.ProcessGroup._start_coalescing = lambda group, device: None
    dist.ProcessGroup._end_coalescing = lambda group, device: _done([])


def _collective(name: str, backend: Backend) -> kernels.Kernel:
    def kernel(*args: Any) -> Any:
        op = find(f"c10d::{name}")
        given = dict(zip((a.name for a in op._schema.arguments), args, strict=False))
        tensors = list(tensors_in(args))
        device = tensors[0].device
        if other := next((t.device for t in tensors if t.device != device), None):
            raise mixed_devices(device, other)
        backend.use(device.index)
        gloo = dist.ProcessGroup.unbox(given["process_group"])._get_backend(device)
        is_nccl = isinstance(gloo, Communicator)
        if is_nccl and name not in POINT_TO_POINT:
            if name == "barrier":
                index = gloo.device_for_barrier(given["device_ids"])
                device = torch.empty(1, device=torch.device(device.type, index)).device
            elif name in IN_PLACE + FLAT and not all(map(_is_dense, tensors)):
                raise ValueError("Tensors must be contiguous")
            gloo.connect(device.index)

        with torch._C.DisableTorchFunction():
            viewed = {key: _viewed(value, is_nccl and name in FLAT) for key, value in given.items()}
        if is_nccl and name == "allgather_":
            _gather_any_sizes(gloo, *(viewed[key][0] for key in list(viewed)[:2]))
            return args[0], _done(args[0][0]).boxed()
        result = op(**{**viewed, "process_group": _on_the_cpu(gloo)})
        boxed = result[-1] if isinstance(result, tuple) else result
        work = dist.Work.unbox(boxed)
        _in_flight[:] = [transfer for transfer in _in_flight if not transfer[0].is_completed()]
        _in_flight.append((work, viewed, tensors))
        if name in POINT_TO_POINT:
            return boxed
        # The future must hold the device's tensors, and gloo's holds their views.
        work.wait()
        done = _done(list(tensors_in(args[0]))).boxed()
        return (args[0], done) if isinstance(result, tuple) else done

    return kernel


def _is_dense(tensor: Any) -> bool:
    return tensor.is_contiguous() or bool(
        torch.empty_like(tensor, device="meta").stride() == tensor.stride()
    )


def replace_nccl(takes_cpu_tensors: bool) -> None:
    class ProcessGroupNCCL(Communicator):
        def __init__(self, *args: Any) -> None:
            if not torch._C._cuda_getDeviceCount():
                raise ValueError("ProcessGroupNCCL is only supported with GPUs, no GPUs found!")
            super().__init__(*args)

    c10d = dist.distributed_c10d
    dist.ProcessGroupNCCL = c10d.ProcessGroupNCCL = ProcessGroupNCCL
    c10d._NCCL_AVAILABLE = True
    c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or c10d.default_pg_timeout
    if takes_cpu_tensors:
        dist.Backend.backend_capability["nccl"] = ["cpu", "cuda"]


def install(backend: Backend) -> None:
    """This also serves a plain gloo group that is given the device's tensors."""
    Communicator.kind = backend.kind
    _coalesce_nothing()
    names = COLLECTIVES + POINT_TO_POINT
    kernels.register({f"c10d::{name}": _collective(name, backend) for name in names}, backend.key)
