"""Holds the simulated devices to torch's own database of operators and sample inputs."""

import json
import sys
from collections import Counter

import pytest
from support import ROOT, python_path, release

PROGRAMS = ROOT / "tests/simulation/programs"
# Those that raise. torch has no CUDA kernel for the first, and Ascend has no sparse tensors.
RAISES = {
    "2xh100": {"sparse.mm.reduce"},
    "2xascend": {"sparse.mm.reduce", "sparse.sampled_addmm", "to_sparse"},
}
# The real kernels refuse these only for some of their options, and the simulation does not.
DIFFERENT = {
    ("missed", "_embedding_bag_backward", "torch.bfloat16"),
    ("missed", "scatter", "torch.complex32"),
    ("missed", "scatter", "torch.int64"),
    ("missed", "scatter_reduce", "torch.bool"),
    ("missed", "cumprod", "torch.complex32"),
}


def sweep(project, program, *arguments):
    env = {**python_path(release("expecttest==0.3.0")), "OMP_NUM_THREADS": 1}  # tensors are tiny
    done = project.execute(sys.executable, PROGRAMS / program, *arguments, env=env, timeout=2400)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize(
    ("machine", "samples", "step"),
    [
        ("2xh100", 2, 10),
        *(pytest.param(machine, 12, 1, marks=pytest.mark.field) for machine in RAISES),
    ],
)
def test_torchs_operator_database(project, machine, samples, step):
    verdicts = sweep(project, "opinfo_sweep.py", machine, samples, step)
    others = [verdict for verdict in verdicts if verdict[1] != "agrees"]
    print(f"{len(verdicts) - len(others)} of {len(verdicts)} agree. The others: {others}")
    assert len(verdicts) > 600 / step
    assert {verdict for _, verdict, _ in others} <= {"raises"}
    assert {name for name, _, _ in others} <= RAISES[machine]


@pytest.mark.field
@pytest.mark.parametrize("mode", ["dtypes", "determinism"])
def test_it_refuses_what_torchs_cuda_kernels_do(project, mode):
    *verdicts, pairs = sweep(project, "cuda_refusals.py", mode)
    counts = Counter(verdict for verdict, *_ in verdicts)
    print(counts, pairs, *(row for row in verdicts if row[0] != "refused"), sep="\n")
    assert counts["refused"] > 3
    assert {tuple(row[:3]) for row in verdicts if row[0] in ("missed", "cries wolf")} <= DIFFERENT
