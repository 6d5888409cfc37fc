"""Stands in for ProcessGroupNCCL, or for another vendor's equivalent."""

import contextlib
import os
import socket
import threading
from typing import Any
from uuid import UUID

import torch
import torch.distributed as dist

from ... import torch_compat
from ...record.errors import is_dying
from .. import cudart
from ..callers import current_stack
from ..ordering import clocks
from . import waiting
from .job import Group, network
from .operations import Exchange
from .transfer import Transfer, unfinished

UNSET = -(2**31)  # what NCCL's configuration holds until it is set

_communicators: list["Communicator"] = []  # torch keeps only the C++ half of each


class NCCLConfig:
    """It tunes NCCL, and changes no result."""

    def __init__(self) -> None:
        self.blocking = self.cga_cluster_size = self.min_ctas = self.max_ctas = UNSET
        self.split_share = self.cta_policy = self.nvls_ctas = self.traffic_class = UNSET
        self.net_name = None


class Options:
    def __init__(self, is_high_priority_stream: bool = False) -> None:
        self.is_high_priority_stream = is_high_priority_stream
        self.config = NCCLConfig()
        self.group_name = ""
        self.global_ranks_in_group: list[int] = []
        setattr(self, torch_compat.GROUP_TIMEOUT, dist.constants.default_pg_timeout)


def options_for(name: str, ranks: list[int], timeout: Any) -> Options:
    options = Options()
    options.group_name, options.global_ranks_in_group = name, ranks
    setattr(options, torch_compat.GROUP_TIMEOUT, timeout)
    return options


def _gloo_options(timeout: Any) -> Any:
    """Let gloo connect only if it is used, as NCCL does. Older releases always connect."""
    gloo = dist.ProcessGroupGloo
    if not torch_compat.gloo_can_connect_lazily():
        return timeout
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    create = gloo.create_device if interface else gloo.create_default_device
    device = create(**({"interface": interface} if interface else {}), lazy_init=True)
    return torch_compat.gloo_options(device, timeout)


class Communicator(dist.ProcessGroupGloo):  # type: ignore[misc]
    """torch needs a backend of its own C++ underneath. Collectives do not go through that."""

    Options, NCCLConfig = Options, NCCLConfig
    supports_coalescing = True
    kind = "cuda"

    def __init__(self, store: Any, rank: int, size: int, options: Any = None) -> None:
        options = options if isinstance(options, Options) else Options()
        timeout = getattr(options, torch_compat.GROUP_TIMEOUT)
        super().__init__(store, rank, size, _gloo_options(timeout))
        names = options.group_name, list(options.global_ranks_in_group)
        self.group = Group(store, rank, size, timeout, *names)
        self.last_device: int | None = None
        self.batch: list[list[Transfer]] | None = None  # while torch is coalescing
        self._places: dict[int, str] = {}
        _communicators.append(self)
        # It runs in multiprocessing's children too, which skip `atexit`. The last to be registered
        # runs first, and this must come before the group's goodbye.
        threading._register_atexit(self._finish_at_exit, os.getpid())  # type: ignore[attr-defined]

    def perform_nocolor_split(self, device: Any) -> None:
        """Do nothing for a rank that is left out of a group."""

    def eager_connect_single_device(self, device: Any) -> None:
        # NCCL leaves torch.cuda.is_initialized() false, by which a DeviceMesh chooses the device.
        is_native = self.kind == "cuda" and cudart.has_gpus()
        if is_native and (own := cudart.retain_context(device.index)):
            self._places[device.index] = self._place(UUID(bytes=own))
        else:
            torch.empty(1, device=device)
        transfer = self.transfer(Exchange("init_process_group"), device.index)
        transfer.start(clocks.Stream())
        transfer.finish()

    def _place(self, uuid: object) -> str:
        return f"{self.kind} {os.environ.get('DORMANT_NODE') or socket.gethostname()} {uuid}"

    def device_for_barrier(self, named: list[int], bound: Any) -> int:
        known = [*named, getattr(bound, "index", None), self.last_device]
        rank = self.group.ranks[self.group.rank]
        guess = rank % getattr(torch, self.kind).device_count()
        return int(next((index for index in known if index is not None), guess))

    def transfer(self, exchange: Exchange, index: int, is_batched: bool = False) -> Transfer:
        self.last_device = index
        if index not in self._places:
            uuid = getattr(torch, self.kind).get_device_properties(index).uuid
            self._places[index] = self._place(uuid)
        return Transfer(self.group, exchange, self._places[index], is_batched)

    def _finish_own(self) -> None:
        for transfer in [each for each in unfinished if each.group is self.group]:
            transfer.finish()
            clocks.wait_on_host(transfer.clock)

    def _finish_at_exit(self, owner: int) -> None:
        """A collective that nothing waited for must still have been matched."""
        if os.getpid() == owner and not is_dying() and not network().has_failed:
            with contextlib.suppress(dist.DistBackendError):  # the mismatch has been recorded
                self._finish_own()

    def leave(self) -> None:
        """Finish what is underway, as NCCL does, and tell the others that no more will come."""
        self._finish_own()
        rank = self.group.ranks[self.group.rank]
        position = waiting.position(rank, "destroy_process_group()", current_stack())
        for member in self.group.members if network().peers else ():
            member.notify(f"left {self.group.name}", position)


def communicator_of(group: Any, device: Any) -> Communicator | None:
    """Return None if the group has another backend for the device."""
    backend = torch_compat.get_group_backend(group, device)
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    return backend if isinstance(backend, Communicator) else None
