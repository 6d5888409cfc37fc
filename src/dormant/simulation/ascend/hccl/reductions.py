"""Names the ReduceOp that the dispatcher passes to a kernel."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .... import torch_compat
from ...collectives.network import LOOPBACK
from ...gaps import refusal
from ...operators.host import CPU

# What each makes of 3 and 5.
RESULTS = {8: "SUM", 15: "PRODUCT", 3: "MIN", 5: "MAX", 1: "BAND", 7: "BOR", 6: "BXOR", 4: "AVG"}


@functools.cache
def _pair_of_groups(pid: int) -> list[Any]:
    store, gloo = dist.HashStore(), dist.ProcessGroupGloo

    def join(rank: int) -> Any:
        options = torch_compat.gloo_options(gloo.create_device(LOOPBACK), timedelta(minutes=10))
        group, kind = dist.ProcessGroup(rank, 2), dist.ProcessGroup.BackendType.GLOO
        torch_compat.register_group_backend(group, CPU, kind, gloo(store, rank, 2, options))
        torch_compat.set_default_group_backend(group, kind)
        return group.boxed()

    with ThreadPoolExecutor(2) as threads:
        return list(threads.map(join, range(2)))


def _name_by_trying(op: Any) -> str:
    """Identify a ReduceOp by having gloo apply it, since older torches hide it from Python."""
    reduce = torch_compat.operator("c10d::allreduce_")
    tensors = [torch.tensor([value], device=CPU) for value in (3, 5)]
    calls = zip(tensors, _pair_of_groups(os.getpid()), strict=True)
    given = {"reduce_op": op, "sparse_indices": None, "timeout": -1}
    try:
        for work in [reduce([tensor], group, **given)[1] for tensor, group in calls]:
            dist.Work.unbox(work).wait()
    except RuntimeError as error:
        _pair_of_groups.cache_clear()
        return next(name for name in ("AVG", "PREMUL_SUM") if name in str(error))
    return RESULTS[int(tensors[0])]


def reduction_name(op: Any) -> str:
    """Return a name such as "SUM"."""
    name: str = dist.ReduceOp.RedOpType(op.op()).name if hasattr(op, "op") else _name_by_trying(op)
    if name == "PREMUL_SUM":  # its factor cannot be read from here
        raise refusal("the reduction PREMUL_SUM")
    return name
