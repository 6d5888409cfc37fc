"""Judges the packages in ecosystem.txt, and prints the verdicts for docs/ecosystem.md.

    python benchmarks/ecosystem.py [MODULE...]

Each verdict on a plain import is then tried by its symptoms, with no recorder, and modules that
failed are imported without dormant. The exit status is 1 if any disagrees. The full
reports are left in .cache/ecosystem.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from support import CACHE, DORMANT, python_beside, release  # noqa: E402

PINS = re.findall(r"^(\S+==\S+) +# (\S+)$", (ROOT / "benchmarks/ecosystem.txt").read_text(), re.M)
REPORTS = CACHE / "ecosystem"
# What a package needs in place of the pins that the others get.
OVERRIDES = {"torchtune": ["torchao==0.15.0"]}

HEADING = """\
| Package | Version | `import` starts the driver at | `defer_init` cures | `--recursive` | `check` |
|---|---|---|---|---|---|"""
SYMPTOMS = """
import contextlib, ctypes, os, sys, dormant
dormant.simulate("2xh100")
with dormant.defer_init() if sys.argv[2] == "defer" else contextlib.nullcontext():
    __import__(sys.argv[1])

import torch
if os.fork() == 0:
    with contextlib.suppress(RuntimeError):
        torch.ones(1, device="cuda")
        os._exit(0)
    os._exit(1)
fork_breaks = os.wait()[1] != 0

os.environ["CUDA_VISIBLE_DEVICES"] = "1"
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(count))
print("\\nbroken" if fork_breaks or count.value != 1 else "\\nsound", flush=True)
os._exit(0)
"""


class Package:
    def __init__(self, python: Path, module: str) -> None:
        self.python, self.module = python, module
        folders = [release(pin) for pin in OVERRIDES.get(module, ())]
        self.environ = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}

    def _execute(self, *command: object) -> str:
        options = {"env": self.environ, "cwd": REPORTS, "text": True}
        done = subprocess.run(list(map(str, command)), capture_output=True, **options)
        return done.stdout

    def judge(self, name: str, *arguments: object) -> dict:
        output = REPORTS / f"{self.module}.{name}.json"
        output.unlink(missing_ok=True)
        flags = "--python", self.python, "--format", "json", "--output", output
        self._execute(*DORMANT, *arguments, *flags)
        return json.loads(output.read_text())

    def imports(self, name: str, *flags: str) -> dict:
        return self.judge(name, "imports", self.module, "--machine", "2xh100", *flags)

    def check(self) -> dict:
        [folder] = self.python.parent.parent.glob(f"lib/*/site-packages/{self.module}")
        return self.judge("check", "check", folder, "--select", "import-init,import-needs-device")

    def fails_only_when_watched(self, report: dict) -> list[str]:
        """Of the modules that fail with one error at one line, only the last is tried."""
        messages = (problem["message"] for problem in report["problems"])
        told = (re.match(r"importing (\S+) (.*)", message) for message in messages)
        failures = {failure[2]: failure[1] for failure in told if failure}
        code = "import sys; __import__(sys.argv[1]); print('\\nimported')"
        outputs = {name: self._execute(self.python, "-c", code, name) for name in failures.values()}
        return [name for name, output in outputs.items() if "imported" in output.splitlines()]

    def is_broken(self, how: str) -> bool:
        return {"broken": True, "sound": False}[
            self._execute(self.python, "-c", SYMPTOMS, self.module, how).splitlines()[-1]
        ]


def place(finding: dict) -> str:
    return f"`{finding['path'].rpartition('site-packages/')[2]}:{finding['line']}`"


def count(report: dict) -> str:
    failed = len(report["problems"])
    return f"{len(report['findings'])}" + f" ({failed} failed)" * bool(failed)


def main(wanted: list[str]) -> int:
    python = python_beside(*(pin for pin, _ in PINS))
    REPORTS.mkdir(exist_ok=True)
    print(HEADING)
    false_verdicts = []
    for pin, module in PINS:
        if wanted and module not in wanted:
            continue
        package = Package(python, module)
        plain = package.imports("plain")
        is_guilty = bool(plain["findings"])
        if plain["problems"] or is_guilty != package.is_broken("plain"):
            false_verdicts.append(module)
        culprit = place(plain["findings"][0]) if is_guilty else ""
        cured = ("no" if package.is_broken("defer") else "yes") if is_guilty else ""
        recursive = package.imports("recursive", "--recursive")
        false_verdicts += package.fails_only_when_watched(recursive)
        counts = count(recursive), count(package.check())
        print("|", " | ".join([*pin.split("=="), culprit, cured, *counts]), "|", flush=True)
    print("\nVerdicts that the symptoms did not bear out:", ", ".join(false_verdicts) or "none")
    return int(bool(false_verdicts))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
