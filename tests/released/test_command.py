"""The flags, settings, rule names, exit statuses and JSON of release 0.1.0."""

import json

import pytest
from released.stored import BASELINED, FIRST, RULES, report_on

NULL = type(None)
FORMATS = ["text", "concise", "sarif", "github", "html", "json"]
# Each choice is checked as it is parsed, and the last one counts.
REPORTING = " ".join(f"--format {format}" for format in FORMATS) + (
    f" --output out --select {','.join(RULES)} --ignore stale-count,unmapped-load"
    " --allow-package kernels --strict --statistics --all-frames"
)
WATCHING = "--machine 2xh100 --defer-init --timeout 60"
COMMANDS = {
    "imports": f"{WATCHING} --recursive --exclude tests --python python app gpu",
    "run": f"{WATCHING} --record recording --fail-fast --keep-status -- python clean.py",
    "check": "--exclude tests --python python --no-cache --fix --unsafe-fixes gpu.py app",
    "report": "recordings/clean recordings/unmodelled",
}

PLACE = {"path": str, "line": int}
REPORT = {
    "version": int,
    "machine": str,
    "findings": [
        dict.fromkeys(["rule", "severity", "message", "breaks", "help"], str)
        | {**PLACE, "code": str, "fix": str, "package": str, "processes": int}
        | {"origins": [{"host": str, "rank": (int, NULL), "pid": int}]}
        | {"stack": [{**PLACE, "function": str}], "related": [{**PLACE, "message": str}]}
    ],
    "problems": [{"message": str}],
    "limits": [{"message": str}],
}
DEVICES = {
    "version": int,
    "machine": str,
    "accelerator": str,
    "variables": {"CUDA_VISIBLE_DEVICES": str},
    "devices": [
        {"vendor": str, "kind": str, "index": (int, NULL), "physical_index": int}
        | {"name": str, "uuid": str, "total_memory": int, "free_memory": int}
        | {"compute_capability": [int], "visible": bool, "reason": (str, NULL)}
    ],
    "notes": [{"message": str}],
}


def assert_shape(value, shape):
    """It has at least these fields, of these types."""
    if isinstance(shape, dict):
        assert value.keys() >= shape.keys()
        for field in shape:
            assert_shape(value[field], shape[field])
    elif isinstance(shape, list):
        assert isinstance(value, list)
        for item in value:
            assert_shape(item, shape[0])
    else:
        assert type(value) in (shape if isinstance(shape, tuple) else [shape])


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_of_a_command_that_reports(project, command):
    if command == "report":
        for name in ("clean", "unmodelled"):
            report_on(FIRST / "recordings" / name, project)
    for flag in ("--write-baseline", "--baseline"):
        flags = f"{REPORTING} {flag} accepted.json {COMMANDS[command]}"
        done = project.dormant(command, *flags.split())
        assert done.returncode == 0, done.stderr
        assert json.loads((project.folder / "out").read_text())["findings"] == []


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ("--version", "dormant "),
        ("--help", "imports"),
        ("check -h", "--fix"),
        ("check --no-cache --diff train.py", "+++"),
        ("check --no-cache --format concise train.py", "train.py:8: warning[hardcoded-device] "),
        ("devices --machine t4 --format text", "T4"),
        ("record --machine t4 recording -- echo ran", "ran"),
        ("explain import-init", "import-init"),
        ("completion bash", "dormant"),
        ("completion zsh", "dormant"),
        ("completion fish", "dormant"),
    ],
)
def test_the_other_flags(project, arguments, printed):
    done = project.dormant(*arguments.split())
    assert done.returncode in (0, 1), done.stderr
    assert printed in done.stdout


def test_the_rules(project):
    assert set(project.dormant("explain").stdout.split()) >= set(RULES)


def test_the_settings(project):
    project.write(
        "pyproject.toml",
        """
        [tool.dormant]
        machine = "3xt4"
        select = ["import-init", "stale-count", "hardcoded-device", "hardcoded-backend"]
        ignore = ["stale-count"]
        allow-package = ["kernels"]
        exclude = ["*.ipynb"]
        strict = true
        baseline = "accepted.json"
        cuda-only = false
        helper-module = "accelerator"

        [tool.dormant.per-file-ignores]
        "src/**" = ["import-init", "hardcoded-device", "hardcoded-backend"]
        """,
    )
    accepted = {"path": "train.py", "rule": "hardcoded-device"}
    accepted["code"] = 'torch.empty(4, device="cuda")'
    project.write("accepted.json", json.dumps({"version": 1, "accepted": {"check": [accepted]}}))
    project.write("new.py", "import torch\n\ndef move(x):\n    return x.cuda()")
    paths = "--no-cache", "src", "train.py", "count.py", "new.py"

    result = project.judge("check", *paths)
    assert (result.status, result.places) == (1, [("hardcoded-device", "new.py", 4)])
    result = project.judge("imports", "app")
    assert (result.status, result.report["machine"]) == (0, "3xt4")
    assert project.dormant("check", "--write-helper", "accelerator.py").returncode == 0
    assert "from accelerator import" in project.dormant("check", "--diff", *paths).stdout


@pytest.mark.parametrize(
    ("status", "arguments"),
    [
        (0, "run --machine t4 -- true"),
        (0, "check --no-cache explore.ipynb"),
        (1, "check --no-cache --strict explore.ipynb"),
        (2, "check --no-such-flag"),
        (2, "run --machine no-such-machine -- true"),
        (3, "run --machine t4 -- false"),
        (3, "imports --machine t4 no_such_module"),
    ],
)
def test_exit_statuses(project, status, arguments):
    assert project.dormant(*arguments.split()).returncode == status


def test_keep_status(project):
    assert project.run("sh", "-c", "exit 7", flags=["--keep-status"]).status == 7


@pytest.mark.parametrize("command", [*BASELINED, "report"])
def test_the_json_report(project, command):
    if command == "report":
        result = report_on(FIRST / "recordings/early", project)
    else:
        result = project.judge(command, *BASELINED[command])
    assert_shape(result.report, REPORT)
    assert (result.status, result.report["version"]) == (1, 1)
    assert result.report["machine"] == ("" if command == "check" else "2xh100")
    for finding in result.findings:
        assert finding["severity"] in ("error", "warning")
        assert finding["fix"] in ("", "safe", "unsafe")
        assert finding["stack"]
        assert bool(finding["origins"]) or command in ("check", "imports")
        if finding["path"].endswith(".ipynb"):
            assert (finding["cell"], finding["stack"][-1]["cell"]) == (2, 2)


def test_the_devices_json(project):
    flags = "--machine", "2xh100", "--format", "json", "--output", "out"
    project.dormant("devices", *flags, env={"CUDA_VISIBLE_DEVICES": "1-2"})
    survey = json.loads((project.folder / "out").read_text())
    assert_shape(survey, DEVICES)
    assert (survey["version"], survey["machine"], survey["accelerator"]) == (1, "2xh100", "cuda")
    assert [(d["index"], d["visible"]) for d in survey["devices"]] == [(None, False), (0, True)]
    assert survey["notes"]
