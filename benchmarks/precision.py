"""Draws findings and unflagged lines from the projects in unseen.txt, and prints how they fare.

    python benchmarks/precision.py

The labels are model-labelled. In precision.tsv a finding is `right` if the code can be reached and
fails or misbehaves as the finding says, `useless` if it is true but no maintainer would act on it,
and else `wrong`. In recall.tsv a line that mentions CUDA is `missed` if a rule that is on by
default should have reported it, and else `fine`. A sampled row with no label is printed, to be
filled in, and the exit status is then 1.
"""

import ast
import csv
import hashlib
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))
from support import DORMANT, release  # noqa: E402

SIZE, PER_PROJECT = 100, 12
PINS = [
    line
    for line in (HERE / "unseen.txt").read_text().splitlines()
    if "==" in line and line[0] != "#"
]

Key = tuple[str, ...]  # the pin, the path, the line, and for a finding its rule and severity


def packages(pin: str) -> list[Path]:
    return sorted(path for path in release(pin).iterdir() if any(path.glob("**/__init__.py")))


def findings(pin: str) -> set[Key]:
    command = *DORMANT, "check", *packages(pin), "--format", "json"
    found = json.loads(subprocess.run(command, cwd=release(pin), capture_output=True).stdout)
    return {(pin, f["path"], str(f["line"]), f["rule"], f["severity"]) for f in found["findings"]}


def mentions(pin: str) -> set[Key]:
    """The lines whose code, and not only a comment or prose, mentions CUDA."""
    found = set()
    for path in (path for package in packages(pin) for path in package.rglob("*.py")):
        try:
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
        except SyntaxError:
            continue
        for node in nodes:
            word = (
                getattr(node, "attr", None)
                or getattr(node, "id", None)
                or getattr(node, "value", "")
            )
            if isinstance(word, str) and "cuda" in word.lower() and " " not in word:
                found.add((pin, str(path.relative_to(release(pin))), str(node.end_lineno)))
    return found


def shuffled(keys: set[Key]) -> list[Key]:
    """By a hash, so that a row that comes or goes leaves the rest of the sample alone."""
    return sorted(keys, key=lambda key: hashlib.sha256(repr(key).encode()).digest())


def draw(pools: list[set[Key]]) -> list[Key]:
    return sorted(shuffled({key for pool in pools for key in shuffled(pool)[:PER_PROJECT]})[:SIZE])


def labelled(name: str, sample: list[Key]) -> dict[Key, str]:
    with open(HERE / name, newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    labels = {tuple(row[:-2]): row[-2] for row in rows}
    if missing := [key for key in sample if key not in labels]:
        print(f"no label in {name}:", *map("\t".join, missing), sep="\n")
    return {key: labels.get(key, "") for key in sample}


def main() -> int:
    found = list(map(findings, PINS))
    flagged = {key[:3] for pool in found for key in pool}
    unflagged = [mentions(pin) - flagged for pin in PINS]
    sample, errors = draw(found), sorted(key for pool in found for key in pool if key[4] == "error")
    labels = labelled("precision.tsv", sorted({*sample, *errors}))
    lines = labelled("recall.tsv", draw(unflagged))
    if not all((*labels.values(), *lines.values())):
        return 1
    verdicts = {key: labels[key] for key in sample}
    for rule in [*sorted({key[3] for key in sample}), "all"]:
        print(rule, dict(Counter(v for key, v in verdicts.items() if rule in (key[3], "all"))))
    print("every error, drawn or not", dict(Counter(labels[key] for key in errors)))
    true = len(flagged) * sum(v == "right" for v in verdicts.values()) / len(verdicts)
    missed = sum(map(len, unflagged)) * sum(v == "missed" for v in lines.values()) / len(lines)
    print(
        f"{len(flagged)} lines flagged, {sum(map(len, unflagged))} not:",
        dict(Counter(lines.values())),
    )
    print(f"about {true / (true + missed):.0%} of the true faults are found")
    return 0


if __name__ == "__main__":
    sys.exit(main())
