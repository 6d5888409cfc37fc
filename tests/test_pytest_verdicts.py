"""What fails a test under `pytest --dormant-machine`, and what must not."""

import sys
from xml.etree import ElementTree

import pytest
from support import ROOT, python_path, quickly, release

SUITE = """
    import multiprocessing, subprocess, sys, unittest.mock
    import pytest, torch

    pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

    def doubled(waits):
        ones, side = torch.ones(8, device="cuda"), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            result = ones * 2
        if waits:
            torch.cuda.current_stream().wait_stream(side)
        total = result.sum().item()
        torch.cuda.synchronize()
        return total

    @pytest.mark.parametrize("waits", [False, True, False])
    def test_race(waits):
        assert doubled(waits) == 16

    def test_ignored():
        doubled(False)  # dormant: ignore[stream-race]

    def test_child():
        late = "import ctypes, os; d = ctypes.CDLL('libcuda.so.1'); d.cuInit(0); "
        late += "os.environ['CUDA_VISIBLE_DEVICES'] = '1'; d.cuInit(0)"
        subprocess.run([sys.executable, "-c", late], check=True)

    def test_fork():
        child = multiprocessing.get_context("fork").Process(target=torch.cuda.init)
        child.start()
        child.join()

    def nothing():
        pass

    def test_spawn():
        child = multiprocessing.get_context("spawn").Process(target=nothing)
        child.start()
        child.join()
        assert child.exitcode == 0

    def test_mixed():
        torch.ones(2).cuda() + torch.ones(2)

    def test_expects_the_error():
        with pytest.raises(RuntimeError):
            torch.ones(2).cuda() + torch.ones(2)

    @pytest.mark.xfail
    def test_known_bug():
        torch.ones(2).cuda() + torch.ones(2)

    @pytest.mark.xfail
    def test_passes_unexpectedly():
        doubled(False)

    def test_skips_afterwards():
        doubled(False)
        pytest.skip()

    def test_under_mocks(monkeypatch):
        for name in ("builtins.open", "pathlib.Path.open", "os.scandir", "os.getpid"):
            monkeypatch.setattr(name, None)
        with unittest.mock.patch.dict("os.environ", clear=True):
            doubled(False)

    def test_child_with_its_own_environment():
        count = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
        subprocess.run([sys.executable, "-c", count], env={}, check=True)

    def test_typo():
        torch.nn.Linear(2, 2).cuda().device

    def test_plain_failure():
        assert torch.ones(2).cuda().sum() == 3
"""


def run_pytest(project, *options, python=sys.executable, **how):
    command = "-m", "pytest", "--dormant-machine=2xh100", "--junitxml=junit.xml", *options
    done = project.execute(python, *command, **how)
    root = ElementTree.parse(project.folder / "junit.xml")
    assert [(p.get("name"), p.get("value")) for p in root.iter("property")] == [
        ("dormant_machine", "2xh100")
    ]
    ends = {
        case.get("name"): " ".join(f"{end.tag} {end.get('message')}" for end in case)
        for case in root.iter("testcase")
    }
    return done, ends


@pytest.mark.parametrize("workers", quickly(["1"], ["0", "1", "2"]))
def test_an_error_fails_the_test_that_caused_it(project, workers):
    project.write("test_it.py", SUITE)
    done, ends = run_pytest(project, "-n", workers)
    assert {name: end.partition(":")[0] for name, end in ends.items()} == {
        "test_race[False0]": "failure error[stream-race]",
        "test_race[True]": "",
        "test_race[False1]": "failure error[stream-race]",
        "test_ignored": "",
        "test_child": "failure error[late-visibility]",
        "test_fork": "failure error[fork-after-init]",
        "test_spawn": "",
        "test_mixed": "failure error[mixed-devices]",
        "test_expects_the_error": "",
        "test_known_bug": "skipped ",
        "test_passes_unexpectedly": "failure error[stream-race]",
        "test_skips_afterwards": "failure error[stream-race]",
        "test_under_mocks": "failure error[stream-race]",
        "test_child_with_its_own_environment": "",
        "test_typo": "failure AttributeError",
        "test_plain_failure": "failure AssertionError",
    }, done.stdout
    closing = done.stdout.partition("= dormant =")[2]
    assert "Machine 2xh100, with torch 2." in closing
    assert "4 findings" in closing
    assert "test_it.py:13: error[stream-race]" in closing
    assert "warning" not in done.stdout


LATE = """
    from cuda_api import *
    def test_late():
        driver.cuInit(0)
        os.environ[VARIABLE] = "1"
        driver.cuInit(0)
"""


def test_a_test_whose_child_was_not_watched_does_not_pass(project):
    source = """
        import subprocess, sys
        def test_isolated():
            code = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
            subprocess.run([sys.executable, "-I", "-c", code], check=True)
        def test_next():
            pass
    """
    project.write("test_it.py", source)
    ends = run_pytest(project)[1]
    assert "only its driver calls were seen" in ends["test_isolated"]
    assert ends["test_next"] == ""


def test_settings_baselines_and_the_marker(project):
    project.write("test_it.py", LATE)
    assert "late-visibility" in run_pytest(project)[1]["test_late"]
    assert run_pytest(project, "--dormant-strict", "-k", "typo")[0].returncode == 5
    project.write("pyproject.toml", "[tool.dormant]\nignore = ['late-visibility']")
    assert run_pytest(project)[0].returncode == 0
    project.run("pytest", flags=["--select=late-visibility", "--write-baseline=known.json"])
    project.write("pyproject.toml", "[tool.dormant]\nbaseline = 'known.json'")
    assert run_pytest(project)[0].returncode == 0

    project.write("pyproject.toml", "")
    marker = '@__import__("pytest").mark.dormant_machine("2xt4")\n    def test'
    project.write("test_it.py", LATE.replace("def test", marker))
    assert "error[late-visibility]" in project.execute("pytest").stdout


def test_a_torch_without_cuda_passes_no_test_that_uses_a_gpu(project, cpu_only_python):
    source = """
        import pytest, torch

        @pytest.fixture(scope="module")
        def ones():
            return torch.ones(3, device="cuda")

        def test_forgot_the_device():
            assert (torch.ones(3).cuda() + torch.ones(3)).sum() == 6

        @pytest.mark.parametrize("turn", [1, 2])
        def test_shared(ones, turn):
            assert (ones + torch.ones(3)).sum() == 6

        @pytest.mark.xfail
        def test_known_bug():
            assert torch.ones(3).cuda().is_cuda

        def test_only_asks():
            assert torch.cuda.device_count() == 2
    """
    project.write("test_it.py", source)
    env = python_path(ROOT / "src", release("pytest", "pathspec", deps=True))
    options = {"python": cpu_only_python, "env": env}
    done, ends = run_pytest(project, **options)
    assert done.returncode == 1
    assert [name for name, end in ends.items() if not end] == ["test_only_asks"]
    assert all(
        end.startswith("skipped") and "pip install torch" in end for end in ends.values() if end
    )
    assert "Install a CUDA build" in done.stdout.partition("collected")[0]


def test_a_run_with_a_torch_without_cuda(project, cpu_only_python):
    project.program("import torch\ntorch.ones(3, device='cuda') + torch.ones(3)")
    result = project.run(cpu_only_python, "main.py")
    assert result.status == 3
    assert "pip install torch" in result.problems
    assert "main.py:3" in result.problems
    flags = ["--select", "import-init,fork-after-init"]
    assert project.run(cpu_only_python, "main.py", flags=flags).status == 0
