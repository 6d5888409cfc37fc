"""Implements the `torch.ops.c10d` operators for a device that is simulated in Python."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.distributed as dist

from .... import torch_compat
from ... import launches
from ...collectives import calls, transfer
from ...collectives.exchange import Exchange
from ...errors import mixed_devices
from ...operators import dispatcher, host
from ...operators.host import tensors_in
from ...ordering import clocks, races
from ...protocol import Backend
from . import future
from .backend import ProcessGroupHCCL, backend_of
from .operations import exchanges
from .reductions import reduction_name
from .work import Work

OPERATORS = (
    *("allreduce_", "allreduce_coalesced_", "reduce_", "broadcast_", "barrier"),
    *("allgather_", "allgather_coalesced_", "_allgather_base_", "allgather_into_tensor_coalesced_"),
    *("reduce_scatter_", "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"),
    *("gather_", "gather_into_tensor_", "scatter_", "alltoall_", "alltoall_base_"),
    *("send", "recv_", "recv_any_source_"),
)

Check = Callable[[str, Any, str | None], None]


def _on_the_cpu(exchange: Exchange) -> Exchange:
    views = {id(tensor): host.view(tensor) for tensor in exchange.tensors()}
    inputs, outputs = (
        {rank: views[id(tensor)] for rank, tensor in tensors.items()}
        for tensors in (exchange.inputs, exchange.outputs)
    )
    return replace(exchange, inputs=inputs, outputs=outputs)


def _launch(
    backend: Backend, group: ProcessGroupHCCL, parts: list[Exchange], peer: int | None
) -> clocks.Clock:
    """Start exchanges on a communicator's own stream, and return the clock of their end."""
    index = group.last_device or 0
    communicator = group.communicator(peer)
    group.connect(communicator, parts)
    stream = clocks.stream(communicator.name)
    stream.device = index
    stream.wait(launches.current_stream(backend, index).clock)
    call = calls.current.call if calls.current.call and calls.current.call.name else None
    launched = transfer.launch(communicator, [*map(_on_the_cpu, parts)], [stream], call)
    for part in parts:
        for tensor, writes in part.uses(communicator.rank):
            races.use(launched.step, tensor, writes)
    return launched.clock


class Collective:
    def __init__(self, name: str, backend: Backend, check: Check) -> None:
        self.name, self.backend, self.check = name, backend, check
        schema = torch_compat.schema_of(torch_compat.operator(f"c10d::{name}"))
        self.names = [argument.name for argument in schema.arguments]
        self.returns_tensors = len(schema.returns) > 1
        self.torchs_kernel = torch.library.get_kernel(f"c10d::{name}", backend.dispatch_key)

    def __call__(self, *args: Any) -> Any:
        with torch_compat.without_torch_function(), torch_compat.without_autocast():
            given = dict(zip(self.names, args, strict=False))
            group = dist.ProcessGroup.unbox(given["process_group"])
            if not (own := backend_of(group, tensors_in(args)[0].device)):
                keys = torch_compat.key_set(self.backend.dispatch_key)
                return self.torchs_kernel.call_boxed(keys, *args)
            work = launches.unprofiled(self._start, given, group, own)
        return (args[0], work.boxed()) if self.returns_tensors else work.boxed()

    def _start(self, given: dict[str, Any], group: Any, own: ProcessGroupHCCL) -> Any:
        first, *others = tensors_in(list(given.values()))
        for other in others:
            if other.device != first.device:
                raise mixed_devices(first, other)
        index = first.device.index
        if is_barrier := self.name == "barrier":
            index = own.device_for_barrier(given["device_ids"], group.bound_device_id)
            torch.empty(1, device=torch.device(first.device.type, index))
        self.backend.launch(index)
        own.last_device = index
        op = given.get("reduce_op")
        reduction = None if op is None else reduction_name(op)
        self.check(self.name, first.dtype, reduction)
        with torch.no_grad():
            parts = list(exchanges(self.name, given, reduction, own.rank(), own.size()))
        results = list(tensors_in(next(iter(given.values()))))
        if own.batch is not None:
            own.batch += parts
            return Work(self.backend, index, {}, results)
        clock = _launch(self.backend, own, parts, parts[0].peer)
        blocks_the_host = is_barrier or os.environ.get("HCCL_BLOCKING_WAIT") == "1"
        work = Work(self.backend, index, clock, results, blocks_the_host)
        if not given.get("async_op", True):
            work.wait()
        return work


def _coalesce(backend: Backend) -> None:
    """Wrap torch's coalescing, so that the calls in a batch are launched together at its end."""
    start, end = torch_compat.start_coalescing.get(), torch_compat.end_coalescing.get()

    def start_batch(group: Any, device: Any) -> None:
        if own := backend_of(group, device):
            own.batch = []
        else:
            start(group, device)

    def end_batch(group: Any, device: Any) -> Any:
        if not (own := backend_of(group, device)):
            return end(group, device)
        batch, own.batch = own.batch, None
        clock = _launch(backend, own, batch, None) if batch else {}
        return Work(backend, own.last_device or 0, clock, [])

    torch_compat.start_coalescing.replace(start_batch)
    torch_compat.end_coalescing.replace(end_batch)


def install(backend: Backend, check: Check) -> None:
    _coalesce(backend)
    future.follow_collecting()
    names = [name for name in OPERATORS if torch_compat.has_operator(f"c10d::{name}")]
    kernels = {f"c10d::{name}": Collective(name, backend, check) for name in names}
    dispatcher.register(kernels, backend.dispatch_key)
