"""torch's own NCCL backends, and other callers, over the simulated libnccl."""

import pytest
from jobs import BACKENDS, check, programs, run

REFUSED = {
    "gaps": "dist.all_reduce(x.new_ones(3, 4).t() * 2)  # reported: unsupported-on-device",
    "uneven_gather": """
        parts = [x[:1].clone(), x[:2].clone()] if rank == 0 else None
        dist.gather(x[: rank + 1], parts, dst=0)  # reported: unsupported-on-device
    """,
    "sparse_gradients": """
        table = torch.nn.Embedding(9, 4, sparse=True).cuda()
        model = torch.nn.parallel.DistributedDataParallel(table)
        model(x.long()).sum().backward()  # reported: unsupported-on-device
    """,
}
STREAMS = {
    "future_not_awaited": """
        future = dist.all_reduce(x, async_op=True).get_future()
        time.sleep(1.2)
        x.sum()  # reported: stream-race
        future.wait()
    """,
    "future_on_another_stream": """
        future, side = dist.all_reduce(x, async_op=True).get_future(), torch.cuda.Stream()
        with torch.cuda.stream(side):
            future.wait()
            y = x * 2
        side.synchronize()
        assert y[0] == 4
    """,
    "wait_holds_only_the_stream": """
        dist.barrier()
        store = dist.FileStore(f"turns-{os.getppid()}")
        if rank == 1:
            store.get("went on")
        dist.all_reduce(x, async_op=True).wait()
        if rank == 0:
            assert not torch.cuda.current_stream().query()
            store.set("went on", "")
        assert x[0] == 2
    """,
    "waits_that_come_after_the_end": """
        from torch.distributed import _functional_collectives as functional
        y = functional.all_reduce(x, "sum", dist.group.WORLD)
        work = dist.all_reduce(x, async_op=True)
        time.sleep(1.2)  # so that torch's watchdog sees them end
        assert (y + 0)[0] == 2
        work.wait()
        assert x[0] == 2
    """,
    "premultiplied": """
        make = getattr(dist, "_make_nccl_premul_sum", dist.ReduceOp.PREMUL_SUM)
        dist.all_reduce(x, make(rank + 0.5))
        dist.all_reduce(x, make(x.new_full((1,), 3)))
        assert x.tolist() == [12] * 4
    """,
    "abort_cancels_what_is_pending": """
        dist.all_reduce(x)
        if rank == 0:
            dist.all_reduce(x, async_op=True)
        dist.distributed_c10d._abort_process_group()
    """,
}
BOUND = {
    "a_barrier_orders_a_send": """
        dist.isend(x, 1) if rank == 0 else dist.recv(x, 0)
        dist.barrier()
        assert x.add_(1).tolist() == [2] * 4
    """
}
CONNECTED = """
    peer, y = 1 - rank, x.clone()
    ends = [dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, y, peer)]
    [work.wait() for work in dist.batch_isend_irecv(ends)]
    for source in range(2):  # in which an older torch connects the pair's own communicator
        dist.send(x, peer) if rank == source else dist.recv(y, peer)
"""
BOTH_SEND_FIRST = """
    x = x.new_full(({size},), rank)
    for _ in range({count}):
        dist.send(x, peer)  {mark}
    for _ in range({count}):
        dist.recv(y := torch.empty_like(x), peer)
    assert y[-1] == peer
"""
MARK = "# reported: collective-mismatch"
BUFFERED = {
    "sends_that_fit": CONNECTED + BOTH_SEND_FIRST.format(size=4, count=8, mark=MARK) * 3,
    "a_send_that_fills_the_buffer": CONNECTED
    + BOTH_SEND_FIRST.format(size=1 << 18, count=1, mark=MARK),
    "turns_and_batches": CONNECTED * 3,
    "the_sender_has_gone": CONNECTED
    + """
    store = dist.FileStore(f"turns-{os.getppid()}")
    if rank == 0:
        dist.send(x + 1, 1), torch.cuda.synchronize(), store.set("sent", "")
    else:
        store.get("sent"), dist.recv(x, 0)
        assert x[0] == 2
    """,
}
NOT_BUFFERED = {
    "too_many_sends": CONNECTED + BOTH_SEND_FIRST.format(size=4, count=9, mark=MARK),
    "too_large_a_send": CONNECTED + BOTH_SEND_FIRST.format(size=(1 << 18) + 1, count=1, mark=MARK),
    "a_buffered_send_of_another_size": CONNECTED
    + f"    (dist.send, dist.recv)[rank](x[rank:], peer), x.tolist()  {MARK}",
    "connecting_blocks_the_host": f"""
        side = dist.new_group(backend="gloo")
        dist.barrier()
        if rank == 1:
            dist.barrier(side)  {MARK}
        work = dist.irecv(x, 1) if rank == 0 else dist.isend(x, 0)
        if rank == 0:
            dist.barrier(side)
        work.wait()
    """,
}
DDP = """
    import copy
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
    from torch.nn.parallel.distributed import DistributedDataParallel, _MixedPrecision
    torch.manual_seed(0)
    layers, batch = [torch.nn.Linear(8, 8) for _ in range(2)], torch.randn(4, 8)
    reference = torch.nn.Sequential(*layers)
    model = DistributedDataParallel(copy.deepcopy(reference).cuda(), {options})
    {hook}
    for step in range(4):
        model.zero_grad(), reference.zero_grad()
        reference(batch).square().mean().backward()
        model(batch.chunk(2)[rank].cuda()).float().square().mean().backward()
        # With mixed precision, torch's first step reduces a buffer that it has not filled.
        for own, wanted in zip(model.parameters(), reference.parameters()) if step else ():
            torch.testing.assert_close(own.grad.cpu(), wanted.grad, atol=5e-3, rtol=2e-2)
"""
POWER = "powerSGD_hook.PowerSGDState(None, 8, start_powerSGD_iter=2, min_compression_rate=0)"
HOOKS = {
    name: DDP.format(options="", hook=f"model.register_comm_hook({hook})")
    for name, hook in {
        "plain": "None, default_hooks.allreduce_hook",
        "float16": "None, default_hooks.fp16_compress_hook",
        "bfloat16": "None, default_hooks.bf16_compress_wrapper(default_hooks.allreduce_hook)",
        "power": f"{POWER}, powerSGD_hook.powerSGD_hook",
    }.items()
}
HOOKS["mixed"] = DDP.format(options="mixed_precision=_MixedPrecision(*[torch.half] * 3)", hook="")
SETTINGS = {
    "options": """
        options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
        options.config.max_ctas = 4
        dist.all_reduce(x, group=dist.new_group(pg_options=options))
        assert x[0] == 2
    """,
    "a_wait_with_a_timeout": """
        from datetime import timedelta
        dist.barrier()
        time.sleep(3 * rank)
        if rank == 0:
            work = dist.all_reduce(x, async_op=True)
            try:
                work.wait(timedelta(seconds=0.2))
            except RuntimeError as error:
                open("timed out", "w").write(str(error))
        os._exit(0)
    """,
}
PILES = {
    "unwaited_tensors": """
        for _ in range(300):
            metrics = torch.ones(1 << 14, device="cuda")
            dist.isend(metrics, 1) if rank == 0 else dist.recv(metrics, 0)
        dist.barrier()
        time.sleep(1.5)  # torch's watchdog lets go of them
        dist.barrier()
        assert torch.cuda.memory_allocated() < 30 * metrics.nbytes
    """,
    "descriptors_threads_and_objects": """
        import gc
        def usage(groups, calls):
            for _ in range(groups):
                group = dist.new_group([0, 1])
                for _ in range(calls):
                    dist.all_reduce(x.zero_(), group=group)
                dist.destroy_process_group(group)
            gc.collect()
            open_now = (os.listdir(f"/proc/self/{name}") for name in ("fd", "task"))
            return *map(len, open_now), len(gc.get_objects())
        before, after = usage(3, 200), usage(30, 200)
        assert all(b - a < most for a, b, most in zip(before, after, (5, 5, 3000))), (before, after)
    """,
}
CTYPES = """
    class Identity(ctypes.Structure):
        _fields_ = [("bytes", ctypes.c_byte * 128)]
    nccl, identity, comm = ctypes.CDLL("libnccl.so.2"), Identity(), c_void_p()
    assert nccl.ncclGetUniqueId(byref(identity)) == 0
    dist.broadcast_object_list(shared := [bytes(identity)])
    assert nccl.ncclCommInitRank(byref(comm), 2, Identity.from_buffer_copy(shared[0]), rank) == 0
    address, stream = c_void_p(x.data_ptr()), c_void_p(torch.cuda.current_stream().cuda_stream)
    assert nccl.ncclAllReduce(address, address, c_size_t(4), 7, 0, comm, stream) == 0
    assert x.tolist() == [2] * 4
    nccl.ncclGetLastError.restype = ctypes.c_char_p
    assert nccl.ncclCommGrow(comm) != 0 and b"ncclCommGrow" in nccl.ncclGetLastError(comm)
    assert nccl.ncclCommDestroy(comm) == 0
"""


@pytest.mark.parametrize("torch", BACKENDS)
def test_refusals_and_streams(project, torch):
    jobs = programs(REFUSED, may_fail=True) | programs(STREAMS) | programs(BOUND, is_bound=True)
    findings = check(project, jobs, torch=torch)
    assert ".contiguous()" in findings["gaps"]["help"]
    assert "sparse=False" in findings["sparse_gradients"]["help"]


@pytest.mark.parametrize("torch", BACKENDS)
def test_a_send_waits_only_to_connect_or_for_room(project, torch):
    jobs = programs(BUFFERED) | programs(NOT_BUFFERED, may_fail=True)
    findings = check(project, jobs, machine="2xt4", torch=torch)
    for name, severity in {"sends_that_fit": "warning", "too_large_a_send": "error"}.items():
        assert findings[name]["severity"] == severity
        assert "batch_isend_irecv" in findings[name]["help"]


@pytest.mark.field
def test_nvlink_buffers_more(project):
    bodies = {
        name: CONNECTED + BOTH_SEND_FIRST.format(size=size, count=1, mark=MARK)
        for name, size in {"fits": 1 << 24, "does_not": (1 << 24) + 1}.items()
    }
    findings = check(project, programs(bodies, may_fail=True))
    assert [findings[name]["severity"] for name in bodies] == ["warning", "error"]


@pytest.mark.field
@pytest.mark.parametrize("torch", BACKENDS)
def test_ddp_hooks_and_mixed_precision(project, torch):
    assert check(project, programs(HOOKS), torch=torch) == {}


@pytest.mark.field
@pytest.mark.parametrize("torch", BACKENDS)
def test_options_and_timeouts(project, torch):
    assert check(project, programs(SETTINGS), torch=torch) == {}
    assert "time" in (project.folder / "timed out").read_text().lower()


@pytest.mark.field
@pytest.mark.parametrize("torch", BACKENDS)
def test_nothing_piles_up(project, torch):
    assert check(project, programs(PILES), torch=torch) == {}


@pytest.mark.field
@pytest.mark.parametrize("torch", BACKENDS)
def test_each_name_that_torch_gives_its_backends(project, torch):
    names = ["nccl", "nccl2", "nccl-lazy", "cpu:gloo,cuda:nccl", *["nccl-legacy"] * bool(torch)]
    source = f"""
        from ranks import *
        def work(rank, x):
            dist.all_reduce(x)
            dist.send(x + 1, 1) if rank == 0 else dist.recv(x, 0)
            assert x[0] == 2 + rank
            dist.destroy_process_group()
        for name in {names}:
            in_fork(lambda: job(work, backend=name))
    """
    assert check(project, {"names": source}, torch=torch) == {}


def test_through_ctypes(project):
    result = run(project, programs({"ctypes_caller": CTYPES}))
    assert (result.status, result.findings) == (3, [])
    [problem] = result.problems.splitlines()
    assert "cannot run ncclCommGrow, at ctypes_caller.py:14" in problem
