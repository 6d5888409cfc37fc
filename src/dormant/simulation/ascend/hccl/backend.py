"""Provides ProcessGroupHCCL, and registers it with torch.distributed."""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .... import torch_compat
from ...collectives import bootstrap, job, monitor
from ...collectives.communicator import Communicator, Member
from ...collectives.exchange import Exchange
from ...collectives.nccl_over_gloo import NCCLConfig, Options
from ...ordering import backlog

_backends: set["ProcessGroupHCCL"] = set()  # torch keeps only the C++ half of each


def options_for(name: str, ranks: list[int], timeout: timedelta) -> Options:
    options = Options()
    options.group_name, options.global_ranks_in_group = name, ranks
    setattr(options, torch_compat.GROUP_TIMEOUT, timeout)
    return options


def _gloo_options(timeout: timedelta) -> Any:
    """Return options that keep the gloo base class from connecting, since it is never used."""
    gloo = dist.ProcessGroupGloo
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    create = gloo.create_device if interface else gloo.create_default_device
    device = create(**({"interface": interface} if interface else {}), lazy_init=True)
    return torch_compat.gloo_options(device, timeout)


class ProcessGroupHCCL(dist.ProcessGroupGloo):  # type: ignore[misc]
    """Imitates Huawei's backend. It subclasses gloo only because torch needs a C++ base class."""

    Options, NCCLConfig = Options, NCCLConfig  # for programs that were written for NCCL
    supports_coalescing = True
    kind = ""  # of device

    def __init__(self, store: Any, rank: int, size: int, options: Any = None, *_: Any) -> None:
        options = options if isinstance(options, Options) else Options()
        timeout = getattr(options, torch_compat.GROUP_TIMEOUT)
        super().__init__(store, rank, size, _gloo_options(timeout))
        self.ranks = list(options.global_ranks_in_group) or list(range(size))
        self.last_device: int | None = None
        self.batch: list[Any] | None = None  # while torch is coalescing
        if not (known := options.group_name and job.known(self.ranks)):
            monitor.start()
        job_name, peers = known or job.connect(store, rank, size, timeout)
        self._name = f"{job_name} {options.group_name} {self.ranks}"
        self._members = [Member(*each) for each in zip(peers, self.ranks, strict=True)]
        self._communicators: dict[str, Communicator] = {}
        self._connected: set[tuple[Communicator, int]] = set()  # each with a rank
        self.communicator(None)
        _backends.add(self)

    def perform_nocolor_split(self, device: Any) -> None:
        """Do nothing for a rank that is left out of a group."""

    def eager_connect_single_device(self, device: Any) -> None:
        torch.empty(1, device=device)
        self.last_device = device.index
        self._connected |= {(self.communicator(None), rank) for rank in range(self.size())}

    def device_for_barrier(self, named: list[int], bound: Any) -> int:
        known = [*named, getattr(bound, "index", None), self.last_device]
        guess = self.ranks[self.rank()] % getattr(torch, self.kind).device_count()
        return int(next((index for index in known if index is not None), guess))

    def communicator(self, peer: int | None) -> Communicator:
        """Return the group's communicator, or the one for `send` and `recv` with a peer."""
        pair = None if peer is None else sorted((self.rank(), peer))
        if (name := f"{self._name} {pair}") not in self._communicators:
            self._communicators[name] = Communicator(name, self.rank(), self._members, "")
        if (index := self.last_device) is not None:
            uuid = getattr(torch, self.kind).get_device_properties(index).uuid
            self._communicators[name].place = bootstrap.place_of(self.kind, uuid)
        return self._communicators[name]

    def connect(self, communicator: Communicator, parts: list[Exchange]) -> None:
        """Block until the ranks that a call is the first to need have made their own first."""
        peers = {part.peer for part in parts}
        ranks = [rank for rank in range(self.size()) if rank in peers or None in peers]
        new = [rank for rank in ranks if (communicator, rank) not in self._connected]
        self._connected.update((communicator, rank) for rank in new)
        for wait in [bootstrap.connect(communicator, r, "both", parts[0].name) for r in new]:
            wait()

    def leave(self) -> None:
        """Finish what is underway, and tell the other ranks that no more will come."""
        try:
            for each in self._communicators.values():
                backlog.synchronize(each.clock)
        finally:
            for each in self._communicators.values():
                each.leave("destroy_process_group()")
            _backends.discard(self)


def backend_of(group: Any, device: Any) -> ProcessGroupHCCL | None:
    """Return the group's HCCL backend for a device, or None if it uses another backend."""
    backend = torch_compat.get_group_backend(group, device)
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    return backend if isinstance(backend, ProcessGroupHCCL) else None


def register(name: str, kind: str) -> None:
    shut_down = dist.ProcessGroup.shutdown

    def create(group: Any, ignored: object) -> ProcessGroupHCCL:
        options = options_for(group.group_id, group.global_ranks_in_group, group.timeout)
        return ProcessGroupHCCL(group.store, group.group_rank, group.group_size, options)

    def shutdown(group: Any) -> None:
        for device in torch_compat.device_types_of(group):
            if own := backend_of(group, device):
                own.leave()
        shut_down(group)

    ProcessGroupHCCL.kind = kind
    dist.ProcessGroup.shutdown = shutdown
    dist.Backend.register_backend(name, create, extended_api=True, devices=[kind])
    setattr(dist, f"is_{name}_available", lambda: True)
