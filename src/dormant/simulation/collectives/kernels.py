"""The kernels of torch's collectives, for a simulated device."""

from typing import Any

import torch
import torch.distributed as dist

from ... import torch_compat
from .. import launches
from ..errors import mixed_devices
from ..operators import registry
from ..operators.host import tensors_in
from ..ordering import clocks
from ..protocol import Backend
from . import gloo
from .communicator import Communicator, communicator_of
from .operations import exchanges
from .reductions import reduction_name
from .transfer import Transfer, finish_those_before
from .work import Work, finished_work, wait_on_stream

OPERATORS = (
    *("allreduce_", "allreduce_coalesced_", "reduce_", "broadcast_", "barrier"),
    *("allgather_", "allgather_coalesced_", "_allgather_base_", "allgather_into_tensor_coalesced_"),
    *("reduce_scatter_", "_reduce_scatter_base_", "reduce_scatter_tensor_coalesced_"),
    *("gather_", "gather_into_tensor_", "scatter_", "alltoall_", "alltoall_base_"),
    *gloo.POINT_TO_POINT,
)


class Collective:
    def __init__(self, name: str, backend: Backend) -> None:
        self.name, self.backend = name, backend
        schema = torch_compat.schema_of(torch_compat.operator(f"c10d::{name}"))
        self.names = [argument.name for argument in schema.arguments]
        self.returns_tensors = len(schema.returns) > 1

    def __call__(self, *args: Any) -> Any:
        with torch_compat.without_torch_function(), torch_compat.without_autocast():
            work = launches.unprofiled(self._start, dict(zip(self.names, args, strict=False)))
        return (args[0], work.boxed()) if self.returns_tensors else work.boxed()

    def _start(self, given: dict[str, Any]) -> Any:
        first, *others = tensors_in(list(given.values()))
        for other in others:
            if other.device != first.device:
                raise mixed_devices(first, other)
        group = dist.ProcessGroup.unbox(given["process_group"])
        if not (communicator := communicator_of(group, first.device)):
            return gloo.run(self.name, given, group, first.device, self.backend)
        gloo.forget_call()
        index = first.device.index
        if self.name == "barrier":
            index = communicator.device_for_barrier(given["device_ids"], group.bound_device_id)
            torch.empty(1, device=torch.device(first.device.type, index))
        self.backend.launch(index)
        op = given.get("reduce_op")
        reduction = None if op is None else reduction_name(op)
        self.backend.check_collective(self.name, first.dtype, reduction)
        transfers: list[Transfer] = []
        is_batched = communicator.batch is not None

        def start(*values: Any) -> None:
            arguments = dict(zip(given, values, strict=True))
            members = communicator.group
            with torch.no_grad():
                parts = list(exchanges(self.name, arguments, reduction, members.rank, members.size))
            transfers[:] = [communicator.transfer(part, index, is_batched) for part in parts]
            for transfer in transfers:
                transfer.start(launches.current_stream(self.backend, index))

        if capture := self.backend.current_capture(index):
            capture.add(start, tuple(given.values()), {})
        else:
            start(*given.values())
        return self._work(communicator, index, transfers, given)

    def _work(
        self, communicator: Communicator, index: int, own: list[Transfer], given: dict[str, Any]
    ) -> Any:
        results = list(tensors_in(next(iter(given.values()))))
        backend, is_barrier = self.backend, self.name == "barrier"

        def block_the_host() -> None:
            backend.before_host_wait(index)
            clocks.wait_on_host(launches.current_stream(backend, index).clock)

        if communicator.batch is not None:
            communicator.batch.append(own)
            return finished_work(results)
        if not given.get("async_op", True):
            wait_on_stream(backend, index, [own])
            if is_barrier:
                block_the_host()
            return finished_work(results)
        return Work(backend, index, [own], results, block_the_host if is_barrier else None)


def _coalesce(backend: Backend) -> None:
    """Gather the transfers of a batch, whose own Works torch drops."""
    start, end = torch_compat.start_coalescing.get(), torch_compat.end_coalescing.get()

    def start_batch(group: Any, device: Any) -> None:
        if communicator := communicator_of(group, device):
            communicator.batch = []
        else:
            start(group, device)

    def end_batch(group: Any, device: Any) -> Any:
        if not (communicator := communicator_of(group, device)):
            return end(group, device)
        batch, communicator.batch = communicator.batch or [], None
        return Work(backend, communicator.last_device or 0, batch, [])

    torch_compat.start_coalescing.replace(start_batch)
    torch_compat.end_coalescing.replace(end_batch)


def install(backend: Backend) -> None:
    Communicator.kind = backend.kind
    _coalesce(backend)
    launches.before_kernel.append(finish_those_before)
    clocks.after_host_wait.append(lambda: finish_those_before(clocks.HOST))
    names = [name for name in OPERATORS if torch_compat.has_operator(f"c10d::{name}")]
    kernels = {f"c10d::{name}": Collective(name, backend) for name in names}
    registry.register(kernels, backend.dispatch_key)
