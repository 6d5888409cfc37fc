"""Recordings and baselines that release 0.1.0 wrote. `stored.py` tells how."""

import json

import pytest
from released.stored import BASELINED, FIRST, RULES, RUNS, read, report_on

RELEASED_RULES = "--select", ",".join(RULES)  # a later rule may find more
ALL = FIRST / "baselines/all.json"


def facts(report):
    """All of the findings but their wording."""

    def place(frame):
        return frame["path"], frame.get("cell"), frame["line"]

    return {
        (finding["rule"], *place(finding)): {
            **{field: finding[field] for field in ("severity", "code", "package", "processes")},
            "stack": [(*place(frame), frame["function"]) for frame in finding["stack"]],
            "related": [place(frame) for frame in finding["related"]],
            "origins": [(o["host"], o["rank"], o["pid"]) for o in finding["origins"]],
        }
        for finding in report["findings"]
    }


@pytest.mark.parametrize("name", [*RUNS, "ranks"])
def test_a_recording_opens_whole(project, name):
    released = read(FIRST / f"reports/{name}.json")
    result = report_on(FIRST / "recordings" / name, project, *RELEASED_RULES)
    assert facts(result.report) == facts(released)
    assert (result.status, result.report["machine"]) == (released["status"], released["machine"])
    # An event that cannot be read would be one more problem.
    assert len(result.report["problems"]) == len(released["problems"]), result.problems
    # That release spoke of lru_cache beside every import-init, whether it bore on it or not.
    limits = [limit for limit in released["limits"] if "lru_cache" not in limit["message"]]
    assert len(result.report["limits"]) >= len(limits), result.limits


def test_the_recordings_can_be_drawn(project):
    done = project.dormant("report", "--output", "report.html", FIRST / "recordings")
    assert done.returncode == 1, done.stderr
    page = (project.folder / "report.html").read_text()
    assert "rank 5" in page
    assert "damaged" not in page


def test_the_recordings_hold_every_event_and_every_rule_of_a_run():
    files = FIRST.glob("recordings/*/*.jsonl")
    events = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    both = ["start", "call", "failure", "context", "environ", "gap"]
    assert {(event["event"], event.get("level")) for event in events} == {
        *((name, None) for name in ["run", "outcome"]),
        *((name, "native") for name in both),
        *((name, "python") for name in [*both, "cached", "import", "framework"]),
    }
    found = {f["rule"] for file in FIRST.glob("reports/*") for f in read(file)["findings"]}
    not_of_run = {"import-needs-device", "cuda-only-api", "cuda-only-test", "unmapped-load"}
    assert found == set(RULES) - not_of_run


@pytest.mark.parametrize("command", BASELINED)
@pytest.mark.parametrize("kind", ["baseline", "report"])
def test_a_baseline_accepts_its_findings_and_no_other(project, command, kind):
    report = FIRST / f"baselines/{command}-report.json"
    if command == "check":  # a line that is like one it has
        path, line = "src/model/layers.py", "def moved(x): x = x.cuda()"
    else:
        path, line = "app/__init__.py", "from gpu import driver; driver.cuInit(0)"
    text = (project.folder / path).read_text()
    (project.folder / path).write_text(f"{line}\n{text}" if command == "check" else text + line)

    baseline = ALL if kind == "baseline" else report
    result = project.judge(command, *RELEASED_RULES, "--baseline", baseline, *BASELINED[command])
    assert {finding["code"] for finding in result.findings} == {line}
    assert result.report["baselined"] == len(read(report)["findings"])


@pytest.mark.parametrize("command", BASELINED)
def test_findings_keep_their_identity_in_a_baseline(project, command):
    def entries(path):
        fields = "path", "rule", "code", "function", "count"
        return sorted([row[field] for field in fields] for row in read(path)["accepted"][command])

    project.dormant(command, *RELEASED_RULES, "--write-baseline", "new.json", *BASELINED[command])
    assert entries(project.folder / "new.json") == entries(ALL)
