"""Real culprits in released packages, and the releases that fixed them."""

import pytest
from support import python_beside, python_path, release


def culprits(result, package):
    return {
        (finding["rule"], finding["path"].rpartition(f"/{package}/")[2], finding["line"])
        for finding in result.findings
    }


@pytest.mark.field
def test_torchao_0_5(project):
    result = project.imports("torchao.dtypes.nf4tensor", env=python_path(release("torchao==0.5.0")))
    assert culprits(result, "torchao") == {("import-init", "float8/float8_utils.py", 21)}
    assert result.status == 1


@pytest.mark.field
def test_torchao_0_15_shows_every_culprit_in_one_run(project):
    result = project.imports("torchao", env=python_path(release("torchao==0.15.0")))
    assert culprits(result, "torchao") >= {
        ("import-init", "kernel/bsr_triton_ops.py", 13),
        ("import-init", "quantization/autoquant.py", 1101),
        ("import-init", "float8/float8_utils.py", 22),
    }


@pytest.mark.field
def test_kornia_before_and_after_its_fix(project):
    python = python_beside("packaging", torch="2.14.1")  # which still has torch.jit.script
    arguments = "kornia", "--python", python
    before = project.imports(*arguments, env=python_path(release("kornia==0.6.8")))
    assert culprits(before, "kornia") == {("import-init", "feature/adalam/adalam.py", 92)}
    after = project.imports(*arguments, env=python_path(release("kornia==0.6.9")))
    assert (after.status, after.findings) == (0, [])


@pytest.mark.field
def test_accelerate_before_and_after_its_fix(project):
    others = release("huggingface_hub<1", "psutil", "pyyaml", "safetensors", deps=True)

    def judge(version):
        folders = release(f"accelerate=={version}"), release("torchao==0.15.0"), others
        return project.imports("accelerate", env=python_path(*folders))

    before, after = judge("1.6.0"), judge("1.7.0")
    assert before.status == 1
    for finding in before.findings:
        chain = [f"{frame['path']}:{frame['line']}" for frame in finding["stack"]]
        assert any(step.endswith("accelerate/utils/ao.py:28") for step in chain)
    assert (after.status, after.findings) == (0, [])


@pytest.mark.field
def test_dynamo_no_longer_caches_the_count(project):
    result = project.check(
        """
        import torch._dynamo
        os.environ[VARIABLE] = "1"
        print(torch.cuda.device_count())
        """,
        machine="4xh100",
    )
    assert result.stdout == "1\n"
    assert project.imports("torch._dynamo").status == 0
