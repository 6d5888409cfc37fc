"""Draws a sample of the portability rules' findings, and prints their precision.

    python benchmarks/precision.py

The labels in precision.tsv are model-labelled. A finding is true if the code can be reached on a
CPU or another accelerator and fails or misbehaves there, or if porting it would mean changing it.
A sampled finding with no label is printed as a row to fill in, and the exit status is then 1.
"""

import csv
import hashlib
import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from support import DORMANT, release  # noqa: E402

from dormant.rules.catalogue import PORTABILITY  # noqa: E402

SEED, SIZE, PER_PACKAGE = 1, 100, 10
# The rules were tuned on other packages. Tuning them on these calls for a new list.
PACKAGES = {
    "allennlp==2.10.1": "allennlp",
    "anomalib==2.7.0": "anomalib",
    "axolotl==0.19.0": "axolotl",
    "espnet==202511": "espnet2",
    "llmcompressor==0.15.0": "llmcompressor",
    "mmagic==1.2.0": "mmagic",
    "nerfstudio==1.1.5": "nerfstudio",
    "OpenNMT-py==3.5.1": "onmt",
    "pyiqa==0.1.16": "pyiqa",
    "recbole==1.2.1": "recbole",
    "stanza==1.15.1": "stanza",
    "super-gradients==3.7.1": "super_gradients",
    "unsloth-zoo==2026.10.9": "unsloth_zoo",
    "xtuner==0.2.0": "xtuner",
}

Key = tuple[str, ...]  # the package, its version, the path, the line and the rule


def findings(pin: str, module: str) -> set[Key]:
    command = *DORMANT, "check", module, "--select", ",".join(PORTABILITY), "--format", "json"
    done = subprocess.run(command, cwd=release(pin), capture_output=True)
    found = json.loads(done.stdout)["findings"]
    return {(*pin.split("=="), f["path"], str(f["line"]), f["rule"]) for f in found}


def shuffled(keys: set[Key]) -> list[Key]:
    """By a hash, so that a finding that comes or goes leaves the rest of the sample alone."""
    return sorted(keys, key=lambda key: hashlib.sha256(repr((SEED, key)).encode()).digest())


def draw() -> list[Key]:
    pools = [findings(pin, module) for pin, module in PACKAGES.items()]
    return sorted(shuffled({key for pool in pools for key in shuffled(pool)[:PER_PACKAGE]})[:SIZE])


def main() -> int:
    with open(ROOT / "benchmarks/precision.tsv", newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    labels = {tuple(row[:5]): row[5] == "true" for row in rows}
    sample = draw()
    if unlabelled := [key for key in sample if key not in labels]:
        print(*map("\t".join, unlabelled), sep="\n")
        return 1
    for rule in [*sorted(PORTABILITY), "all"]:
        verdicts = [labels[key] for key in sample if rule in (key[4], "all")]
        print(f"{rule}: {sum(verdicts)} of {len(verdicts)} are true")
    return 0


if __name__ == "__main__":
    sys.exit(main())
