"""Writes small programs, and runs the real command on them."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import site
import socket
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CACHE = ROOT / ".cache"
DORMANT = [sys.executable, "-m", "dormant"]

# `from cuda_api import *` in a test program: CUDA without the seconds that importing torch takes.
CUDA_API = """\
import ctypes, os, subprocess, sys, threading
from ctypes import byref, c_int, c_size_t, c_void_p
import atexit, gc

gc.set_threshold(1_000_000)  # collecting is a third of the time that torch takes to load and end
atexit.register(gc.freeze)


class Absent:
    def __getattr__(self, function):
        return lambda *arguments: 100


def load(name):
    try:
        return ctypes.CDLL(name)
    except OSError:  # `dormant imports` tries again on a machine with no driver
        return Absent()


driver, runtime, nvml = map(load, ["libcuda.so.1", "libcudart.so.13", "libnvidia-ml.so.1"])
number, pointer = c_int(), c_void_p()
VARIABLE = "CUDA_VISIBLE_DEVICES"


def in_fork(function):
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def dies(function):
    import multiprocessing

    worker = multiprocessing.get_context("fork").Process(target=function)
    worker.start()
    worker.join()
    assert worker.exitcode


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()
"""

TORCHTUNE = "torchtune==0.6.1", "torchao==0.10.0", "torchvision==0.29.2"
TRANSFORMERS = ("transformers==5.27.1", "accelerate==1.16.0", "lightning==2.6.6")


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    report: dict

    @property
    def findings(self):
        return self.report["findings"]

    @property
    def places(self):
        return sorted((f["rule"], f["path"], f["line"]) for f in self.findings)

    @property
    def problems(self):
        return "\n".join(problem["message"] for problem in self.report["problems"])

    @property
    def limits(self):
        return "\n".join(limit["message"] for limit in self.report["limits"])


def marked_places(folder, pattern="**/*.py"):
    """The lines that carry a comment `# reported: rule, ...`."""
    return sorted(
        (rule, str(path.relative_to(folder)), number)
        for path in folder.glob(pattern)
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), start=1)
        if (match := re.search(r"# reported: ([a-z, -]+)", line))
        for rule in match[1].strip().split(", ")
    )


class Project:
    def __init__(self, folder):
        self.folder = folder
        outside = ("CUDA_", "SLURM_", "DORMANT_", "PYTORCH_", "PYTHONPATH", "PYTHONDONTWRITE")
        self.environ = {k: v for k, v in os.environ.items() if not k.startswith(outside)}
        self.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.environ["GLOO_SOCKET_IFNAME"] = "lo"
        self.write("cuda_api.py", CUDA_API)

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def program(self, source, name="main.py"):
        return self.write(name, f"from cuda_api import *\n{textwrap.dedent(source).lstrip()}")

    def compile(self, name, source, *flags):
        path = self.write(f"{name}.c", source)
        subprocess.run(["cc", "-pthread", "-o", self.folder / name, path, *flags], check=True)
        return self.folder / name

    def execute(self, *command, env=None, timeout=600, **options):
        return subprocess.run(
            [str(part) for part in command],
            cwd=self.folder,
            env={**self.environ, **{name: str(value) for name, value in (env or {}).items()}},
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )

    def dormant(self, *arguments, **options):
        return self.execute(*DORMANT, *arguments, **options)

    def judge(self, command, *arguments, **options):
        output = self.folder / "report.json"
        output.unlink(missing_ok=True)
        done = self.dormant(command, "--format", "json", "--output", output, *arguments, **options)
        assert output.exists(), done.stderr
        return Result(done.returncode, done.stdout, done.stderr, json.loads(output.read_text()))

    def run(self, *command, machine="2xh100", flags=(), **options):
        command = command or (sys.executable, "main.py")
        return self.judge("run", "--machine", machine, *flags, "--", *command, **options)

    def imports(self, *arguments, machine="2xh100", **options):
        return self.judge("imports", "--machine", machine, *arguments, **options)

    def simulate(self, source, machine="2xh100", python=sys.executable, **options):
        """Run a program on a machine, with no recorder. Returns what it printed."""
        start = "" if machine == "real" else f"import dormant; dormant.simulate({machine!r})\n"
        self.write("main.py", f"{start}from cuda_api import *\n{textwrap.dedent(source)}")
        done = self.execute(python, "main.py", **options)
        assert done.returncode == 0, done.stderr
        return done

    def assert_as_marked(self, result):
        assert result.places == marked_places(self.folder), result
        if not result.findings:
            assert result.status == 0, result
        return result

    def check(self, source, *command, **options):
        """Run `source`, and expect exactly the findings that its comments mark."""
        self.program(source)
        return self.assert_as_marked(self.run(*command, **options))

    def check_import(self, source, **options):
        self.program(source, "target.py")
        return self.assert_as_marked(self.imports("target", **options))

    def recorded(self, folder="recording"):
        """Every process's events, by file."""
        files = sorted((self.folder / folder).glob("*.*.*.*.jsonl"))
        return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def cached(name, make):
    """A folder that `make` fills once, however many tests and workers want it."""
    folder = CACHE / re.sub(r"[^\w.]+", "-", name)
    CACHE.mkdir(exist_ok=True)
    done = Path(f"{folder}.done")
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            done.touch()
    return folder


def release(*requirements, deps=False):
    """A folder for PYTHONPATH that holds released packages."""

    def install(folder):
        flags = ["--quiet", "--target", folder / "site-packages", *([] if deps else ["--no-deps"])]
        subprocess.run([sys.executable, "-m", "pip", "install", *flags, *requirements], check=True)

    return cached(" ".join(requirements), install) / "site-packages"


def python_with(*requirements):
    """The interpreter of an environment that has these, and does not have dormant."""

    def create(folder):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)

    return cached(" ".join(["venv", *requirements]), create) / "bin/python"


def python_with_torch(version):
    return python_with(f"torch==={version}", "numpy")  # `==` would take a CPU-only build too


def python_beside(*requirements, torch=None):
    """The interpreter of an environment that has these on top of this one, or of another torch."""

    def create(folder):
        outer = site.getsitepackages()[0]
        if torch:
            [outer] = python_with_torch(torch).parent.parent.glob("lib/*/site-packages")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        [own] = folder.glob("lib/*/site-packages")
        (own / "outer.pth").write_text(f"import site; site.addsitedir({str(outer)!r})")
        subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)

    digest = hashlib.sha256(f"{requirements} {torch}".encode()).hexdigest()[:8]
    return cached(f"beside {requirements[0]} {digest}", create) / "bin/python"


def clone_of(name):
    """A git clone of another project, for what its releases leave out. Nothing is downloaded."""
    clone = Path(os.environ.get("CLONES", CACHE / "clones"), name)
    if not clone.is_dir():
        pytest.skip(f"there is no clone of {name} in {clone.parent}, which CLONES can change")
    return clone


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(*arguments, ranks=2, python=sys.executable):
    """The command, with its rendezvous on loopback."""
    address = "--master-addr", "127.0.0.1", "--master-port", free_port()
    return python, "-m", "torch.distributed.run", *address, "--nproc-per-node", ranks, *arguments


def python_path(*folders):
    return {"PYTHONPATH": ":".join(map(str, folders))}


def cpu_only_python():
    """PyPI's Linux wheels have CUDA, so it takes an index or a folder that has PyTorch's others."""
    try:
        return python_with("torch==2.13.0+cpu")
    except subprocess.CalledProcessError:
        return None


def quickly(kept, cases):
    """The cases for `parametrize`. All but those that are kept wait for `make test-field`."""
    assert set(kept) <= set(cases)
    return [pytest.param(case, marks=() if case in kept else pytest.mark.field) for case in cases]
