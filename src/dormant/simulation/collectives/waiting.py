"""Waits for other ranks, and knows when that is in vain.

A rank that has waited a while tells the others what it waits for, and how much it has sent. Ranks
that each wait for a message which another of them has not sent can never go on, however old their
notices are: the first to go on would have needed another to go on before it.
"""

import os
import threading
import time
from collections import Counter
from typing import Any, NamedTuple, NoReturn

import torch.distributed as dist

from ...record.journal import host_name, stack_from
from ...record.threads import thread_frames
from ...torch_compat import RUNS_BACKWARD
from ..callers import current_stack
from ..gaps import record
from .network import Network, Peer

NOTICE_SECONDS = 0.5  # it decides when the ranks compare notes, and never what they conclude

Needed = list[tuple[Peer, str, int]]  # messages, each by its sender, lane and number
Position = dict[str, Any]  # where a rank is, as the model's `RankPosition` has it


class Wait(NamedTuple):
    position: Position
    needed: Needed


class HostWait(NamedTuple):
    """A thread's last call to another backend. It waits for as long as it is in that frame."""

    frame: int
    action: str
    needed: Needed


posting_threads: set[int] = set()
host_waits: dict[int, HostWait] = {}
host_calls: Counter[str] = Counter()  # to other backends, by lane

_waits: dict[int, Wait] = {}


def position(rank: int, action: str, stack: object) -> Position:
    return {"rank": rank, "action": action, "stack": stack, "host": host_name(), "pid": os.getpid()}


def _wait_of(thread: int, frame: Any) -> Wait | None:
    if wait := _waits.get(thread):
        return wait
    call = host_waits.get(thread)
    if call and call.frame == id(frame):
        return Wait(position(dist.get_rank(), call.action, stack_from(frame)), call.needed)
    return None


def _own_waits() -> list[Wait]:
    """Return what each thread that talks to other ranks waits for, or nothing if one can go on."""
    frames = thread_frames()
    known = {each.ident for each in threading.enumerate() if not each.name.startswith("Dummy")}
    waits = []
    for thread in [each for each in {*posting_threads, *host_waits, *_waits} if each in frames]:
        if wait := _wait_of(thread, frames[thread]):
            waits.append(wait)
        elif frames[thread].f_code.co_name != RUNS_BACKWARD or known.issuperset(_waits):
            return []  # in `backward` it waits only if one of autograd's own threads does
    return waits


def _own_state(network: Network) -> dict[str, Any] | None:
    waits = _own_waits()
    sent = {name: dict(peer.sent) | host_calls for name, peer in list(network.peers.items())}
    if not waits or waits != _own_waits():
        return None
    needs = [[(peer.name, lane, number) for peer, lane, number in wait.needed] for wait in waits]
    return {"position": waits[0].position, "needs": needs, "sent": sent}


def answer_notice(network: Network, subject: str) -> None:
    """Speak for a thread that waits in another backend, and so cannot."""
    if subject == "waiting" and not _waits and (state := _own_state(network)):
        network.notify_all("blocked", state)


def say_goodbye(network: Network, rank: int) -> None:
    """Tell the others that an end which follows is the program's own doing."""
    network.notify_all("goodbye", position(rank, "", ()))


def _deadlocked(states: dict[str, Any]) -> dict[str, Any]:
    """Return the largest set of the processes in which each of every thread's waits is in vain."""

    def is_in_vain(name: str, needs: list[Any]) -> bool:
        return any(
            other in states and states[other]["sent"].get(name, {}).get(lane, 0) < number
            for other, lane, number in needs
        )

    while free := [n for n, s in states.items() if not all(is_in_vain(n, w) for w in s["needs"])]:
        states = {name: state for name, state in states.items() if name not in free}
    return states


def _stack_to_blame(positions: list[Position], reason: str) -> Any:
    """Return that of the call, though it may be a later wait that finds the fault."""
    here = host_name(), os.getpid()
    blamed = next(each for each in positions if (each["host"], each["pid"]) == here)
    if reason == "deadlock":  # whichever rank notices it, the finding is the same
        counts = Counter(each["action"] for each in positions)
        blamed = min(positions, key=lambda each: counts[each["action"]])
    own = current_stack()
    lines = {tuple(frame[:2]) for frame in blamed["stack"][-1:]}
    return own if lines <= {frame[:2] for frame in own} else blamed["stack"]


def fail(network: Network, reason: str, positions: list[Position], summary: str) -> NoReturn:
    """Record that the ranks disagree, and end the wait of each with the same error."""
    positions = sorted(positions, key=lambda each: each["rank"])
    stacks = [each["stack"] for each in positions]
    stack = _stack_to_blame(positions, reason)
    record("mismatch", reason=reason, positions=positions, stack=stack, others=stacks)
    lines = (f"rank {each['rank']}: {each['action'] or 'ended'}" for each in positions)
    message = f"dormant: {summary} ({'; '.join(lines)})"
    network.has_failed = True
    network.notify_all("failed", message)
    raise dist.DistBackendError(message)


def _look_for_deadlock(network: Network) -> None:
    if state := _own_state(network):
        network.notify_all("waiting", state)
        states = {network.name: state}
        for name, peer in list(network.peers.items()):
            if notices := [n for key, n in peer.notices.items() if key in ("waiting", "blocked")]:
                states[name] = max(notices, key=_progress)
        if network.name in (stuck := _deadlocked(states)):
            positions = [each["position"] for each in stuck.values()]
            fail(
                network, "deadlock", positions, "the ranks wait for each other, and would for ever"
            )


def _progress(state: dict[str, Any]) -> int:
    return sum(sum(counts.values()) for counts in state["sent"].values())


def has_gone(peer: Peer, group: str) -> bool:
    return peer.has_ended or "failed" in peer.notices or f"left {group}" in peer.notices


def _raise_if_gone(network: Network, group: str, own: Position, peer: Peer) -> None:
    if message := peer.notices.get("failed"):
        network.has_failed = True
        raise dist.DistBackendError(message)
    if left := peer.notices.get(f"left {group}") or (
        peer.has_ended and peer.notices.get("goodbye")
    ):
        fail(network, "absent", [own, left], "a rank has left, and will never arrive")
    if peer.has_ended:
        raise dist.DistBackendError("remote process exited or there was a network error")


def wait_for(network: Network, group: str, needed: Needed, own: Position, seconds: float) -> bool:
    """Return True once the messages have arrived, and False at the timeout."""

    def missing() -> Needed:
        return [(peer, lane, n) for peer, lane, n in needed if (lane, n) not in peer.inbox]

    def is_settled() -> bool:
        return not (absent := missing()) or any(has_gone(peer, group) for peer, _, _ in absent)

    thread, deadline = threading.get_ident(), time.monotonic() + seconds
    try:
        while True:
            with network.changed:
                network.changed.wait_for(is_settled, min(NOTICE_SECONDS, seconds))
                if not (absent := missing()):
                    return True
                gone = [peer for peer, _, _ in absent if has_gone(peer, group)]
            for peer in gone:
                _raise_if_gone(network, group, own, peer)
            if time.monotonic() >= deadline:
                network.notify_all("waiting", {"position": own, "needs": [[]], "sent": {}})
                return False
            _waits[thread] = Wait(own, absent)
            _look_for_deadlock(network)
    finally:
        _waits.pop(thread, None)
