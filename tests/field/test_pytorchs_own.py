"""PyTorch's own GPU tests, unedited. They pass on GPUs upstream, so they say what hardware does."""

import hashlib
import io
import os
import tarfile
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import cached, python_path, python_with, release

pytestmark = pytest.mark.field

SOURCE = "http://deb.debian.org/debian/pool/main/p/pytorch/pytorch_2.6.0+dfsg.orig.tar.xz"
SHA256 = "099a9601bc40d67656e75735c44abedb0fbe92d08817852ab7472eebb7e6ddff"
TOOLS = "pytest==8.4.2", "expecttest==0.3.0", "hypothesis", "psutil", "nvidia-ml-py"
KNOWN = Path(__file__).with_name("pytorchs_own_failures.txt")


def download(folder):
    archive = urllib.request.urlopen(SOURCE).read()
    assert hashlib.sha256(archive).hexdigest() == SHA256
    folder.mkdir()
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if (path := Path(member.name)).match("pytorch*/test/test_*.py"):
                (folder / path.name).write_bytes(tar.extractfile(member).read())


def outcomes(report):
    for case in ElementTree.parse(report).iter("testcase"):
        kinds = {child.tag for child in case}
        # What the plugin skips for want of something in the simulation counts against it.
        lacks = any("dormant's simulated" in child.get("message", "") for child in case)
        if lacks or kinds & {"failure", "error"}:
            yield case.get("name"), "failed"
        else:  # a failure that PyTorch expects on hardware counts as agreement
            skip = case.find("skipped[@type='pytest.skip']")
            yield case.get("name"), "passed" if skip is None else "skipped"


@pytest.mark.parametrize(
    "tests", ["test_cuda_primary_ctx.py", "test_cuda_multigpu.py", "test_cuda.py::TestCuda"]
)
def test_only_the_known_ones_fail(project, tests):
    folder = cached("pytorch 2.6.0 tests", download)
    python = python_with("torch==2.6.0", "numpy")
    env = python_path(release(*TOOLS, deps=True), folder) | {"OMP_NUM_THREADS": 1}
    command = python, "-m", "pytest", "-v", "--tb=short", f"--junitxml={project.folder}/junit.xml"
    command += "-c", os.devnull, "-p", "no:cacheprovider", "--rootdir", folder
    reasons = dict(line.split(": ", 1) for line in KNOWN.read_text().splitlines())
    left_out = [name for name, reason in reasons.items() if reason.startswith("not run")]
    # Upstream, each test of the primary context has a process to itself.
    names = ["str_repr", "copy", "pin_memory"]
    names = names if "primary" in tests else [f"not ({' or '.join(left_out)})"]
    results = dict.fromkeys(left_out, "failed") if tests.endswith("TestCuda") else {}
    for name in names:
        done = project.run(*command, "-k", name, folder / tests, env=env, timeout=1800)
        print(done.stdout)
        results.update(outcomes(project.folder / "junit.xml"))
    ran = {name: outcome for name, outcome in results.items() if outcome != "skipped"}
    failed = {name for name, outcome in ran.items() if outcome == "failed"}
    print(f"{len(ran) - len(failed)} of {len(ran)} pass, and {len(results) - len(ran)} skip")
    assert failed == reasons.keys() & ran.keys()
    assert ran
    assert len(failed) <= 0.1 * len(ran)
