"""Installs dormant in each way that docs/install.md gives, and uses it outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version as installed
from pathlib import Path

import pytest
from reports.tools import from_conda_forge, repository, tool
from support import ROOT, cached, free_port

pytestmark = pytest.mark.field

GUILTY = """
    import contextlib, ctypes
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuInit(0)
"""
# Goes by macOS's name, and lacks what Windows lacks. This is an imitation, and no run on either.
NOT_LINUX = """
    import ctypes, os, signal, subprocess, sys
    sys.platform = "darwin"
    sys.modules.update(dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios"]))
    for name in "fork register_at_fork killpg getuid sched_getaffinity RTLD_NOLOAD".split():
        delattr(os, name)
    for name in "SIGKILL SIGHUP SIGQUIT SIGUSR1 SIGUSR2".split():
        delattr(signal, name)
    from dormant.cli import main
    sys.exit(main())
"""


TRAIN = """
    import os, torch, torch.distributed as dist

    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    model = torch.nn.Linear(1024, 1024).cuda()
    if "RANK" in os.environ:
        dist.init_process_group("nccl")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        model(torch.ones(2, 1024, device="cuda")).sum().backward()
        optimizer.step()
    torch.save(model.state_dict(), f"model-{torch.cuda.current_device()}.pt")
    if "RANK" in os.environ:
        dist.destroy_process_group()
"""
RACE = """
    import torch

    def test_race():
        with torch.cuda.stream(torch.cuda.Stream()):
            ones = torch.ones(4, device="cuda")
        assert ones.sum() == 4
"""
# A part of what each of the README's commands prints, and its status.
README_RESULTS = [
    ("test_race.py:6: error[stream-race]", 1),
    ("No findings on a simulated", 0),
    ("Peak memory", 0),
    ("yourpackage/inner.py:2", 1),
    ("warning[hardcoded-device]", 1),
]


def run(*command, **env):
    path = f"{tool('python').parent}:{os.environ['PATH']}"  # auditwheel looks for patchelf there
    environ = {**os.environ, "PATH": path, **env}
    done = subprocess.run(list(map(str, command)), env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def interpreter(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in [
        *pyenv.glob(f"versions/{version}.*/bin/python"),
        shutil.which(f"python{version}"),
    ]:
        if python and subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    return from_conda_forge("python", f"python={version}")


def environment(folder, *requirements, python=sys.executable, **env):
    run(python, "-m", "venv", folder)
    if requirements:
        run(folder / "bin/pip", "install", *requirements, **env)
    return folder / "bin"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return repository(tmp_path_factory.mktemp("clone"))


@pytest.fixture(scope="module")
def sdist(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(tool("python"), "-m", "build", "--sdist", "--outdir", folder, clone)
    return next(folder.iterdir())


def build_wheel(sdist, folder, **env):
    """Builds and repairs it as cibuildwheel is told to, but with no container."""
    options = "--no-deps", "--no-cache-dir", "--wheel-dir", folder / "plain"
    run(tool("pip"), "wheel", *options, sdist, DORMANT_STRICT_BUILD="1", **env)
    (plain,) = (folder / "plain").iterdir()
    settings = (ROOT / "pyproject.toml").read_text()
    repair = settings.partition('repair-wheel-command = "')[2].partition('"')[0]
    run(*shlex.split(repair.format(dest_dir=folder / "repaired", wheel=plain)))
    (repaired,) = (folder / "repaired").iterdir()
    assert libraries(repaired) == libraries(plain) != {}  # none was renamed, patched or added
    return repaired


def libraries(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {item.filename: item.CRC for item in archive.infolist() if ".so" in item.filename}


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return build_wheel(sdist, tmp_path_factory.mktemp("wheel"))


def assert_finds_the_culprit(project, *dormant, **env):
    if not (project.folder / "target.py").exists():
        project.write("target.py", GUILTY)
    command = *dormant, "imports", "target", "--machine", "2xh100", "--format"
    done = project.execute(*command, "json", env=env)
    assert done.returncode == 1, done
    assert [(f["rule"], f["line"]) for f in json.loads(done.stdout)["findings"]] == [
        ("import-init", 3)
    ]
    assert 'class="stage initialised"' in project.execute(*command, "html", env=env).stdout
    return done


def assert_checks(project, *dormant):
    project.write("model.py", "import torch\n\ndef f():\n    return torch.ones(1, device='cuda')\n")
    done = project.execute(*dormant, "check", "model.py", "--format", "concise")
    assert "model.py:4: warning[hardcoded-device]" in done.stdout, done


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_one_wheel_serves_every_python(project, wheel, version):
    assert "-py3-none-manylinux" in wheel.name
    assert "dormant/py.typed" in zipfile.ZipFile(wheel).namelist()
    scripts = environment(project.folder / "env", wheel, python=interpreter(version))
    assert_finds_the_culprit(project, scripts / "dormant")
    assert_checks(project, scripts / "python", "-m", "dormant")


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.15"])  # the oldest and newest that torch supports
def test_the_readmes_commands(project, request, clone, version, source):
    packages = f"torch=={installed('torch')}", "numpy", "pytest"
    python = interpreter(version)
    folder = cached(f"{version} {packages}", lambda f: environment(f, *packages, python=python))
    dormant = request.getfixturevalue("wheel") if source == "wheel" else f"git+{clone.as_uri()}"
    target = "--target", project.folder / ".site"  # so that the environment can be shared
    run(folder / "bin/pip", "install", *target, dormant)
    project.environ["PYTHONPATH"] = str(target[1])
    project.environ["PATH"] = f"{target[1]}/bin:{folder}/bin:{os.environ['PATH']}"
    project.environ["PET_MASTER_PORT"] = str(free_port())
    project.write("train.py", TRAIN)
    project.write("test_race.py", RACE)
    project.write("yourpackage/__init__.py", "")
    project.write("yourpackage/inner.py", "import torch\nHAS_CUDA = torch.cuda.is_available()")
    project.write("yourpackage/lazy.py", "def place(x):\n    return x.cuda()")

    block = re.search(r"```sh\npip install .*?\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    for command, (text, status) in zip(block[1].splitlines(), README_RESULTS, strict=True):
        done = project.execute("sh", "-c", command)
        assert (text in done.stdout + done.stderr, done.returncode) == (True, status), done


def test_built_against_an_old_glibc_it_is_manylinux2014(project, sdist):
    if os.uname().machine != "x86_64":
        pytest.skip("this compiler is for x86-64")
    gcc = from_conda_forge("x86_64-conda-linux-gnu-gcc", "gcc_linux-64", "sysroot_linux-64=2.17")
    wheel = build_wheel(sdist, project.folder, CC=str(gcc))
    assert "manylinux_2_17_x86_64" in wheel.name
    assert_finds_the_culprit(project, environment(project.folder / "env", wheel) / "dormant")


def test_from_the_sdist(project, sdist):
    assert_finds_the_culprit(project, environment(project.folder / "an env", sdist) / "dormant")


def test_from_a_git_url(project, clone):
    scripts = environment(project.folder / "env", f"git+{clone.as_uri()}")
    assert_finds_the_culprit(project, scripts / "dormant")


@pytest.mark.parametrize("installer", ["pipx", "uv tool", "uvx"])
def test_as_a_tool_it_watches_the_projects_environment(project, wheel, installer):
    scripts = environment(project.folder / ".venv", python=interpreter("3.13"))
    project.write(".venv/lib/python3.13/site-packages/dependency.py", GUILTY)
    project.write("target.py", "import dependency")
    home = project.folder / "tools"
    env = {name: str(home / "bin") for name in ("PIPX_BIN_DIR", "PIPX_MAN_DIR", "UV_TOOL_BIN_DIR")}
    env |= {name: str(home / name) for name in ("PIPX_HOME", "UV_TOOL_DIR", "UV_CACHE_DIR")}
    env |= {"UV_PYTHON": sys.executable, "VIRTUAL_ENV": "", "CONDA_PREFIX": ""}
    if installer == "uvx":
        dormant = [tool("uvx"), "--from", wheel, "dormant"]
    else:
        name, *words = installer.split()
        run(tool(name), *words, "install", wheel, **env)
        dormant = [home / "bin/dormant"]
    done = assert_finds_the_culprit(project, *dormant, **env)
    assert f"using the packages of {scripts}/python" in done.stderr
    command = "run", "--machine", "t4", "--", scripts / "python", "target.py"
    assert "warning[import-init]" in project.execute(*dormant, *command, env=env).stderr


def test_with_no_compiler_it_is_pure_python_and_says_what_it_cannot_see(project, sdist):
    env = {"CC": "no-such-compiler", "DORMANT_STRICT_BUILD": ""}
    scripts = environment(project.folder / "env", "--no-cache-dir", sdist, **env)
    assert not list(scripts.parent.glob("lib/*/site-packages/dormant/lib"))
    project.write("target.py", GUILTY)
    done = project.execute(scripts / "dormant", "imports", "target")
    assert "native libraries are not installed" in done.stdout, done
    assert_checks(project, scripts / "dormant")

    elsewhere = scripts / "python", project.write("elsewhere.py", NOT_LINUX)
    assert_checks(project, *elsewhere)
    for command in ("devices", "imports target", "run -- python target.py"):
        done = project.execute(*elsewhere, *command.split())
        assert done.returncode == 0, done


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_off_linux_the_wheel_is_pure(project, clone, platform):
    source = shutil.copytree(clone, project.folder / "source")
    setup = source / "setup.py"
    setup.write_text(setup.read_text().replace("sys.platform", repr(platform)))
    run(tool("python"), "-m", "build", "--wheel", source)
    (wheel,) = (source / "dist").iterdir()
    assert wheel.name.endswith("-py3-none-any.whl")
    assert libraries(wheel) == {}
