"""Records that the ranks disagree, and ends the waits of each with the same error."""

import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch.distributed as dist

from ..gaps import record, record_gap
from ..ordering import backlog, waits
from ..ordering.waits import Wait, changed
from . import calls, communicator, network
from .calls import Position
from .communicator import Communicator
from .network import Peer

ANSWER_SECONDS = 5.0  # a process that takes longer is left out, and so counts as able to go on
SUMMARIES = {
    "deadlock": "the ranks wait for each other, and would for ever",
    "absent": "a rank has left, and will never arrive",
}

_questions = itertools.count()


def ask(peers: Iterable[Peer], subject: str) -> dict[Peer, Any]:
    """Ask other processes about a subject, and return the answers that arrive in time."""
    peers, answer = list(peers), f"answer {next(_questions)}"
    for peer in peers:
        peer.send(subject, answer)
    with changed:
        changed.wait_for(
            lambda: all(answer in peer.notices or peer.has_ended for peer in peers), ANSWER_SECONDS
        )
        answers = {peer: peer.notices.pop(answer, None) for peer in peers}
    return {peer: found for peer, found in answers.items() if found}


def _histories(peers: list[Peer]) -> list[dict[str, Any] | None]:
    answers = ask(peers, "history")
    return [answers.get(peer) or peer.notices.get("goodbye", {}).get("history") for peer in peers]


def _with_calls(position: Position, history: Any, stacks: list[Any]) -> Position:
    """Return a position with the calls that led to it, whose stacks are added to `stacks`."""
    if not history:
        return position
    last = position["serial"] or float("inf")
    entries = [entry for entry in history["entries"] if entry["serial"] <= last]
    is_cut_short = len(position["stack"]) < 2  # a header has only one line of it
    if is_cut_short and entries and entries[-1]["serial"] == last:
        position = position | {"stack": history["stacks"][entries[-1]["stack"]]}
    made = [entry | {"stack": len(stacks) + entry["stack"]} for entry in entries]
    stacks += history["stacks"]
    return position | {"calls": made}


def _may_restart() -> bool:
    done, most = (os.environ.get(f"TORCHELASTIC_{n}") for n in ("RESTART_COUNT", "MAX_RESTARTS"))
    return done != most


def summarise(positions: Iterable[Position]) -> str:
    in_order = sorted(positions, key=lambda each: each["rank"])
    return "; ".join(f"rank {each['rank']}: {each['action'] or 'ended'}" for each in in_order)


def mismatch(reason: str, own: Position, others: Mapping[Peer, Position]) -> None:
    """Record a finding, and stop the job. `rules.collective_mismatch` lists the reasons."""
    stacks: list[Any] = []
    histories = calls.history(), *_histories(list(others))
    pairs = zip((own, *others.values()), histories, strict=True)
    positions = [_with_calls(position, history, stacks) for position, history in pairs]
    record(
        "mismatch",
        reason=reason,
        positions=sorted(positions, key=lambda each: each["rank"]),
        stack=own["stack"],
        others=[*stacks, *(each["stack"] for each in positions)],
        may_restart=_may_restart(),
    )
    summary = SUMMARIES.get(reason, "the ranks' collectives do not match")
    message = f"dormant: {summary} ({summarise(positions)})"
    names = [each.name for each in list(communicator.live)]
    for peer in network.network().others():
        peer.send("failed", [message, names])
    _stop(message)


def note_torchs_check(error: Exception, action: str) -> None:
    """Record the mismatch that torch raises itself under TORCH_DISTRIBUTED_DEBUG=DETAIL."""
    if "Detected mismatch between collectives" in str(error):
        own = calls.position_of(calls.entry(action))
        record("mismatch", reason="checked", positions=[own], stack=own["stack"])


def note_killing(killed: Peer, wait: Wait) -> None:
    """End a wait for a process that was killed, and cancel the work of its communicators."""
    if not _may_restart():  # the launcher's own status may not show it
        record_gap("killed", stack=())
    with changed:
        shared = [c for c in communicator.live if any(m.peer is killed for m in c.members)]
        _cancel("remote process exited or there was a network error", shared, [wait])


def _stop(message: str) -> None:
    """Cancel the work of every communicator, and make each waiting thread raise an error."""
    with changed:
        _cancel(message, communicator.live, list(waits.by_thread.values()))


def _cancel(message: str, communicators: Iterable[Communicator], ended: list[Wait]) -> None:
    with changed:
        for each in communicators:
            each.failure = each.failure or message
        for wait in ended:
            wait.end(dist.DistBackendError(message))
        if all(wait.is_in_torch for wait in ended):
            backlog.fail(dist.DistBackendError(message))
        changed.notify_all()


def _hear_of_failure(peer: Peer, notice: list[Any]) -> None:
    message, names = notice
    with changed:
        shared = [each for each in communicator.live if each.name in names]
        # One that has failed or gone already may have been followed by a new world.
        if not names or any(not each.failure for each in shared):
            _stop(message)


network.handlers["history"] = lambda peer, answer: peer.send(answer, calls.history())
network.handlers["failed"] = _hear_of_failure
