"""Describes the messages that a rank waits for, and counts those that it has sent.

Messages are numbered within a lane: one ordered sequence, such as the sends from rank 0 to rank 1.
A call that waits for messages is an obstacle to the thread or stream that waits for it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .calls import Entry
from .network import Key, Message, Peer

HOST = ""  # takes the place of a communicator's name, for calls that use no stream

# By communicator and lane. That of a communicator goes when it is destroyed.
sent: dict[str, Counter[str]] = {HOST: Counter()}


class Need(NamedTuple):
    """Names a message that a rank waits for. A peer's call to gloo or the store counts as one."""

    peer: Peer
    key: Key

    def has_arrived(self) -> bool:
        return self.key in self.peer.inbox

    def take(self) -> Message:
        return self.peer.inbox.pop(self.key)


class Obstacle(Protocol):
    """Describes a call that cannot end until each of the messages that it needs has arrived."""

    entry: Entry
    notices_an_end: bool  # it fails by itself if a process that it needs ends

    def missing(self) -> list[Need]: ...


@dataclass(eq=False)
class Expectation:
    """Describes a call on the host, such as one to gloo, that waits for other ranks."""

    entry: Entry
    needs: Sequence[Need]
    notices_an_end: bool = False

    def missing(self) -> list[Need]:
        return [need for need in self.needs if not need.has_arrived()]


def made(communicator: str) -> str:
    """Return the lane in which the host counts that it has created a communicator, or its id."""
    return f"made {communicator}"


def count(communicator: str, lane: str) -> int:
    """Count one more message in a lane, and return its number."""
    lanes = sent[communicator]
    lanes[lane] += 1
    return lanes[lane]
