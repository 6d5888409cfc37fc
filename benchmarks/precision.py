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

from dormant.rules import PORTABILITY  # noqa: E402

SEED, SIZE, PER_PACKAGE = 1, 100, 10
# The rules have been mended on these. A figure for unseen code calls for a new list.
PACKAGES = {
    "beir==2.2.0": "beir",
    "colbert-ai==0.2.22": "colbert",
    "controlnet-aux==0.0.10": "controlnet_aux",
    "deepke==2.2.7": "deepke",
    "denoiser==0.1.5": "denoiser",
    "mmocr==1.0.1": "mmocr",
    "mmpretrain==1.2.0": "mmpretrain",
    "mmrazor==1.0.0": "mmrazor",
    "parlai==1.7.2": "parlai",
    "pycorrector==1.1.4": "pycorrector",
    "pyserini==1.6.0": "pyserini",
    "pytorch-tabular==1.2.0": "pytorch_tabular",
    "rvc-python==0.1.5": "rvc_python",
    "salesforce-lavis==1.0.2": "lavis",
    "scgpt==0.2.4": "scgpt",
    "segment-geospatial==1.4.2": "samgeo",
    "so-vits-svc-fork==4.2.30": "so_vits_svc_fork",
    "supar==1.1.4": "supar",
    "torch-em==0.10.9": "torch_em",
    "towhee==1.1.3": "towhee",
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
