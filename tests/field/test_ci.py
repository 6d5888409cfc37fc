"""The pre-commit hook and the workflow of docs/ci.md."""

import re

import pytest
from reports.tools import commit_all, from_conda_forge, repository, tool
from support import ROOT

pytestmark = pytest.mark.field

WORKFLOW = ROOT / "examples/ci/dormant.yml"
GUILTY = "import torch\n\nHAS_GPU = torch.cuda.is_available()\n"


def test_the_hook(project, tmp_path_factory):
    hooks = repository(tmp_path_factory.mktemp("hooks"))
    project.write("mypackage/__init__.py", GUILTY)
    commit_all(project.folder)
    command = tool("pre-commit"), "try-repo", hooks, "dormant", "--files", "mypackage/__init__.py"
    env = {"PRE_COMMIT_HOME": tmp_path_factory.mktemp("home")}
    done = project.execute(*command, env=env)
    assert (done.returncode, "error[import-init]" in done.stdout) == (1, True), done
    project.write("mypackage/__init__.py", "import torch\n")
    assert project.execute(*command, env=env).returncode == 0


def test_the_workflow_is_valid(project):
    done = project.execute(from_conda_forge("actionlint", "actionlint"), WORKFLOW)
    assert done.returncode == 0, done


def test_the_workflows_commands(project):
    project.write("mypackage/__init__.py", GUILTY)
    *annotating, drawing = re.findall(r"run: (dormant .*)", WORKFLOW.read_text())
    assert len(annotating) == 2
    for command in annotating:
        done = project.execute(*command.split())
        assert done.returncode == 1, done
        assert "file=mypackage/__init__.py,line=3::" in done.stdout
    project.execute(*drawing.split())
    assert "Importing <code>mypackage" in (project.folder / "dormant.html").read_text()
