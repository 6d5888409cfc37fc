"""This process's place in a job: its network, and the groups that it belongs to."""

import functools
import json
import os
import socket
import threading
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from . import waiting
from .network import LOOPBACK, Network, Peer

_world: dict[int, Peer] = {}  # by global rank, as far as they are known
_world_name = [""]  # tells its groups from those of a world that has been destroyed


@functools.cache
def network() -> Network:
    return Network(waiting.answer_notice)


def _after_fork() -> None:
    if network.cache_info().currsize:
        network().leave_to_the_parent()
        network().peers.clear()
    network.cache_clear()
    _world.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def peer_of(global_rank: int) -> Peer | None:
    return _world.get(global_rank)


def _all_gather(store: Any, subject: str, rank: int, size: int, own: object) -> list[Any]:
    # A store can outlive a group, and even its processes, and would hold their old answers.
    turn = store.add(f"dormant/{subject}/turns/{rank}", 1)
    prefix = f"dormant/{subject}/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{turn}"
    store.set(f"{prefix}/{rank}", json.dumps(own))
    return [json.loads(store.get(f"{prefix}/{other}")) for other in range(size)]


class Group:
    """The members of one process group. `ranks` are their global ranks, if torch gave them."""

    def __init__(
        self, store: Any, rank: int, size: int, timeout: timedelta, name: str, ranks: list[int]
    ) -> None:
        self.rank, self.size, self.timeout = rank, size, timeout
        self.ranks = ranks or list(range(size))
        if name and ranks and all(each in _world for each in ranks):
            self.members = [_world[each] for each in ranks]
            self.name = f"{_world_name[0]} {name} {ranks}"
            return
        self.members, self.name = self._meet(store)
        # It runs in multiprocessing's children too, which skip `atexit`.
        threading._register_atexit(waiting.say_goodbye, network(), self.ranks[rank])  # type: ignore[attr-defined]
        if name and not ranks:
            _world.clear()
            _world_name[0] = self.name
        if name:
            _world.update(zip(self.ranks, self.members, strict=True))

    def _meet(self, store: Any) -> tuple[list[Peer], str]:
        own = socket.gethostname(), os.urandom(4).hex()
        hosts = _all_gather(store, "hosts", self.rank, self.size, own)
        is_local = len({host for host, _ in hosts}) == 1
        address = network().listen(LOOPBACK if is_local else socket.gethostbyname(own[0]))
        addresses = _all_gather(store, "addresses", self.rank, self.size, address)
        members = [network().connect(*each) for each in addresses]
        others = [member for member in members if member.name != network().name]
        with network().changed:  # or the store's owner might end before they have read it
            if not network().changed.wait_for(
                lambda: all(member.has_connected for member in others), self.timeout.total_seconds()
            ):
                raise dist.DistBackendError("Timed out waiting for the group's ranks to connect")
        return members, hosts[0][1]
