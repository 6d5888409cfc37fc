"""Times `dormant check` on transformers, as a ratio to ruff with one rule. They take turns."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
EDITED = "transformers/models/llama/modeling_llama.py", "transformers/modeling_utils.py"
BIN = Path(sys.executable).parent
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode


def measure(*command, path="transformers"):
    """Wall seconds, CPU seconds, and the peak memory of its largest process in MB."""
    began = time.perf_counter()
    process = subprocess.Popen([*command, path], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, 1), command
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare():
    commands = {
        "ruff": [BIN / "ruff", "check", "--no-cache", "--isolated", "--select", "TID251"],
        "cold": [BIN / "dormant", "check", "--no-cache"],
        "cached": [BIN / "dormant", "check"],
        "after an edit to a model": [BIN / "dormant", "check"],
        "after an edit to a file that all models use": [BIN / "dormant", "check"],
    }
    edits = dict(zip(list(commands)[3:], EDITED, strict=True))

    def turn(name):
        if name in edits:
            with open(edits[name], "a") as file:
                file.write("\ndef added():\n    return 1\n")
            time.sleep(0.1)  # a file that has only just changed is never taken for settled
        return measure(*commands[name])

    measure(*commands["cached"])
    rounds = [list(map(turn, commands)) for _ in range(ROUNDS)]
    by_command = zip(*rounds, strict=True)
    medians = [list(map(statistics.median, zip(*runs, strict=True))) for runs in by_command]
    ruff_wall, ruff_cpu, _ = medians[0]
    for name, (wall, cpu, memory) in zip(commands, medians, strict=True):
        print(
            f"{wall / ruff_wall:5.2f}x wall ({wall:.2f} s)  {cpu / ruff_cpu:5.2f}x CPU "
            f"({cpu:.2f} s)  {memory:4.0f} MB  {name}"
        )


def growth():
    """On copies of the package, less its models. Its imports are relative, so each stands alone."""
    figures = []
    for copies in (10, 1):
        for number in range(copies):
            copy = f"../copies_{copies}/package_{number}"
            shutil.copytree("transformers", copy, ignore=shutil.ignore_patterns("models"))
        figures.append(measure(BIN / "dormant", "check", "--no-cache", path=os.path.dirname(copy)))
    for label, large, small in zip(("wall time", "CPU time", "memory"), *figures, strict=True):
        print(f"{large / small:5.2f}x {label}, at ten times the files ({large:.3g} to {small:.3g})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        flags = "--quiet", "--no-deps", "--no-compile", "--target", f"{folder}/project"
        subprocess.run([BIN / "pip", "install", *flags, "transformers==5.27.1"], check=True)
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        os.chdir(f"{folder}/project")
        compare()
        growth()
        os.chdir(BIN)  # out of the folder that is about to go
