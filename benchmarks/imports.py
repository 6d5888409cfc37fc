"""Times `imports --recursive` against an interpreter for each module.

Every side uses all the cores. The peers are timed on a seeded sample of the modules, and scaled.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import DORMANT, python_beside

SAMPLE = 30
DIFFUSERS = "diffusers==0.43.0", "transformers==5.27.1", "accelerate==1.16.0"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def compare(python, folder, package):
    files = sorted((folder / package).rglob("*.py"))
    names = (".".join(file.relative_to(folder).with_suffix("").parts) for file in files)
    modules = [name.removesuffix(".__init__") for name in names]
    sample = random.Random(0).sample(modules, SAMPLE)

    def judge(*arguments):
        options = "--python", python, "--machine", "2xh100", "--format", "json"
        done = subprocess.run(
            [*DORMANT, "imports", *arguments, *options], cwd=scratch, capture_output=True
        )
        return {(f["rule"], f["path"], f["line"]) for f in json.loads(done.stdout)["findings"]}

    def import_plainly(module):
        subprocess.run([python, "-c", f"import {module}"], cwd=scratch, capture_output=True)

    shared, alone = set(), set()
    ours = seconds(lambda: shared.update(judge(package, "--recursive")))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        peers = {
            "`dormant imports`": seconds(lambda: alone.update(judge(*sample))),
            "a bare `import`": seconds(lambda: list(pool.map(import_plainly, sample))),
        }
    assert alone <= shared, alone - shared
    for peer, sampled in peers.items():
        whole = sampled * len(modules) / SAMPLE
        label = f"`--recursive` on the {len(modules)} modules of {package}, to {peer} for each"
        print(f"{ours / whole:5.3g}x  {label}  ({ours:.0f} s against {whole:.0f} s)", flush=True)
    print(f"        {len(shared)} findings, which include the sample's {len(alone)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "models").mkdir()
        Path(scratch, "models/__init__.py").touch()
        for number in range(199):
            source = "import torch\n\nclass Model(torch.nn.Module):\n    pass\n"
            Path(scratch, f"models/module_{number}.py").write_text(source)
        compare(sys.executable, Path(scratch), "models")

        python = python_beside(*DIFFUSERS)
        compare(python, next(python.parent.parent.glob("lib/*/site-packages")), "diffusers")
