"""Counts how many of the lines that five public ports changed `check` reports beforehand.

    CLONES=FOLDER python benchmarks/ports.py [-v]    # FOLDER has a git clone of each project

A line counts if the commit changed or removed it, it is in no test, and its code names CUDA or
NCCL. With -v, each line that is not reported is printed.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import DORMANT, clone_of

PORTS = {
    "lm-sys/FastChat": "cf676db4",  # to a Mac
    "meta-llama/llama-recipes": "ed7ba999",  # to Intel's GPUs
    "pytorch/torchtitan": "85f685329",  # to any accelerator
    "pytorch/torchtune": "4389b4d81",  # to Ascend
    "volcengine/verl": "0528ba118",  # to Ascend
}
NAMES_CUDA = re.compile(r"""\.cuda\b|\.is_cuda\b|["'](?:cuda|nccl)\b""")


def git(repository: str, *arguments: str) -> str:
    command = "git", "-C", clone_of(repository.partition("/")[2]), *arguments
    return subprocess.check_output(command, text=True, errors="replace")


def changed_lines(repository: str, commit: str) -> Iterator[tuple[str, int, str]]:
    path, number = "", 0
    diff = git(repository, "diff", "--unified=0", f"{commit}^", commit, "--", "*.py")
    for line in diff.splitlines():
        if line.startswith("--- "):
            path = line.removeprefix("--- a/")
        elif hunk := re.match(r"@@ -(\d+)", line):
            number = int(hunk[1])
        elif line.startswith("-"):
            code = line[1:].partition("#")[0].strip()
            if NAMES_CUDA.search(code) and not re.search(r"(?:^|/)test", path):
                yield path, number, code
            number += 1


def reported_lines(repository: str, commit: str) -> set[tuple[str, int]]:
    with tempfile.TemporaryDirectory() as folder:
        names = git(repository, "ls-tree", "-r", "--name-only", f"{commit}^").splitlines()
        for name in (name for name in names if name.endswith(".py")):
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(git(repository, "show", f"{commit}^:{name}"))
        command = *DORMANT, "check", "--no-cache", "--format", "json"
        report = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
    return {(finding["path"], finding["line"]) for finding in report["findings"]}


if __name__ == "__main__":
    for repository, commit in PORTS.items():
        changed, reported = (
            list(changed_lines(repository, commit)),
            reported_lines(repository, commit),
        )
        missed = [line for line in changed if line[:2] not in reported]
        print(f"{repository}: {len(changed) - len(missed)} of {len(changed)}")
        for path, number, code in missed if "-v" in sys.argv else ():
            print(f"    {path}:{number}: {code}")
