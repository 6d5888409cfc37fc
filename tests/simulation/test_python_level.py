"""The machines that are simulated in Python: Ascend, and CUDA for a torch that has none."""

import shutil
import sys

import pytest
from support import ROOT, python_path, quickly

LATE = """
    import torch, dormant
    module = getattr(torch, dormant.accelerator_type())
    assert module.device_count() == 2 and not dormant.is_initialized()
    module.get_device_name(0)  # reported: late-visibility
    assert dormant.is_initialized()
    os.environ[{variable!r}] = "1"
    assert module.device_count() == dormant.device_count() == 2
    print(torch.ones(2, device=dormant.accelerator_type()).sum().item())
"""
FORK = """
    import torch, dormant
    module = getattr(torch, dormant.accelerator_type())

    def in_time():
        os.environ[{variable!r}] = "1"
        torch.ones(1, device=dormant.accelerator_type())
        print(module.device_count(), dormant.devices()[0].physical_index, flush=True)

    def too_late():
        try:
            torch.ones(1, device=dormant.accelerator_type())
        except RuntimeError as error:
            print(str(error)[:20], flush=True)

    assert module.device_count() == 2
    in_fork(in_time)
    module.current_device()  # reported: fork-after-init
    in_fork(lambda: torch.ones(1))
    in_fork(too_late)
"""


MODES = ["ascend", "cpu-only wheel, no native libraries", "cpu-only wheel"]


@pytest.fixture(params=quickly(MODES[:2], MODES))
def run(request, project):
    """Checks a program, in which {variable} is the vendor's."""
    machine, variable, python = "2xascend", "ASCEND_RT_VISIBLE_DEVICES", sys.executable
    source = ROOT / "src"
    if request.param != "ascend":
        machine, variable = "2xh100", "CUDA_VISIBLE_DEVICES"
        python = request.getfixturevalue("cpu_only_python")
    if "no native" in request.param:
        source = request.getfixturevalue("tmp_path_factory").mktemp("pure")
        shutil.copytree(ROOT / "src", source, dirs_exist_ok=True, ignore=lambda *_: ["lib"])
    project.environ.update(python_path(source))

    def check(program):
        return project.check(program.format(variable=variable), python, "main.py", machine=machine)

    check.imports = lambda *modules: project.imports(*modules, "--python", python, machine=machine)
    return check


def test_visibility_freezes(run):
    assert run(LATE).stdout == "2.0\n"


def test_a_fork_is_spoiled(run):
    assert run(FORK).stdout == "1 1\nCannot re-initialize\n"


@pytest.mark.field
def test_imports(run, project, request):
    kind = "npu" if "ascend" in request.node.name else "cuda"
    project.write(
        "guilty.py",
        f"""
        import torch
        if hasattr(torch, "{kind}") and torch.{kind}.device_count():
            NAME = torch.{kind}.get_device_name()  # reported: import-init
        """,
    )
    project.assert_as_marked(run.imports("guilty"))
    project.write("clean.py", "import torch\nCOUNT = torch.accelerator.device_count()")
    clean = run.imports("clean")
    assert (clean.status, clean.findings) == (0, []), clean
    assert ("simulated at the Python level" in clean.limits) == (kind == "cuda")


def test_ordinary_gpu_code_on_the_cpu_only_wheel(project, cpu_only_python):
    project.program("""
        import torch, torch.distributed as dist
        torch.cuda.set_device(1)
        own = torch.device("cuda", 1)
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=own)
        model = torch.nn.Linear(2, 1).to(1).cuda(1)
        for batch in torch.utils.data.DataLoader(torch.ones(2, 2), pin_memory=True):
            with torch.cuda.nvtx.range("step"), torch.cuda.stream(torch.cuda.Stream()):
                model(batch.to(1, non_blocking=True)).sum().backward()
        dist.all_reduce(model.weight.grad)
        dist.barrier()
        print(model.weight.grad.tolist(), torch.cuda.get_device_capability(), torch.version.cuda)
        dist.destroy_process_group()
    """)
    result = project.assert_as_marked(project.run(cpu_only_python, "main.py"))
    assert result.stdout == "[[2.0, 2.0]] (9, 0) 13.0\n"


@pytest.mark.field
def test_the_ascend_stand_in_looks_installed(project):
    done = project.simulate(
        """
        import importlib.metadata, torch_npu, torch
        from torch_npu import npu_fusion_attention
        print(importlib.metadata.version("torch_npu") == torch.__version__.partition("+")[0])
        print(dormant.accelerator_device(), dormant.distributed_backend())
        assert not torch.cuda.is_available()
        try:
            with dormant.forbid_init():
                torch.npu.current_device()
        except dormant.EarlyInitError:
            os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "1,0"  # not ascending, so it hides both
            print(torch.npu.device_count())
        try:
            npu_fusion_attention()
        except RuntimeError as error:
            print(error)
        sys.stdout.flush()
        subprocess.run([sys.executable, "-c", "import dormant; print(dormant.devices('cuda'))"])
        """,
        machine="2xascend",
    )
    assert done.stdout.splitlines() == [
        "True",
        "npu:0 hccl",
        "0",
        "dormant's simulated machine cannot run the operator torch_npu.npu_fusion_attention",
        "[]",
    ]
