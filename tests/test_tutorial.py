"""Follows docs/tutorial.md as a reader would: makes each edit, and runs each command."""

import re
import shutil

import pytest
from support import ROOT, free_port

PAGE = (ROOT / "docs/tutorial.md").read_text()
OMISSION = "[...]"


def edit(folder, diff):
    header, *lines = diff.splitlines(keepends=True)
    path = folder / header.removeprefix("--- ").strip()
    old, new = ("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
    assert path.read_text().count(old) == 1, diff
    path.write_text(path.read_text().replace(old, new))


def matches(shown, printed):
    """Return whether the output is exactly what is shown, but for the omissions."""
    parts = shown.replace(f"{OMISSION}\n", OMISSION).split(OMISSION)
    return bool(re.fullmatch(".*".join(map(re.escape, parts)), printed, re.DOTALL))


def follow(project, text):
    (project.folder / "cuda_api.py").unlink()  # the reader has no such file
    shutil.copytree(ROOT / "examples/tutorial", project.folder, dirs_exist_ok=True)
    steps = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert {language for language, _ in steps} == {"console", "diff"}
    for language, block in steps:
        if language == "diff":
            edit(project.folder, block)
            continue
        for session in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = session.partition("\n")
            # This keeps torchrun on loopback, and off the ports of other tests.
            env = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": free_port()}
            done = project.execute("sh", "-c", f"{command} 2>&1", env=env)
            assert matches(shown, done.stdout), f"$ {command}\n{done.stdout}"
            assert done.returncode == ("error[" in done.stdout), f"$ {command}\n{done.stdout}"


def test_curing_the_import(project):
    follow(project, PAGE[PAGE.index("## Cure the import") : PAGE.index("## Run the training")])


@pytest.mark.field  # it starts torchrun five times
def test_every_step(project):
    follow(project, PAGE)


def test_only_what_is_marked_may_be_left_out():
    assert matches("[...]\nb [...]\nd\n", "a\nb c\nd\n")
    assert not matches("b\n", "a\nb\n")
    assert not matches("[...]\nb\n[...]\na\n", "a\nb\n")
