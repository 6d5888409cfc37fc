"""Ends a wait for a rank that has left its communicator, or whose process has exited."""

from typing import Any

from ..ordering.waits import Kind, Wait, changed
from . import calls, communicator, failure, needs
from .calls import Position
from .needs import Need
from .network import Peer, handlers, network
from .threads import Threads

KILLED: Position = {}  # nobody knows where such a process was


def say_goodbye() -> None:
    """Tell the other ranks that this process is exiting normally, and was not killed."""
    notice = {"position": calls.position(""), "sent": needs.sent[needs.HOST].copy()}
    notice["history"] = calls.history()
    for peer in network().others():
        peer.send("goodbye", notice)


def _hear_of_leaving(peer: Peer, notice: list[Any]) -> None:
    name, position, has_aborted = notice
    for each in list(communicator.live):
        if each.name == name:
            each.leavers[peer] = position, has_aborted


def _departure(need: Need) -> Position | None:
    """Return where the sender of a message left, or None if the message may yet come."""
    (name, lane, number), goodbye = need.key, need.peer.notices.get("goodbye")
    for each in communicator.live:
        if each.name == name and need.peer in each.leavers:
            position, has_aborted = each.leavers[need.peer]
            # Another thread here may be about to abort as well, which is how a job recovers.
            return None if has_aborted and Threads().can_any_run() else position
    if not need.peer.has_ended:
        return None
    if not goodbye:
        return KILLED
    has_sent = name == needs.HOST and goodbye["sent"].get(lane, 0) >= number
    return None if has_sent else goodbye["position"]


def judge(wait: Wait) -> None:
    """End a wait if it needs a rank that has left or exited."""
    with changed:
        obstacles = [obstacle for obstacle in wait.obstacles() if not obstacle.notices_an_end]
        pairs = [(obstacle, need) for obstacle in obstacles for need in obstacle.missing()]
        gone = [(o, need, where) for o, need in pairs if (where := _departure(need)) is not None]
    if not gone:
        return
    if wait.kind is Kind.OPTIONAL:
        wait.end()
    elif killed := [need.peer for _, need, where in gone if where is KILLED]:
        failure.note_killing(killed[0], wait)
    else:
        first = gone[0][0]
        absent = {need.peer: where for obstacle, need, where in gone if obstacle is first}
        failure.mismatch("absent", calls.position_of(first.entry), absent)


handlers["left"] = _hear_of_leaving
