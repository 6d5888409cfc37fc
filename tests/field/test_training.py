"""Unedited training scripts, on released libraries."""

import json

import pytest
from support import ROOT, TRANSFORMERS, free_port, python_beside, python_path, release

pytestmark = pytest.mark.field

PROGRAMS = ROOT / "tests/field/programs"


def test_the_trainer_gives_the_cpus_losses(project):
    python = python_beside(*TRANSFORMERS)
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]

    def fine_tune(machine, batch, *launcher):
        result = project.run(python, *launcher, PROGRAMS / "fine_tune.py", batch, machine=machine)
        assert (result.status, result.findings) == (0, []), result
        return json.loads(result.stdout.splitlines()[-1])

    losses = fine_tune("cpu", 4)["losses"]
    assert len(losses) == 3
    close = pytest.approx(losses, rel=1e-5)
    assert fine_tune("1xh100", 4) == {"device": "cuda", "losses": close}
    assert fine_tune("1xascend", 4) == {"device": "npu", "losses": close}
    assert fine_tune("2xh100", 2, *launch) == {"device": "cuda", "losses": close}


def test_lightning_ddp(project):
    result = project.run(python_beside(*TRANSFORMERS), PROGRAMS / "lightning_ddp.py")
    assert (result.status, result.findings) == (0, []), result
    assert result.stdout.endswith("cuda 3.0 1.0\n")


def test_an_extensions_operator_runs_on_its_cpu_kernel(project):
    result = project.check(
        """
        import torch
        boxes = torch.tensor([[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]], device="cuda")
        from torchvision.ops import nms
        print(nms(boxes, torch.arange(3.0).cuda(), 0.5))
        """,
        env=python_path(release("torchvision==0.29.1", "pillow")),
    )
    assert result.stdout == "tensor([2, 1], device='cuda:0')\n"
