"""What releases wrote, in a folder for each. Nothing in such a folder is ever edited.

`python tests/released/stored.py FOLDER`, with `tests` on PYTHONPATH, fills a folder that has only
its `project`. It runs the installed release on those programs, and keeps the recordings, the
reports and the baselines. The only change to them is a neutral name for the host and for each
folder, with the sizes in the `outcome` event to match.
"""

import json
import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from support import Project

import dormant

FIRST = Path(__file__).parent / "0.1.0"
ENVIRON = {"PYTHONPATH": "vendor/site-packages"}
RULES = [
    "import-init",
    "import-needs-device",
    "late-visibility",
    "stale-count",
    "fork-after-init",
    "stray-context",
    "hardcoded-device",
    "hardcoded-backend",
    "cuda-only-api",
    "cuda-only-test",
    "unmapped-load",
]

# A machine, and then the rest of the arguments of `dormant run`.
RUNS = {
    "clean": ["2xh100", "--", "python", "clean.py"],
    "early": ["2xh100", "--", "python", "early.py"],
    "workers": ["2xa100,1xt4", "--", "python", "workers.py"],
    "unmodelled": ["t4", "--", "python", "unmodelled.py"],
    "isolated": ["2xh100", "--", "python", "-I", "vendor/site-packages/kernels/__init__.py"],
    "failing": ["cpu", "--", "false"],
    "timeout": ["real", "--timeout", "0.5", "--", "sleep", "60"],
    "count": ["2xh100", "--", "python", "count.py"],
    "ascend": ["2xascend", "--", "python", "ascend.py"],
}
# The commands whose findings are kept in a baseline, and in a JSON report that serves as one.
BASELINED = {
    "check": ["--no-cache", "src", "train.py", "count.py", "explore.ipynb"],
    "imports": ["--machine", "2xh100", "app"],
    "run": ["--machine", "2xh100", "--", "python", "early.py"],
}


def read(path):
    return json.loads(path.read_text())


def copy_recording(source, target, folders, host=None):
    """Copy it as if it had been made in other folders, and on another host."""
    target.mkdir(parents=True)
    written = {}
    for file in sorted(source.iterdir(), key=lambda file: file.name.endswith(".run.jsonl")):
        name, text = file.name, file.read_text()
        for old, new in folders.items():
            text = text.replace(f'"{old}', f'"{new}')
        if name.endswith(".run.jsonl"):
            run, outcome = map(json.loads, text.splitlines())
            run["host"] = host or run["host"]
            outcome["sizes"] = dict(written[old] for old in outcome["sizes"])
            text = f"{json.dumps(run)}\n{json.dumps(outcome)}\n"
        elif host and name.endswith(".jsonl"):
            parts = name.split(".")
            name = ".".join([parts[0], host, *parts[-3:]])
        written[file.name] = name, (target / name).write_bytes(text.encode())


def report_on(recording, project, *flags):
    """Open a stored recording, as one of the programs in `project`."""
    copy = Path("recordings", recording.name)
    copy_recording(recording, project.folder / copy, {"/project": project.folder})
    return project.judge("report", *flags, copy)


def _keep(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=2) + "\n")


def _store(release, project):
    shutil.copytree(release / "project", project.folder, dirs_exist_ok=True)
    project.environ.update(ENVIRON)
    folders = {
        project.folder: "/project",
        Path(dormant.__file__).parent: "/venv/lib/python3.11/site-packages/dormant",
        sysconfig.get_path("purelib"): "/venv/lib/python3.11/site-packages",
        sysconfig.get_path("stdlib"): "/usr/lib/python3.11",
        sys.prefix: "/venv",
    }
    for name, (machine, *rest) in RUNS.items():
        project.dormant("run", "--record", f"raw/{name}", "--machine", machine, *rest)
    for rank in range(3):
        command = "record", "--machine", "4xh100", "raw/ranks", "--", "python", "rank.py"
        project.dormant(*command, env={"RANK": rank + 4, "LOCAL_RANK": rank, "WORLD_SIZE": 8})
    for raw in (project.folder / "raw").iterdir():
        recording = release / "recordings" / raw.name
        copy_recording(raw, recording, folders, host="node.example")
        result, original = report_on(recording, project), project.judge("report", raw)
        assert (result.status, result.places) == (original.status, original.places)
        _keep(release / f"reports/{raw.name}.json", {"status": result.status, **result.report})

    (release / "baselines").mkdir()
    for command, arguments in BASELINED.items():
        project.dormant(command, "--write-baseline", release / "baselines/all.json", *arguments)
        text = json.dumps(project.judge(command, *arguments).report)
        for old, new in {**folders, os.uname().nodename: "node.example"}.items():
            text = text.replace(f'"{old}"', f'"{new}"').replace(f'"{old}/', f'"{new}/')
        _keep(release / f"baselines/{command}-report.json", json.loads(text))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _store(Path(sys.argv[1]).resolve(), Project(Path(folder).resolve()))
