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

from .. import torch_compat
from .operators import host, registry
from .operators.fallback import mixed_devices, tensors_in
from .protocol import Backend

# NCCL takes these tensors as flat buffers, where gloo would split their first dimension.
FLAT_REDUCTIONS = ("_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_")
FLAT = ("_allgather_base_", "allgather_into_tensor_coalesced_", *FLAT_REDUCTIONS)
POINT_TO_POINT = ("send", "recv_", "recv_any_source_")
COLLECTIVES = (
    *("allreduce_", "allreduce_coalesced_", "reduce_", "broadcast_", "barrier"),
    *("allgather_", "allgather_coalesced_", "reduce_scatter_", *FLAT),
    *("gather_", "gather_into_tensor_", "scatter_", "alltoall_", "alltoall_base_"),
)
IN_PLACE = ("allreduce_", "reduce_", "broadcast_")

_Gloo: Any = getattr(dist, "ProcessGroupGloo", object)  # a build may lack torch.distributed
_groups: list[Any] = []  # torch keeps only the C++ half of each
_batches: dict[Any, list[Any]] = {}  # the transfers of each group that is coalescing
_in_flight: list[tuple[Any, ...]] = []  # a transfer, and the tensors whose memory it uses


class Options:
    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = SimpleNamespace()
        setattr(self, torch_compat.GROUP_TIMEOUT, dist.constants.default_pg_timeout)


class Communicator(_Gloo):  # type: ignore[misc]
    """Stands in for ProcessGroupNCCL, or for another vendor's equivalent."""

    Options = Options
    kind = "cuda"

    def __init__(self, store: Any, rank: int, size: int, timeout: Any) -> None:
        super().__init__(store, rank, size, timeout=timeout)
        self.last_device: int | None = None
        _groups.append(self)

    def perform_nocolor_split(self, device: Any) -> None:
        """Do nothing for a rank that is left out of a group, since gloo's are independent."""

    def eager_connect_single_device(self, device: Any) -> None:
        torch.empty(1, device=device)
        self.connect(device.index)

    def device_for_barrier(self, named: list[int], bound: Any) -> int:
        known = [*named, getattr(bound, "index", None), self.last_device]
        guess = dist.get_rank() % getattr(torch, self.kind).device_count()
        return int(next((index for index in known if index is not None), guess))

    def connect(self, index: int) -> None:
        """Have the ranks compare their devices, and raise if two share one."""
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
    kind = dist.ProcessGroup.BackendType.GLOO
    torch_compat.register_group_backend(group, host.CPU, kind, gloo)
    torch_compat.set_default_group_backend(group, kind)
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
    return torch_compat.work_from_future(future)


def _gather_any_sizes(gloo: Any, outputs: list[Any], own: Any) -> None:
    """All-gather by broadcasts, since gloo's own needs the same shape on every rank."""
    for rank, output in enumerate(outputs):
        buffer = own.contiguous() if rank == gloo.rank() else output.new_empty(output.shape)
        gloo.broadcast(buffer, rank).wait()
        output.copy_(buffer.view(output.shape))


def _exchange_any_sizes(gloo: Any, outputs: list[Any], inputs: list[Any]) -> None:
    """All-to-all through one flat buffer, since gloo's own needs tensors of one shape."""
    wanted, offered = ([part.numel() for part in parts] for parts in (outputs, inputs))
    sent = torch.cat([part.reshape(-1) for part in inputs])
    received = sent.new_empty(sum(wanted))
    gloo.alltoall_base(received, sent, wanted, offered).wait()
    for output, part in zip(outputs, received.split(wanted), strict=True):
        output.copy_(part.view(output.shape))


def _reduce_then_scatter(gloo: Any, outputs: Any, inputs: Any, given: dict[str, Any]) -> None:
    """Reduce-scatter by all-reduce, for a gloo whose own takes every reduction for a sum."""
    all_reduce = torch_compat.operator("c10d::allreduce_")
    options = {key: given[key] for key in ("reduce_op", "timeout")}
    options |= {"process_group": _on_the_cpu(gloo), "sparse_indices": None}
    for output, input in zip(tensors_in(outputs), tensors_in(inputs), strict=True):
        [whole], work = all_reduce([input.clone()], **options)
        dist.Work.unbox(work).wait()
        output.copy_(whole.chunk(gloo.size())[gloo.rank()])


def _end_batch(group: Any, device: Any) -> Any:
    """Wait for the transfers of a batch, whose own work objects torch has dropped."""
    for work in _batches.pop(group, ()):
        work.wait()
    return _done([])


def _collective(name: str, backend: Backend) -> registry.Kernel:
    def kernel(*args: Any) -> Any:
        op = torch_compat.operator(f"c10d::{name}")
        names = (argument.name for argument in torch_compat.schema_of(op).arguments)
        given = dict(zip(names, args, strict=False))
        tensors = list(tensors_in(args))
        device = tensors[0].device
        if other := next((t.device for t in tensors if t.device != device), None):
            raise mixed_devices(device, other)
        backend.launch(device.index)
        group = dist.ProcessGroup.unbox(given["process_group"])
        gloo = torch_compat.get_group_backend(group, device)
        is_nccl = isinstance(gloo, Communicator)
        if is_nccl and name not in POINT_TO_POINT:
            if name == "barrier":
                index = gloo.device_for_barrier(given["device_ids"], group.bound_device_id)
                device = torch.empty(1, device=torch.device(device.type, index)).device
            elif name in IN_PLACE + FLAT and not all(map(_is_dense, tensors)):
                raise ValueError("Tensors must be contiguous")
            gloo.connect(device.index)

        with torch_compat.without_torch_function():
            viewed = {key: _viewed(value, is_nccl and name in FLAT) for key, value in given.items()}
        if is_nccl and name == "allgather_":
            _gather_any_sizes(gloo, *(viewed[key][0] for key in list(viewed)[:2]))
            return args[0], _done(args[0][0]).boxed()
        if is_nccl and name == "alltoall_":
            _exchange_any_sizes(gloo, *list(viewed.values())[:2])
            return args[0], _done(args[0]).boxed()
        if is_nccl and name == "reduce_" and given["root_rank"] != gloo.rank():
            viewed["tensors"] = [t.clone() for t in viewed["tensors"]]  # gloo works in all buffers
        if is_nccl and name in FLAT_REDUCTIONS and not torch_compat.gloo_scatters_any_reduction():
            outputs, inputs = list(viewed.values())[:2]
            _reduce_then_scatter(gloo, outputs, inputs, viewed)
            done = _done(list(tensors_in(args[0]))).boxed()
            return done if isinstance(outputs, list) else (args[0], done)
        result = op(**{**viewed, "process_group": _on_the_cpu(gloo)})
        boxed = result[-1] if isinstance(result, tuple) else result
        work = dist.Work.unbox(boxed)
        _in_flight[:] = [transfer for transfer in _in_flight if not transfer[0].is_completed()]
        _in_flight.append((work, viewed, tensors))
        if name in POINT_TO_POINT:
            _batches.get(group, []).append(work)
            return boxed
        # The future must hold the device's tensors, and gloo's holds their views.
        work.wait()
        done = _done(list(tensors_in(args[0]))).boxed()
        return (args[0], done) if isinstance(result, tuple) else done

    return kernel


def _is_dense(tensor: Any) -> bool:
    return bool(tensor.is_contiguous() or host.dense_strides(tensor) == tensor.stride())


def replace_nccl(takes_cpu_tensors: bool) -> None:
    class ProcessGroupNCCL(Communicator):
        def __init__(self, store: Any, rank: int, size: int, options: Any) -> None:
            if not torch_compat.cuda_device_count():
                raise ValueError("ProcessGroupNCCL is only supported with GPUs, no GPUs found!")
            super().__init__(store, rank, size, getattr(options, torch_compat.GROUP_TIMEOUT))

    if not dist.is_available():
        return
    torch_compat.add_shutdown(ProcessGroupNCCL)
    c10d = dist.distributed_c10d
    dist.ProcessGroupNCCL = c10d.ProcessGroupNCCL = ProcessGroupNCCL
    torch_compat.nccl_is_available.replace(True)
    c10d.default_pg_nccl_timeout = c10d.default_pg_nccl_timeout or c10d.default_pg_timeout
    if takes_cpu_tensors:
        dist.Backend.backend_capability["nccl"] = ["cpu", "cuda"]


def add_process_group(name: str, kind: str) -> None:
    """Register a vendor's backend, such as "hccl", for its kind of device."""
    if dist.is_available():
        dist.Backend.register_backend(name, Communicator, devices=[kind])
        setattr(dist, f"is_{name}_available", lambda: True)


def install(backend: Backend) -> None:
    """Register the collectives for the device. They also serve a plain gloo group."""
    if not dist.is_available():
        return
    Communicator.kind = backend.kind
    torch_compat.start_coalescing.replace(lambda group, device: _batches.update({group: []}))
    torch_compat.end_coalescing.replace(_end_batch)
    kernels = {f"c10d::{n}": _collective(n, backend) for n in COLLECTIVES + POINT_TO_POINT}
    registry.register(kernels, backend.dispatch_key)
