"""Runs the programs beside this file. Each holds many checks, so that torch is imported once."""

import json
import sys

import pytest
from shared_import import run_each
from support import ROOT, free_port, quickly, torchrun

PROGRAMS = ROOT / "tests/simulation/programs"
MACHINES = ["2xh100", "2xascend"]
MIXED = "2xh100,a100,t4"


def assert_all_passed(path, at_least):
    results = json.loads(path.read_text())
    assert len(results) >= at_least
    assert not any(results.values()), "\n".join(filter(None, results.values()))


@pytest.mark.parametrize("machine", quickly([MIXED], [MIXED, "2xascend"]))
def test_values(project, machine):
    result = project.run(sys.executable, PROGRAMS / "values.py", machine=machine)
    assert (result.status, result.findings) == (0, []), result
    assert_all_passed(project.folder / "checks.json", at_least=12)
    if machine == MIXED:
        assert "dormant:" not in result.stderr


@pytest.mark.parametrize(
    "program", ["mixed_operands", "fused_attention", "products", "cudnn", "host_code"]
)
def test_kernels(project, program):
    result = project.run(sys.executable, PROGRAMS / f"{program}.py")
    assert (result.status, result.findings) == (0, []), result
    assert_all_passed(project.folder / "checks.json", at_least=5)


@pytest.mark.parametrize(
    ("machine", "launcher"),
    [("2xh100", "fork"), *(pytest.param(m, "torchrun", marks=pytest.mark.field) for m in MACHINES)],
)
def test_ranks(project, machine, launcher):
    command = torchrun(PROGRAMS / "ranks.py")
    if launcher == "fork":
        command = sys.executable, PROGRAMS / "fork_ranks.py", PROGRAMS / "ranks.py", free_port()
    result = project.run(*command, machine=machine)
    assert (result.status, result.findings) == (0, []), result
    for rank in (0, 1):
        assert_all_passed(project.folder / f"checks-{rank}.json", at_least=6)


@pytest.mark.field
def test_expandable_segments(project):
    result = project.check(
        """
        import torch
        print((torch.ones(1 << 20, device="cuda") * 2).sum().item())
        """,
        env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    )
    assert result.stdout == "2097152.0\n"


@pytest.mark.field
def test_a_program_that_ends_with_backward_does_not_abort_on_a_busy_host(project):
    source = """
        import torch
        from pathlib import Path
        sys.setswitchinterval(10)
        os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
        for _ in range(30):
            if not (child := os.fork()):
                x = torch.ones(4, device="cuda", requires_grad=True)
                x.sum().backward()
                for task in Path("/proc/self/task").iterdir():
                    if (task / "comm").read_text().startswith("pt_autograd"):
                        os.setpriority(os.PRIO_PROCESS, int(task.name), 19)
                x.sum().backward()
                break
            assert os.waitpid(child, 0)[1] == 0
    """
    project.check(source)


def test_an_unchecked_launch_leaves_no_silent_zeros(project):
    source = """
        import torch
        x = torch.zeros(1, device="cuda")
        runtime.cudaLaunchKernel(None)
        for read in (x.item, x.cpu, torch.cuda.synchronize):
            try:
                print(read())
                break
            except RuntimeError as error:
                print("refused")
            runtime.cudaLaunchKernel(None)
    """
    result, printed = run_each(project, "import torch", {"launch": source})
    assert printed["launch"] == "refused\n" * 3
    assert "cannot run the CUDA kernel" in result.problems
    assert "launch.py:4" in result.problems
    assert result.status == 3
