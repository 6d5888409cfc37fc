"""NVIDIA's own libcuda, from conda-forge. With no GPU its cuInit returns 100."""

import ctypes
import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, cached

from dormant.recording.reader import read_folders

pytestmark = pytest.mark.field


@pytest.fixture
def libcuda(project):
    def install(folder):
        assert shutil.which("micromamba"), "these tests need micromamba, to fetch cuda-compat"
        command = ["micromamba", "create", "-qy", "-c", "conda-forge", "cuda-compat=13.2.0"]
        subprocess.run([*command, "-p", folder], check=True)

    folder = cached("cuda-compat", install) / "cuda-compat"
    project.environ["LD_LIBRARY_PATH"] = str(folder)
    return folder / "libcuda.so.1"


@pytest.fixture
def libcudart():
    [path] = Path(sysconfig.get_paths()["purelib"]).glob("nvidia/*/lib/libcudart.so.13")
    return path


@pytest.mark.parametrize(
    "statement",
    [
        "driver.cuInit(0)",
        "import torch; torch.cuda.is_available()",
        "import torch; torch.cuda.device_count()",  # with no NVML, it falls back on the driver
        "import cuda.bindings.runtime as r; r.cudaGetDeviceCount()",
        "import cuda.bindings.driver as d; d.cuInit(0)",
    ],
)
def test_cuinit_is_seen_whoever_calls_it(project, libcuda, statement):
    project.program(f"{statement}  # reported: import-init", "target.py")
    result = project.check("import target", machine="real", flags=["--record", "recording"])
    calls = [e["name"] for file in project.recorded() for e in file if e["event"] == "call"]
    assert "cuInit" in calls
    assert "past dormant's hook" not in result.problems


@pytest.mark.parametrize("machine", ["real", "2xh100"])
def test_a_driver_loaded_by_its_path_is_seen_too(project, libcuda, machine):
    project.write("target.py", f"import ctypes\nctypes.CDLL({str(libcuda)!r}).cuInit(0)")
    result = project.imports("target", machine=machine)
    assert result.places == [("import-init", "target.py", 2)]
    assert "past dormant's hook" in result.problems


def test_a_pytest_session_goes_through_the_hook(project, libcuda):
    project.write("test_it.py", "import torch\ndef test_it(): torch.cuda.is_available()")
    done = project.execute(sys.executable, "-m", "pytest", "--dormant-strict")
    assert done.returncode == 0, done.stdout
    assert "past dormant's hook" not in done.stdout


def test_calls_pass_through_unchanged(project, libcuda):
    project.program("""
        text = ctypes.c_char_p()
        print(driver.cuDeviceGetCount(byref(number)), driver.cuInit(0), driver.cuInit(1))
        print(driver.cuGetErrorString(700, byref(text)), text.value)
        print(driver.cuDriverGetVersion(byref(number)), number.value)
    """)
    plain = project.execute("python", "main.py")
    assert "illegal memory access" in plain.stdout
    assert project.run(machine="real").stdout == plain.stdout


def test_importing_torch_is_clean(project, libcuda):
    assert project.check_import("import torch", machine="real").status == 0


def test_racing_threads_do_not_deadlock(project, libcuda):
    source = """
        import torch
        with_gil = ctypes.PyDLL("libcuda.so.1")
        calls = [torch.cuda.is_available, lambda: driver.cuInit(0), lambda: with_gil.cuInit(0)]
        for _ in range(20):
            def race():
                threads = [threading.Thread(target=calls[i % 3]) for i in range(32)]
                [thread.start() for thread in threads]
                [thread.join() for thread in threads]
            in_fork(race)
        print("done")
    """
    project.program(source)
    assert project.run(machine="real", flags=["--timeout", "200"]).stdout == "done\n"


# Calls each function in a process of its own, with a pointer to zeros for every argument.
EACH_RUNTIME_CALL = """
import ctypes, json, os, sys

runtime, children = ctypes.CDLL(sys.argv[1]), {}
for name in sys.argv[2:]:
    if (pid := os.fork()) == 0:
        runtime[name](*(ctypes.create_string_buffer(4096) for _ in range(8)))
        os._exit(0)
    children[os.waitpid(pid, 0)[0]] = name
print(json.dumps(children))
"""


def test_each_runtime_call_reaches_cuinit_as_nvidias_does(project, libcuda, libcudart):
    source = "".join(path.read_text() for path in ROOT.glob("native/simulation/runtime*.c"))
    defined = set(re.findall(r"(?:^[A-Z_]+\(|^EXPORT [^(]*?)\b(cuda\w+)", source, re.MULTILINE))
    names = sorted(name for name in defined if hasattr(ctypes.CDLL(libcudart), name))
    project.write("main.py", EACH_RUNTIME_CALL)

    def starters(machine, library):
        command = sys.executable, "main.py", library, *names
        result = project.run(*command, machine=machine, flags=["--record", machine])
        children = json.loads(result.stdout)
        processes = read_folders([project.folder / machine])[0].processes
        return {children[str(p.pid)] for p in processes if p.driver_start()}

    real = starters("real", libcudart)
    del project.environ["LD_LIBRARY_PATH"]
    assert len(names) > 60
    assert set(names) - real == {"cudaRuntimeGetVersion"}
    assert starters("2xh100", "libcudart.so.13") == real


def test_the_answers_with_no_device_are_nvidias(project, libcuda, libcudart):
    command = sys.executable, ROOT / "tests/simulation/programs/driver_answers.py", "--no-gpu"
    real = project.execute(
        *command, env={"LD_LIBRARY_PATH": f"{libcuda.parent}:{libcudart.parent}"}
    )
    del project.environ["LD_LIBRARY_PATH"]
    answers = json.loads(real.stdout)
    assert len(answers) > 150
    assert json.loads(project.run(*command, machine="h100").stdout) == answers
