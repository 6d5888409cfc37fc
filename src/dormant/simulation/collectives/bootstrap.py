"""Creates and connects communicators. Like NCCL, it blocks the host until the other ranks come."""

import json
import os
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..ordering import waits
from ..ordering.waits import Kind, Wait, changed
from . import calls, job, needs
from .communicator import Communicator, Member
from .needs import HOST, Expectation, Need
from .network import Peer, handlers, network

Arrival = dict[str, Any]  # what a member tells the others of itself

_arrivals: dict[str, list[Arrival]] = {}  # by unique id, in the process that made it


def _node() -> str:
    return os.environ.get("DORMANT_NODE") or socket.gethostname()


def place_of(kind: str, uuid: object) -> str:
    """Return a string that identifies a device among all the nodes of a job."""
    return f"{kind} {_node()} {uuid}"


def unique_id() -> bytes:
    """Return the name of a new communicator, with the address at which its members gather."""
    needs.count(HOST, needs.made(name := os.urandom(6).hex()))
    return json.dumps([name, *network().address()]).encode()


def _gather(peer: Peer, arrival: Arrival) -> None:
    network().connect(*arrival["address"])
    name = arrival["name"]
    with changed:
        arrivals = _arrivals.setdefault(name, [])
        arrivals.append(arrival)
        if len(arrivals) < arrival["size"]:
            return
        del _arrivals[name]
    arrivals.sort(key=lambda each: each["rank"])
    for each in arrivals:
        network().connect(*each["address"]).send((HOST, name, each["rank"]), arrivals)


handlers["join"] = _gather


def _wait(action: str, messages: Sequence[Need], needed: Sequence[Need]) -> list[Any]:
    """Wait for `messages` and return their headers. `needed` has the calls that they depend on."""
    expected = [Expectation(calls.entry(action), needed)]

    def is_over() -> bool:
        return all(map(Need.has_arrived, messages))

    waits.block(Wait(Kind.REAL, lambda: [] if is_over() else expected), is_over)
    return [need.take().header for need in messages]


def _action() -> str:
    name = calls.current.call.name if calls.current.call else "ncclCommInitRank"
    return (
        f"{name}()" if name.endswith(("_group", "Rank")) else f"{name or 'a batch'}(), connecting"
    )


def require_own_devices(places: Iterable[tuple[int, str]]) -> None:
    """Raise ValueError if two global ranks use the same device."""
    first: dict[str, int] = {}
    for index, (rank, place) in enumerate(places := sorted(places)):
        if (other := first.setdefault(place, index)) != index:
            kind = place.split()[0]
            raise ValueError(
                f"Duplicate GPU detected : rank {places[other][0]} and rank {rank} both on the "
                f"same {kind.upper()} device. Each rank needs one of its own: call "
                f"torch.{kind}.set_device(local_rank) first."
            )


def join(
    identity: bytes, rank: int, size: int, place: str
) -> Callable[[], tuple[str, list[Member]]]:
    """Join a new communicator, and return a function that waits for the other ranks.

    That function returns the communicator's name and members. It raises ValueError if the ranks
    disagree.
    """
    name, *address = json.loads(identity)
    call = calls.current.call
    ranks = call.ranks if call else job.known_ranks()
    needs.count(HOST, f"join {name}")
    members = job.others_among(ranks if len(ranks) == size else ())  # as far as they can be known
    own = {"name": name, "rank": rank, "size": size, "place": place, "global": calls.own_rank()}
    relay = network().connect(*address)
    relay.send("join", own | {"address": network().address(), "node": _node()})

    def wait() -> tuple[str, list[Member]]:
        needed = [Need(peer, (HOST, f"join {name}", 1)) for peer in members]
        needed.append(Need(relay, (name, "relay", 1)))  # the relay fails only if it exits
        [arrivals] = _wait(_action(), [Need(relay, (HOST, name, rank))], needed)
        if [(each["rank"], each["size"]) for each in arrivals] != [(r, size) for r in range(size)]:
            raise ValueError("The ranks of a communicator disagree on its size, or share a number")
        require_own_devices((each["global"], each["place"]) for each in arrivals)
        peers = [network().connect(*each["address"]) for each in arrivals]
        with changed:  # a rank's exit is noticed only once it has connected
            changed.wait_for(lambda: all(peer.has_connected or peer.has_ended for peer in peers))
        pairs = zip(peers, arrivals, strict=True)
        return name, [Member(peer, each["global"], each["node"]) for peer, each in pairs]

    return wait


def split(
    parent: Communicator, color: int, key: int, among: Sequence[int]
) -> Callable[[], tuple[str, list[int]]]:
    """Send this rank's color and key, and return a function that waits for those of `among`.

    That function returns the new communicator's name, and the parent's ranks that chose the same
    color, in their new order.
    """
    subject = f"{parent.name} {list(among) if len(among) < parent.size else ''}"
    number = needs.count(HOST, f"{subject} {parent.rank}")
    messages = []
    for rank in among:
        peer = parent.members[rank].peer
        choice = color, key, parent.rank
        peer.send((HOST, f"{subject} {parent.rank}>{rank}", number), choice)
        messages.append(Need(peer, (HOST, f"{subject} {rank}>{parent.rank}", number)))
    counts = [
        Need(n.peer, (HOST, f"{subject} {r}", number)) for r, n in zip(among, messages, strict=True)
    ]

    def wait() -> tuple[str, list[int]]:
        choices = sorted(_wait("new_group()", messages, counts))
        return f"{subject}/{number}/{color}", [rank for each, _, rank in choices if each == color]

    return wait


def connect(own: Communicator, rank: int, direction: str, name: str) -> Callable[[], None]:
    """Tell a rank that the call `name` is the first to need it, and return a function that waits.

    The direction is "send" or "recv" if each is connected apart, as in NCCL, and otherwise "both".
    """
    other = {"send": "recv", "recv": "send"}.get(direction, direction)
    lane, peer = f"{own.name} {own.rank}>{rank} {direction}", own.members[rank].peer
    number = needs.count(HOST, lane)
    peer.send((HOST, lane, number), None)
    answer = Need(peer, (HOST, f"{own.name} {rank}>{own.rank} {other}", number))

    def wait() -> None:
        asked = calls.current.call and calls.current.call.name
        action = f"{asked or name}(), connecting to rank {own.members[rank].global_rank}"
        expected = [Expectation(calls.entry(action), [answer])]
        blocked = Wait(Kind.REAL, lambda: [] if own.is_cancelled() else expected)
        waits.block(blocked, lambda: answer.has_arrived() or own.is_cancelled())
        peer.inbox.pop(answer.key, None)

    return wait
