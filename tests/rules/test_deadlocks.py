"""A deadlock is reported when it is certain, whatever the threads and backends, and only then."""

import sys

import pytest
from jobs import BACKENDS, RANKS, check, programs
from support import torchrun

BOTH_RECEIVE = """
    import queue
    from concurrent.futures import ThreadPoolExecutor
    dist.barrier()
    def receive():
        torch.cuda.set_device(rank)
        dist.recv(x, 1 - rank)  # reported: collective-mismatch
        return x.tolist()
    {}
"""
BUGS = {
    "behind_a_future": BOTH_RECEIVE.format("ThreadPoolExecutor(1).submit(receive).result()"),
    "behind_join": BOTH_RECEIVE.format("in_thread(receive)"),
    "behind_a_queue": BOTH_RECEIVE.format(
        "results = queue.Queue(); work = lambda: results.put(catching(receive))\n"
        "    def catching(function):\n"
        "        try: function()\n"
        "        except RuntimeError: pass\n"
        "    threading.Thread(target=work).start(); results.get()"
    ),
    "beside_a_loader_and_a_full_queue": """
        import queue
        side, full = dist.new_group(backend="gloo"), queue.Queue(1)
        threading.Thread(target=lambda: [full.put(0), full.put(0)], daemon=True).start()
        dist.barrier()
        for _ in torch.utils.data.DataLoader(range(9), num_workers=1, pin_memory=True):
            if rank == 0:
                dist.monitored_barrier(side)  # reported: collective-mismatch
            dist.barrier()
    """,
    "in_a_thread_that_has_only_torch": """
        from concurrent.futures import ThreadPoolExecutor
        side = dist.new_group(backend="gloo")
        dist.barrier()
        if rank == 0:
            future = ThreadPoolExecutor(1).submit(dist.all_reduce, x.cpu(), group=side)
            future.result()  # reported: collective-mismatch
        dist.barrier()
    """,
    "gloo_and_nccl_in_another_order": """
        side = dist.new_group(backend="gloo")
        dist.barrier()
        if rank == 0:
            dist.all_reduce(x.cpu(), group=side)  # reported: collective-mismatch
        dist.barrier()
    """,
}
CORRECT = {
    "a_slow_thread_that_has_made_no_call": """
        side = dist.new_group(backend="gloo")
        def save():
            torch.cuda.set_device(rank)
            time.sleep(1.5 * (rank == 0))
            dist.barrier(side)
        (saver := threading.Thread(target=save)).start()
        if rank == 1:
            saver.join()
        dist.all_reduce(x)
        assert x[0] == 2
        saver.join()
    """,
    "gloo_returns_at_once": """
        side = dist.new_group(backend="gloo")
        if rank == 1:
            dist.barrier()
        work = dist.all_reduce(x, group=side, async_op=True)
        if rank == 0:
            dist.barrier()
        work.wait()
        assert x[0] == 2
    """,
    "the_host_goes_on_past_a_kernel": """
        side = dist.new_group(backend="gloo")
        dist.barrier()
        if rank == 1:
            dist.barrier(side)
        dist.all_reduce(x)
        y = (x * 2).sum()
        if rank == 0:
            dist.barrier(side)
        assert y == 16
    """,
}
# Rank 1 joins the collective only once rank 0's host has gone past the statement.
GOES_ON = """
    side, gpu = dist.new_group(backend="gloo"), torch.get_device_module(KIND)
    dist.barrier()
    if rank == 1:
        dist.barrier(side)
    {}
    if rank == 0:
        dist.barrier(side)
    {}
"""
FUTURE = "dist.all_reduce(x, async_op=True).get_future()"
HOST_GOES_ON = {
    "wait": GOES_ON.format(
        "dist.all_reduce(x); assert rank or not gpu.current_stream().query()",
        "gpu.current_stream().synchronize(); assert gpu.current_stream().query() and x[0] == 2",
    ),
    "queued_kernels_keep_their_memory": GOES_ON.format(
        "dist.all_reduce(x); y = (x * 2 + 1).sum(); junk = [torch.zeros(4) for _ in range(99)]",
        "assert y == 20 and not any(each.any() for each in junk)",
    ),
    "future": GOES_ON.format(
        f"y = x.clone(); future = {FUTURE}; y.tolist()", "assert future.wait()[0][0] == 2"
    ),
    "callback": GOES_ON.format(
        f"y = x.clone(); future = {FUTURE}.then(lambda done: done.value()[0] * 2); y.tolist()",
        "assert future.wait()[0] == 4",
    ),
    "all_futures": GOES_ON.format(f"torch.futures.wait_all([{FUTURE}])", "assert x[0] == 2"),
    "ddp_hook": """
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to(KIND))
        model.register_comm_hook(None, allreduce_hook)
        model(x * rank).sum().backward()
        assert model.module.weight.grad.tolist() == [[0.5] * 4]
    """,
}
HOST_IS_HELD = {
    "by_a_value": """
        side = dist.new_group(backend="gloo")
        dist.barrier()
        if rank == 0:
            dist.all_reduce(x), x.tolist()  # reported: collective-mismatch
        dist.barrier(side)
        dist.all_reduce(x)
    """,
    "by_connecting": """
        side = dist.new_group(backend="gloo")
        if rank == 0:
            dist.all_reduce(x, async_op=True)  # reported: collective-mismatch
        dist.barrier(side)
        if rank == 1:
            dist.all_reduce(x)
    """,
    "future_not_awaited": f"""
        future = {FUTURE}
        x.sum()  # reported: stream-race
    """,
}
ONLY_GLOO = {
    "skipped_call": """
        if rank == 0:
            dist.all_reduce(x.cpu())  # reported: collective-mismatch
        dist.barrier()
    """,
    "both_receive": "dist.recv(x.cpu(), 1 - rank)  # reported: collective-mismatch",
}
ONLY_GLOO_AND_CORRECT = {
    "slow_rank": """
        time.sleep(rank)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        model(x.cpu() * rank).sum().backward()
        assert model.module.weight.grad.tolist() == [[0.5] * 4]
        dist.destroy_process_group()
    """,
    "a_timeout_that_is_caught": """
        from datetime import timedelta
        probe = dist.new_group()
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1.5), probe)
        if rank == 0:
            try:
                dist.all_reduce(x.cpu(), group=probe)
            except RuntimeError as error:
                assert "Timed out" in str(error)
        dist.barrier()
    """,
}


def test_a_job_that_has_only_gloo(project):
    jobs = programs(ONLY_GLOO, may_fail=True, backend="gloo")
    findings = check(project, jobs | programs(ONLY_GLOO_AND_CORRECT, backend="gloo"))
    assert "gloo's timeout" in findings["skipped_call"]["breaks"]


@pytest.mark.parametrize("torch", BACKENDS)
def test_threads_and_gloo(project, torch):
    check(project, programs(BUGS, may_fail=True) | programs(CORRECT), torch=torch)


@pytest.mark.parametrize("are_all", [False, pytest.param(True, marks=pytest.mark.field)])
def test_hccl_holds_a_stream_and_not_the_host(project, are_all):
    jobs = programs(HOST_IS_HELD, may_fail=True) | programs(HOST_GOES_ON)
    names = jobs if are_all else ("by_a_value", "queued_kernels_keep_their_memory")
    check(project, {name: jobs[name] for name in names}, machine="2xascend")


@pytest.mark.field
def test_a_queued_collective_keeps_its_memory_under_transfer_to_npu(project):
    body = GOES_ON.format(
        "y = x * 3; dist.all_reduce(x); dist.all_reduce(y); y = y if rank else None; "
        "junk = [torch.zeros(4) for _ in range(999)]",
        "torch.npu.synchronize(); assert not rank or y.tolist() == [6] * 4",
    )
    jobs = programs({"transferred": body})
    check(project, jobs, machine="2xascend", imports="import torch_npu.contrib.transfer_to_npu")


@pytest.mark.field
def test_other_backends_are_torchs_own_on_ascend(project):
    body = """
        import unittest
        with unittest.TestCase().assertRaisesRegex(RuntimeError, "npu"):
            dist.all_reduce(x, group=dist.new_group(backend="npu:gloo"))
        dist.all_reduce(x, group=dist.new_group(backend="npu:fake"))
    """
    imports = "import torch.testing._internal.distributed.fake_pg"
    check(project, programs({"others": body}), machine="2xascend", imports=imports)


@pytest.mark.field
def test_a_timeout_shows_where_each_rank_waits(project):
    body = """
        dist.barrier()
        if rank == 0:
            dist.barrier()
        time.sleep(999)
    """
    project.write("ranks.py", RANKS)
    project.program(programs({"main": body})["main"])
    result = project.run(sys.executable, "main.py", flags=["--timeout", 40])
    assert (result.status, result.findings) == (3, [])
    assert "rank 0: barrier() at main.py:6; rank 1: no collective at main.py:7" in result.problems


@pytest.mark.field
def test_a_job_that_finishes_after_a_restart_is_clean(project):
    source = """
        import torch, torch.distributed as dist
        torch.cuda.set_device(rank := int(os.environ["RANK"]))
        attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
        dist.init_process_group("nccl", f"file://{os.getcwd()}/{attempt}", world_size=2, rank=rank)
        dist.barrier()
        assert (rank, attempt) != (1, "0")
        dist.all_reduce(x := torch.ones(1, device="cuda"))
        print(x.item())
        dist.destroy_process_group()
    """
    command = torchrun("--max-restarts", 1, "--monitor-interval", 5, "main.py")
    result = project.check(source, *command, flags=["--timeout", 200])
    assert "a rank has left" in result.stderr
    assert result.stdout.count("2.0") == 2
