"""Works out which ranks a call will wait for inside torch's C++, in gloo or in the store.

Each rank counts such calls, so another can tell whether it has made the one that is needed.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ... import torch_compat
from . import calls, communicator, job, needs
from .calls import Call
from .needs import HOST, Expectation, Need

FROM_THE_ROOT = ("broadcast", "scatter")  # in which a rank needs only the root
TO_THE_ROOT = ("reduce", "gather")  # in which only the root is sure to need the others
# A program that gives gloo less time than this may well catch the error, and go on.
SHORT_TIMEOUT = timedelta(minutes=1)

batches: set[str] = set()  # the groups that are gathering calls to make at once


def _count(call: Call, lane: str) -> int:
    call.counted.append(lane)
    return needs.count(HOST, lane)


def withdraw(call: Call) -> None:
    """Uncount a call that torch has rejected, so that other ranks do not take it as made."""
    needs.sent[HOST].subtract(call.counted)


def _needs(ranks: Sequence[int], lane: str, number: int) -> list[Need]:
    return [Need(peer, (HOST, lane, number)) for peer in job.others_among(ranks)]


def _in_gloo(call: Call, rank: int, given: dict[str, Any]) -> Expectation:
    if (peer := given.get("dst", given.get("src"))) is not None:
        subject, other = f"gloo {call.group} {given['tag']}", "recv" if "dst" in given else "send"
        number = _count(call, f"{subject} {call.name} {peer}")
        awaited = _needs(call.ranks[peer : peer + 1], f"{subject} {other} {rank}", number)
        return Expectation(calls.entry(f"{call.name}() in a gloo group"), awaited, True)
    lane, root, ranks = f"gloo {call.group} {call.name}", given.get("root_rank", 0), call.ranks
    if call.name in FROM_THE_ROOT:
        ranks = ranks[root : root + 1]
    elif call.name in TO_THE_ROOT and rank != root:
        ranks = ()
    group = f"gloo {call.group}"
    entry = calls.note(f"{call.name}() in a gloo group", group, _count(call, group))
    return Expectation(entry, _needs(ranks, lane, _count(call, lane)), True)


def _gives_up_soon(gloo: Any, given: dict[str, Any]) -> bool:
    own = timedelta(milliseconds=given.get("timeout", -1))  # negative unless the call sets it
    timeout = own if own > timedelta(0) else getattr(gloo.options, torch_compat.GROUP_TIMEOUT)
    return bool(timeout < SHORT_TIMEOUT)


def _in_the_store(call: Call, rank: int, given: dict[str, Any]) -> Expectation | None:
    """Return the wait for the lowest rank's unique id, if this call makes NCCL connect."""
    peer = given.get("dst", given.get("src", -1))
    is_pairs = 0 <= peer < len(call.ranks) and call.group not in batches
    if is_pairs:
        call.ranks = [call.ranks[each] for each in sorted((rank, peer))]
    lane = f"connect {call.group} {call.ranks if is_pairs else ''}"
    if _count(call, lane) > 1:
        return None
    if not is_pairs and any(each.group == call.group for each in list(communicator.live)):
        return None
    entry = calls.entry(f"{call.name}(), connecting")
    return Expectation(entry, _needs(call.ranks[:1], lane, 1))


def of(call: Call, group: Any, backend: Any, given: dict[str, Any]) -> Expectation | None:
    """Count a call, and return what it may wait for before it returns.

    What its Work will wait for is put in the call's result.
    """
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    name = backend.name() if backend else ""
    if call.name == "recv_any_source" or not call.ranks:  # no one rank is sure to be needed
        return None
    if call.name == "monitored_barrier":  # which blocks, and has no Work
        expected = _in_gloo(call, group.rank(), given)
        # A program that shortens the timeout may well go on after it.
        if timedelta(milliseconds=given["timeout"]) < dist.constants.default_pg_timeout:
            expected.needs = ()
        return expected
    if name == "gloo" and type(backend) is dist.ProcessGroupGloo:
        call.result.expected = _in_gloo(call, group.rank(), given)
        if _gives_up_soon(backend, given):
            call.result.expected.needs = ()
        return None
    call.result.is_barrier = call.name == "barrier"
    return _in_the_store(call, group.rank(), given) if "nccl" in name.lower() else None
