"""Checks the programs in cases/, and expects exactly the findings that their comments mark."""

import re
from pathlib import Path

import pytest
from support import Project, marked_places

from dormant.lint.project import MANY_FILES
from dormant.rules import PORTABILITY

CASES = Path(__file__).with_name("cases")
KINDS = {"imports": "pkg", "frameworks": "pkg", "portability": "pkg", "scripts": "scripts"}


def read_cases(kind):
    _, *parts = re.split(r"^--- (\w+)\n", (CASES / f"{kind}.txt").read_text(), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def write_cases(project, kind, folder, ending=""):
    if folder == "pkg":
        project.write("pkg/__init__.py", "")
    for name, source in read_cases(kind).items():
        future = "".join(re.findall(r"\Afrom __future__.*\n", source))
        text = f"{future}import torch\n{source.removeprefix(future)}{ending}"
        project.write(f"{folder}/{name}.py", text)


@pytest.fixture(scope="module", params=["whole", "outlined"])
def results(request, tmp_path_factory):
    """Of many files only what is reached is parsed, unless a tab makes a file unsafe to outline."""
    found = {}
    for kind, folder in KINDS.items():
        project = Project(tmp_path_factory.mktemp(kind))
        write_cases(project, kind, folder, "#\t.\n" if request.param == "whole" else "")
        for number in range(MANY_FILES):
            project.write(f"{folder}/padding_{number}.py", "")
        flag = "--select" if kind == "portability" else "--ignore"
        result = project.judge("check", folder, "--no-cache", flag, ",".join(PORTABILITY))
        assert not result.problems
        found[kind] = result.places, marked_places(project.folder)
    return found


@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in KINDS for name in read_cases(k)])
def test_case(results, kind, name):
    path = f"{KINDS[kind]}/{name}.py"
    found, marked = ([place for place in places if place[1] == path] for places in results[kind])
    assert found == marked


@pytest.mark.field
def test_the_marks_are_what_importing_shows(project):
    write_cases(project, "imports", "pkg")
    seen = set(project.imports("pkg", "--recursive").places)
    marked = set(marked_places(project.folder))
    # A run does not get past the package's own cache a second time.
    lines = [(project.folder / path).read_text().split("\n")[n - 1] for _, path, n in marked - seen]
    assert seen <= marked
    assert lines == ["cached()  # reported: import-init"]
