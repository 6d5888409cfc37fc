"""Runs the GPU tests of three projects on the newest torch, and plants bugs in one of them.

Their releases leave out test files, so each needs a git clone, which `support.clone_of` finds.
"""

import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest
from field.test_gpu_suites import outcome
from support import ROOT, clone_of, python_path, release

pytestmark = pytest.mark.field

COMMITS = {
    "optimi": "17a3d5422f3e41bb8973e1e4c9b39206c0d93b6d",
    "pytorch-pfn-extras": "8999d94cf7d5b0982d48fbbb73fef503aee679bd",
    "torchsde": "eb3a00e31cbd56176270066ed2f62c394cf6acb7",
}
GPU_TESTS = {
    "optimi": ["-m", "gpu"],
    "pytorch-pfn-extras": [
        *("-k", "cuda or gpu", "-m", "not mpi", "--continue-on-collection-errors"),
        "--ignore=tests/pytorch_pfn_extras_tests/onnx_tests",
    ],
    "torchsde": ["-k", "cuda or device1"],
}
NEEDS = "pytest-timeout==2.4.0", "trampoline==0.1.2", "scipy==1.17.1", "pyparsing==3.3.2"

# optimi has no test on two ranks, and none whose size leaves a kernel's last block partly empty.
ADDED_TESTS = """
    import optimi, torch, torch.distributed as dist

    def step(**options):
        weight = torch.nn.Parameter(torch.ones(100, device="cuda"))
        weight.sum().backward()
        optimi.SGD([weight], lr=0.5, **options).step()
        assert weight.sum().item() == 50

    def on_rank(rank, store):
        torch.cuda.set_device(rank)
        dist.init_process_group("nccl", init_method=store, rank=rank, world_size=2)
        step(foreach=True)
        dist.barrier()
        dist.destroy_process_group()

    def test_two_ranks(tmp_path):
        torch.multiprocessing.spawn(on_rank, (f"file://{tmp_path}/store",), nprocs=2)

    def test_odd_size():
        step(triton=True)
"""
OWN_TEST = "tests/test_optimizers.py::test_normal[gpu-256x256-{}-float32-gpu-sgd_base]"
UPDATE = "torch._foreach_add_(dev_params, dev_exp_avgs, alpha=-lr)"
# For each rule: the test to run, some text of optimi/sgd.py, and what replaces it on that line.
BUGS = {
    "mixed-devices": (
        OWN_TEST.format("torch"),
        "param.add_(exp_avg, alpha=-lr)",
        "param.sub_(exp_avg * torch.tensor([lr]))",
    ),
    "stream-race": (
        OWN_TEST.format("foreach"),
        UPDATE,
        f"with torch.cuda.stream(torch.cuda.Stream()): {UPDATE}",
    ),
    "collective-mismatch": (
        "test_added.py::test_two_ranks",
        UPDATE,
        f"{UPDATE}; torch.distributed.get_rank() or torch.distributed.all_reduce(dev_grads[0])",
    ),
    "device-assert": (
        OWN_TEST.format("foreach"),
        UPDATE,
        f"{UPDATE}; grads[0][torch.arange(len(grads[0]), device=grads[0].device) + 1]",
    ),
    "compile-failure": (
        OWN_TEST.format("triton"),
        "tl.load(grad_ptr + offsets, mask=mask).to(tl.float32)",
        "tl.load(grad_ptr + offsets, mask=mask).to(torch.float32)",
    ),
    "kernel-fault": (
        "test_added.py::test_odd_size",
        "tl.load(grad_ptr + offsets, mask=mask)",
        "tl.load(grad_ptr + offsets)",
    ),
}


def check_out(project, name):
    archive = subprocess.check_output(["git", "-C", clone_of(name), "archive", COMMITS[name]])
    subprocess.run(["tar", "-x", "-C", project.folder], input=archive, check=True)
    folders = project.folder, ROOT / "tests/field/programs", *map(release, NEEDS)
    project.environ.update(python_path(*folders), OMP_NUM_THREADS="1")


def run_pytest(project, *arguments, **options):
    command = sys.executable, "-m", "pytest", "--dormant-machine", "2xh100", "--color=no", "-q"
    done = project.execute(*command, "--tb=short", "--timeout=900", *arguments, **options)
    print(done.stdout)
    return done


@pytest.mark.parametrize("name", COMMITS)
def test_a_sample_passes(project, name):
    check_out(project, name)
    options = "-p", "seeded_sample", "--junitxml=junit.xml", *GPU_TESTS[name], "tests"
    run_pytest(project, *options, env={"SAMPLE": 100}, timeout=5400)
    cases = ElementTree.parse(project.folder / "junit.xml").iter("testcase")
    uncollected = "error[@message='collection failure']"
    counts = Counter(outcome(case) for case in cases if case.find(uncollected) is None)
    print(f"{name}: {dict(counts)}")
    assert counts["passed"] >= 0.95 * (counts.total() - counts["skipped by the project"]) > 0


def test_all_is_green_before_a_bug_is_planted(project):
    check_out(project, "optimi")
    project.write("test_added.py", ADDED_TESTS)
    assert run_pytest(project, *sorted({test for test, _, _ in BUGS.values()})).returncode == 0


@pytest.mark.parametrize("rule", BUGS)
def test_a_planted_bug_goes_red_and_names_its_line(project, rule):
    check_out(project, "optimi")
    project.write("test_added.py", ADDED_TESTS)
    test, right, wrong = BUGS[rule]
    path = project.folder / "optimi/sgd.py"
    before, after = path.read_text().split(right)
    path.write_text(before + wrong + after)
    line = before.count("\n") + 1
    done = run_pytest(project, test)
    assert done.returncode == 1
    assert f"optimi/sgd.py:{line}: error[{rule}]" in done.stdout
