"""Keeps one rank's state in a communicator: a set of ranks that run collectives together."""

import os
from collections import Counter
from typing import NamedTuple

from ...recording.errors import is_interrupted
from ..ordering import clocks
from ..ordering.waits import changed
from . import calls, needs
from .fifo import Fifo
from .network import Peer

live: set["Communicator"] = set()


class Member(NamedTuple):
    peer: Peer
    global_rank: int
    node: str = ""


class Communicator:
    """Holds one rank's state. Every rank of the communicator uses the same `name`."""

    def __init__(self, name: str, rank: int, members: list[Member], group: str) -> None:
        self.name, self.rank, self.members, self.size = name, rank, members, len(members)
        self.group = group  # torch's name for the process group that made it, if one did
        self.clock: clocks.Clock = {}  # what has ended once its last transfer has
        self.collectives = 0  # how many it has been given
        self.fifos: dict[int, Fifo] = {}  # by rank. A send with none waits for its `recv`
        self.place = ""  # its device, if no check was made that each rank has its own
        self.failure = ""  # why it can never be used again
        # The processes that have left it, each with where it was and whether it aborted.
        self.leavers: dict[Peer, tuple[calls.Position, bool]] = {}
        needs.sent.setdefault(name, Counter())
        needs.count(needs.HOST, needs.made(name))
        live.add(self)

    def is_aborted(self) -> bool:
        return False

    def is_cancelled(self) -> bool:
        return bool(self.failure) or self.is_aborted()

    def leave(self, action: str) -> None:
        """Tell the other ranks that this one will make no more calls."""
        with changed:
            if self not in live:
                return
            live.remove(self)
            self.failure = self.failure or "the communicator has been destroyed"
            changed.notify_all()
            if any(other.name == self.name for other in live):  # another device's
                return
            del needs.sent[self.name]
            peers = {member.peer for member in self.members}
            for peer in peers:
                for key in [key for key in peer.inbox if key[0] == self.name]:
                    del peer.inbox[key]
        stack = () if self.is_aborted() else calls.entry(action).stack
        notice = [self.name, calls.position(action, stack), self.is_aborted()]
        for peer in () if is_interrupted() else peers:  # Ctrl-C is no fault of the program's
            peer.send("left", notice)


def _after_fork() -> None:
    live.clear()
    needs.sent.clear()
    needs.sent[needs.HOST] = Counter()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
