"""A copy of this project to install from, and the tools that users install it with."""

import shutil
import subprocess

import pytest
from support import ROOT, cached, python_with


def tool(name):
    return python_with("auditwheel", "build", "patchelf", "pipx", "pre-commit", "uv").parent / name


def from_conda_forge(program, *packages):
    if not shutil.which("micromamba"):
        pytest.skip(f"{program} comes from conda-forge, and micromamba is not installed")

    def create(folder):
        command = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages]
        subprocess.run(command, check=True)

    return cached(" ".join(packages), create) / "bin" / program


def commit_all(folder):
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]):
        subprocess.run(["git", *command], cwd=folder, check=True)


def repository(folder):
    """A git repository of the working tree as it is now, with nothing built."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit_all(folder)
    return folder
