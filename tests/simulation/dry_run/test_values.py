"""What a dry run computes, what it makes up, and what it reports."""

import sys
import textwrap

import pytest
from jobs import RANKS, programs
from shared_import import check_each

START = """
import math, resource, torch
from torch import nn
GIB = 1 << 30
def large(*shape, **options):
    return torch.randn(*shape or (4096, 4096), device="cuda", **options)
"""
PROGRAMS = {
    "built_on_the_cpu": """
        def main():
            layers = [nn.Linear(8192, 8192, bias=False) for _ in range(16)]
            nn.init.trunc_normal_(layers[0].weight, std=0.02)
            layers[1].weight.data.mul_(0.5)
            model = nn.Sequential(*layers).bfloat16().cuda()
            optimizer = torch.optim.AdamW(model.parameters(), fused=True)
            for _ in range(2):
                loss = model(large(64, 8192, dtype=torch.bfloat16)).square().mean()
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                torch.cuda.reset_peak_memory_stats()
                print(loss.item())
        main()
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10 < 1.5 * GIB
    """,
    "run_on_the_cpu": """
        encoder, small = nn.Linear(1024, 1024), nn.Linear(1024, 4)
        hidden = encoder(torch.ones(2, 1024))
        scores = small(torch.ones(2, 1024))
        words = nn.Embedding(1024, 1024)(torch.arange(4))
    """,
    "what_steers_is_real": """
        ids = torch.arange(1 << 20, device="cuda").view(8, -1) % 1000
        mask = ids < 10
        assert mask.sum().item() == 10490 and ids[mask].max() == 9
        table = nn.Embedding(1000, 512, device="cuda")
        assert table(ids)[mask].shape == (10490, 512)
        both = torch.stack([table(ids).mean(), mask.sum().float()])
        print(both.tolist())
        assert (torch.ones(4, device="cuda") * 3).tolist() == [3] * 4
    """,
    "stand_ins_are_finite": """
        model = nn.Linear(4096, 4096, device="cuda")
        nn.init.trunc_normal_(model.weight, std=0.02, a=-0.06, b=0.06)
        optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler()
        with torch.autocast("cuda"):
            output = model(large())
        scaler.scale(output.float().mean()).backward()
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1, error_if_nonfinite=True)
        scaler.step(optimizer)
        scaler.update()
        assert optimizer.state and scaler.get_scale() == 65536
        assert output.isfinite().all() and not output.isnan().any()
        assert (output.std() - output.mean()).log().isfinite() and output.cpu().isfinite().all()
        torch.multinomial(output.softmax(-1), 1)
        assert torch.linalg.inv(large(1024, 1024)).shape == (1024, 1024)
    """,
    "routing": """
        tokens = large()
        chosen = (tokens @ large(4096, 8)).softmax(-1).topk(2).indices
        counts = [len(torch.where(chosen == expert)[0]) for expert in range(8)]
        assert counts == [1024] * 8
        loss = tokens.mean().item()
        logged = tokens.sum().item()
        if loss > 5:
            raise ValueError
    """,
    "routing_maps": """
        scores = large(65536, 64)
        chosen = scores.topk(8).indices
        routes = torch.zeros_like(scores).scatter(1, chosen, 1).bool()
        counts = routes.sum(0), chosen.float().histc(64, 0, 63), nn.functional.one_hot(chosen, 64)
        assert counts[0].tolist() == counts[1].tolist() == counts[2].sum((0, 1)).tolist()
        assert counts[0].tolist() == [8192] * 64
    """,
    "sparse_gradients": """
        table = nn.Embedding(100_000, 64, sparse=True, device="cuda")
        table(torch.arange(8192, device="cuda")).sum().backward()
        torch.optim.SparseAdam(table.parameters()).step()
        torch.distributions.Normal(0, large().mean(0).std())
    """,
    "index_out_of_range": """
        def main():
            table = nn.Embedding(32000, 4096, device="cuda")
            table(torch.tensor([5, 32000], device="cuda"))  # reported: device-assert
        dies(main)
    """,
    "race": """
        x = large()
        with torch.cuda.stream(torch.cuda.Stream()):
            x.relu()  # reported: stream-race
    """,
    "graph": """
        x, graph = large(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total = (x + 1).sum()
        graph.replay()
        assert total.item() == 1
    """,
    "skips_a_batch": """
        try:
            large(1 << 18, 1 << 18)
        except torch.OutOfMemoryError:
            pass
    """,
    "narrow_fit": """
        free = torch.cuda.mem_get_info()[0]
        torch.ones((free - GIB // 2) // 4, device="cuda")  # reported: out-of-memory
    """,
}
JOBS = {
    "collectives": """
        import resource
        from torch.distributed import init_device_mesh, tensor
        mesh = init_device_mesh("cuda", (2,))
        for dim in (0, 1):  # which loops until the gathered mask of outliers is empty
            weight = tensor.empty(2048, 2048, device_mesh=mesh, placements=[tensor.Shard(dim)])
            torch.nn.init.trunc_normal_(weight, std=0.02)
        whole = torch.empty(1 << 30, device="cuda")
        dist.all_gather_into_tensor(whole, torch.randn(1 << 29, device="cuda"))
        loss = whole.mean()
        dist.all_reduce(loss)
        dist.all_reduce(x)
        objects = [None, None]
        dist.all_gather_object(objects, "x" * (1 << 20) * rank)
        assert x.tolist() == [2] * 4 and [*map(len, objects)] == [0, 1 << 20]
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20
        if loss > 10:
            raise ValueError
    """
}
UNEVEN = {
    "uneven": """
        dist.all_reduce(torch.ones(2**28 + rank, device="cuda"))  # reported: collective-mismatch
    """
}


def test_programs(project):
    project.write("ranks.py", RANKS)
    every = {name: START + textwrap.dedent(body) for name, body in PROGRAMS.items()}
    every |= programs(JOBS) | programs(UNEVEN, may_fail=True)
    result, printed = check_each(project, "import ranks, torch._dynamo", every, flags=["--dry-run"])
    assert "Uploads and experiment loggers are not stopped" in result.stderr
    assert "and the program caught the error" in result.limits
    assert printed["built_on_the_cpu"] == "1.0\n1.0\n"
    assert printed["what_steers_is_real"] == "[1.0, 10490.0]\n"

    def steered(name):
        lines = (project.folder / f"{name}.py").read_text().splitlines()
        found = (each for each in result.report["stand_ins"] if each["path"] == f"{name}.py")
        return {lines[each["line"] - 1].split()[0]: each["message"].split()[1] for each in found}

    assert steered("routing") == {"counts": "size", "loss": "branch"}
    assert steered("run_on_the_cpu") == {"hidden": "layer", "words": "layer"}
    assert steered("collectives") == {"if": "branch"}
    assert steered("built_on_the_cpu") == steered("what_steers_is_real") == {}

    peaks = {}
    for peak in result.report["memory"]:
        peaks.setdefault(peak["peak_at"]["path"].removesuffix(".py"), []).append(peak)
    [peak] = peaks["built_on_the_cpu"]
    parts = {kind: size >> 30 for kind, size in peak["breakdown"].items() if size >> 30}
    assert parts == {"optimizer state": 4, "weights": 2, "gradients": 2}
    assert peak["allocated"] >> 30 == 8
    assert peak["capacity"] == 81080 << 20
    assert [(each["rank"], each["device"]) for each in peaks["collectives"]] == [
        (0, "cuda:0"),
        (1, "cuda:1"),
    ]
    assert peaks["collectives"][0]["breakdown"]["context and NCCL"] == (426 + 384) << 20


@pytest.mark.parametrize("machine", ["real", "cpu", "2xascend", "mi300x"])
def test_a_machine_that_cannot_is_a_usage_error(project, machine):
    done = project.dormant("run", "--dry-run", "--machine", machine, "--", sys.executable, "-V")
    assert done.returncode == 2
    assert not done.stdout
    assert "--dry-run needs a simulated NVIDIA GPU" in done.stderr


@pytest.mark.field
def test_one_rank_of_a_job_that_is_larger_than_the_host(project):
    source = """
        import torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        from torch.testing._internal.distributed.fake_pg import FakeStore
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=128)
        with torch.device("meta"):
            model = torch.nn.Sequential(*(torch.nn.Linear(16384, 16384) for _ in range(64)))
        for part in (*model, model):
            fully_shard(part)
        model.to_empty(device="cuda")
        model(torch.randn(8, 16384, device="cuda")).sum().backward()
    """
    [peak] = project.check(source, flags=["--dry-run"]).report["memory"]
    assert 3 << 30 < peak["allocated"] < 8 << 30


@pytest.mark.field
def test_compiled_code_and_triton(project):
    source = """
        import torch, triton, triton.language as tl
        @torch.compile(dynamic=True)
        def step(x, position, seen):
            seen += 2
            return (x.sin() + x.cos()).relu(), position + 1
        position, seen = torch.zeros((), device="cuda").long(), torch.zeros(2, device="cuda").long()
        for size in (64, 1 << 28, 1 << 28):
            _, position = step(torch.randn(size, device="cuda"), position, seen)
            del _
        assert (position.item(), seen.tolist()) == (3, [6, 6])
        assert torch.cuda.max_memory_allocated() >> 30 == 2

        @triton.jit
        def total(x, result):
            tl.atomic_add(result, tl.load(x + tl.program_id(0)))
        result = torch.empty(1, device="cuda")
        total[(1 << 28,)](torch.randn(1 << 28, device="cuda"), result)
        assert result.item() == 1

        model, kept = torch.nn.Sequential(torch.nn.Linear(1024, 1024), torch.nn.GELU()).cuda(), []
        model = torch.compile(model)
        for _ in range(8):
            kept.append(model(torch.randn(1024, 1024).cuda()).sum())  # reported: memory-growth
    """
    [peak] = project.check(source, flags=["--dry-run"]).report["memory"]
    assert peak["peak_at"]["path"] == "main.py"
