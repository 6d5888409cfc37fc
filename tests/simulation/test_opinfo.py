"""Holds the simulated devices to torch's own database of operators and sample inputs."""

import json
import sys

import pytest
from support import ROOT, python_path, release

PROGRAMS = ROOT / "tests/simulation/programs"
MACHINES = ["2xh100", "2xascend"]


@pytest.mark.parametrize(
    ("machine", "samples", "step"),
    [
        ("2xh100", 2, 10),
        *(pytest.param(machine, 12, 1, marks=pytest.mark.field) for machine in MACHINES),
    ],
)
def test_torchs_operator_database(project, machine, samples, step):
    command = sys.executable, PROGRAMS / "opinfo_sweep.py", machine, samples, step
    env = {**python_path(release("expecttest==0.3.0")), "OMP_NUM_THREADS": 1}  # tensors are tiny
    done = project.execute(*command, env=env, timeout=1800)
    assert done.returncode == 0, done.stderr
    verdicts = [json.loads(line) for line in done.stdout.splitlines()]
    others = [verdict for verdict in verdicts if verdict[1] != "agrees"]
    print(f"{len(verdicts) - len(others)} of {len(verdicts)} agree. The others: {others}")
    assert len(verdicts) > 600 / step
    assert {verdict for _, verdict, _ in others} <= {"raises"}
    assert len(others) <= 0.05 * len(verdicts)
