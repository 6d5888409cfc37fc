import pytest
from support import python_path, python_with, release

pytestmark = pytest.mark.field


@pytest.fixture
def torch_2_3():
    """A CUDA 12 build, in an interpreter where dormant is not installed."""
    return python_with("torch==2.3.0", "numpy<2")


def test_vllm_config_starts_the_driver(project):
    project.program("""
        import torch
        from vllm.config import DeviceConfig
        DeviceConfig()
        os.environ[VARIABLE] = "1"
        torch.empty(1, device="cuda")
    """)
    others = release("transformers==4.51.3", "psutil", "prometheus_client", "pydantic", deps=True)
    folders = release("vllm==0.3.3"), release("sentencepiece"), others
    (finding,) = project.run(env=python_path(*folders)).findings
    assert (finding["rule"], finding["line"]) == ("late-visibility", 491)
    assert finding["path"].endswith("vllm/config.py")


def test_dynamo_cached_the_count(project, torch_2_3):
    source = """
        import torch._dynamo  # reported: stale-count
        os.environ[VARIABLE] = "1"
        print(torch.cuda.device_count())
    """
    result = project.check(source, torch_2_3, "main.py", machine="4xh100")
    assert result.stdout == "4\n"
    assert "answers 4 where 1 is right" in result.findings[0]["message"]


def test_importing_dynamo_shows_the_stale_count(project, torch_2_3):
    (finding,) = project.imports("torch._dynamo", "--python", torch_2_3).findings
    assert finding["rule"] == "stale-count"
    assert "/torch/_dynamo/" in finding["path"]


def test_clearing_torchs_cache_is_a_repair(project, torch_2_3):
    source = """
        import torch._dynamo
        os.environ[VARIABLE] = "1"
        torch.cuda.device_count.cache_clear()
        print(torch.cuda.device_count())
    """
    assert project.check(source, torch_2_3, "main.py").stdout == "1\n"


def test_a_cuda_12_build_runs_on_the_simulated_machine(project, torch_2_3):
    source = """
        import torch
        os.environ["LOCAL_RANK"] = "1"
        step = torch.empty(1, device="cuda")  # reported: stray-context
        torch.cuda.set_device(1)
        gpu = torch.cuda.get_device_properties(1)
        print(gpu.name, gpu.multi_processor_count, torch.arange(2).cuda().cpu().tolist())
    """
    result = project.check(source, torch_2_3, "main.py", machine="h100,t4")
    assert result.stdout == "Tesla T4 40 [0, 1]\n"
