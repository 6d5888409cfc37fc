"""Other projects' GPU tests, unedited, under `pytest --dormant-machine`."""

import random
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from support import ROOT, cached, python_beside, python_path

pytestmark = pytest.mark.field

# With the folder that holds each one's tests.
SUITES = {
    "gpytorch==1.15.2": "test",
    "optimum-quanto==0.2.7": "test",
    "pytorch-ignite==0.5.5": "tests",
}
NEEDS = "pytest-timeout scikit-learn scikit-image dill nltk pandas matplotlib torchvision filelock"
NEEDS += " transformers accelerate tqdm pytest-xdist"
PLUGIN_NEEDS = "pytest jinja2 loky pathspec pygments rich shtab"
SAMPLE = 250
DOWNLOADS = "test_lr_finder.py::test_distrib"  # MNIST


def source_of(requirement, python):
    def unpack(folder):
        name = requirement.partition("==")[0]
        flags = "--quiet", "--no-deps", "--no-binary", name, "--dest", folder
        subprocess.run([python, "-m", "pip", "download", *flags, requirement], check=True)
        shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder)

    return next(path for path in cached(f"source {requirement}", unpack).iterdir() if path.is_dir())


def outcome(case):
    if (skip := case.find("skipped")) is not None:
        is_ours = "dormant's simulated machine" in skip.get("message")
        return "skipped by dormant" if is_ours else "skipped by the project"
    return "failed" if {child.tag for child in case} & {"failure", "error"} else "passed"


@pytest.mark.parametrize("requirement", SUITES)
def test_most_pass(project, requirement):
    # gpytorch needs torch.jit.script, which torch 2.16 no longer has.
    python = python_beside(*SUITES, *NEEDS.split(), *PLUGIN_NEEDS.split(), torch="2.14.1")
    shutil.copytree(source_of(requirement, python), project.folder, dirs_exist_ok=True)
    project.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    project.environ.update(python_path(ROOT / "src"))
    command = python, "-m", "pytest", "--dormant-machine", "2xh100", "--color=no", "-q"
    listed = project.execute(*command, "--co", "-k", "cuda or gpu or nccl", SUITES[requirement])
    tests = sorted(line for line in listed.stdout.splitlines() if ".py::" in line)
    chosen = sorted(random.Random(0).sample(tests, min(SAMPLE, len(tests))))
    chosen = [test for test in chosen if DOWNLOADS not in test]
    options = "--timeout=120", "--tb=short", "--junitxml=junit.xml"
    print(project.execute(*command, *options, *chosen, timeout=3000).stdout)
    cases = ElementTree.parse(project.folder / "junit.xml").iter("testcase")
    counts = Counter(map(outcome, cases))
    print(f"{requirement}, {len(chosen)} of {len(tests)}: {dict(counts)}")
    assert counts["passed"] >= 0.9 * (counts.total() - counts["skipped by the project"]) > 0
