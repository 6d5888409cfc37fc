"""Wraps the creation of torch's process groups, so that the ranks can find each other."""

import inspect
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ... import torch_compat
from ..callbacks import deferred
from ..ordering import waits
from ..ordering.waits import Kind, Wait
from . import calls, job, monitor, needs, watch
from .calls import Call
from .needs import HOST, Expectation, Need


def _join_the_job(given: dict[str, Any], ranks: list[int]) -> None:
    monitor.start()
    watch.install()
    is_fake = dist.is_initialized() and dist.get_backend() == "fake"
    if not is_fake and not given.get("enable_reconfigure"):  # such ranks may join at any time
        store = dist.PrefixStore(f"{given['group_name']}/", given["store"])
        job.meet(store, ranks, given["timeout"])


def create(
    function: Callable[..., Any],
    vendors: tuple[str, ...],
    prepare: Callable[[], None],
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """Call torch's function that creates a group. Watching starts with NCCL, HCCL or gloo."""
    with torch_compat.adapting("process groups"):
        bound = inspect.signature(function).bind(*args, **options)
        bound.apply_defaults()
        given = bound.arguments
        name, ranks = given["group_name"], list(given["global_ranks_in_group"])
        if is_default := not ranks:
            ranks = list(range(given["group_size"]))
            calls.set_own_rank(given["group_rank"])
            job.forget()
            needs.sent[HOST].clear()
        is_member = calls.own_rank() in ranks
        backend = str(given["backend"]).lower()
        if is_vendors := is_member and any(vendor in backend for vendor in vendors):
            prepare()
        if is_vendors or (is_member and "gloo" in backend):
            _join_the_job(given, ranks)
    if not job.known_ranks():
        return function(*args, **options)
    call = Call("init_process_group" if is_default else "new_group", name, ranks)
    lane = f"create {name}"
    number = needs.count(HOST, lane)
    # A backend that connects at once waits for the members in the store, where it cannot be seen.
    members = job.others_among(ranks if is_member and not is_default else ())
    expected = Expectation(
        calls.entry(f"{call.name}()"), [Need(p, (HOST, lane, number)) for p in members]
    )
    with (
        calls.making(call),
        waits.noted(Wait(Kind.REAL, lambda: [expected], is_in_torch=True)),
        deferred,
    ):
        return function(*args, **options)
