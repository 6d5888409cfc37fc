"""Real projects, ported in one run. Each then gives the loss that it gave on NVIDIA's GPUs."""

import json
import re
import subprocess
import sys

import numpy
import pytest
from support import clone_of, python_path, release, torchrun

pytestmark = pytest.mark.field

NANOGPT = "nanoGPT", "3adf61e154c3fe3fca428ad6bc3818b27a3b8291"
DINO = "dino", "7c446df5b9f45747937fb0d72314eb9f7b66930a"


def copy_files(project, repository, commit, *files):
    git = "git", "-C", clone_of(repository)
    for name in files:
        (project.folder / name).write_bytes(
            subprocess.check_output([*git, "show", f"{commit}:{name}"])
        )


def port(project, command, machine):
    """Return the source of each line that the run reports, and of each that has no fix."""
    before = {path.name: path.read_text().splitlines() for path in project.folder.glob("*.py")}
    project.write("requirements.txt", "dormant")
    result = project.run(*command, machine=machine, flags=["--keep-going", "--fix"])
    found = [
        (rule, before[name][n - 1].strip()) for rule, name, n in result.places if name in before
    ]
    left = re.findall(r"^dormant:   (\S+):(\d+)$", result.stderr, re.MULTILINE)
    lines = [(project.folder / name).read_text().splitlines()[int(n) - 1] for name, n in left]
    return result, found, [line.strip() for line in lines]


def edit(project, name, old, new):
    path = project.folder / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


# DistributedDataParallel takes no index on a CPU, and `check` has no fix for that.
ON_AN_ACCELERATOR = 'device_ids=None if dormant.accelerator_type() == "cpu" else ['


class NanoGpt:
    OPTIONS = """
        --dataset=tiny --n_layer=2 --n_head=2 --n_embd=16 --block_size=16 --batch_size=2
        --gradient_accumulation_steps=2 --max_iters=8 --eval_interval=8 --eval_iters=2
        --warmup_iters=0 --learning_rate=0.01 --dtype=float32 --compile=False
    """

    def __init__(self, project, ranks):
        self.project, self.ranks = project, ranks
        copy_files(project, *NANOGPT, "train.py", "model.py", "configurator.py")
        (data := project.folder / "data/tiny").mkdir(parents=True)
        for name in ("train.bin", "val.bin"):
            (numpy.arange(999) % 7).astype("uint16").tofile(data / name)

    def command(self):
        words = "train.py", *self.OPTIONS.split()
        return torchrun(*words) if self.ranks == 2 else (sys.executable, *words)

    def losses(self, machine):
        result = self.project.run(*self.command(), machine=machine)
        assert (result.status, result.findings) == (0, []), result.stderr
        return [float(loss) for loss in re.findall(r"loss ([\d.]+)", result.stdout)]


@pytest.mark.parametrize("ranks", [1, 2])
def test_nanogpt(project, ranks):
    nanogpt = NanoGpt(project, ranks)
    original = nanogpt.losses("2xh100")
    assert len(original) == 13
    assert original[-1] < original[0] - 0.5

    result, found, left = port(project, nanogpt.command(), "2xascend")
    assert result.problems == "", result.stderr
    assert (len(found), left) == ({1: 2, 2: 4}[ranks], [])
    same = pytest.approx(original, abs=1e-4)  # it prints four places
    assert nanogpt.losses("2xascend") == same
    if ranks == 2:
        left = port(project, nanogpt.command(), "cpu")[2]
        assert left == ["model = DDP(model, device_ids=[ddp_local_rank])"]
        edit(project, "train.py", "device_ids=[", ON_AN_ACCELERATOR)
    assert nanogpt.losses("cpu") == same
    assert nanogpt.losses("2xh100") == original


class Dino:
    OPTIONS = """
        --arch vit_tiny --patch_size 16 --out_dim 32 --local_crops_number 0 --drop_path_rate 0
        --use_fp16 false --batch_size_per_gpu 1 --epochs 1 --warmup_epochs 0 --num_workers 0
        --lr 0.1 --data_path images --output_dir
    """
    # Its augmentations draw from the one generator that it does not seed.
    SEEDED = """
        import random, runpy
        random.seed(0)
        runpy.run_path("main_dino.py", run_name="__main__")
    """

    def __init__(self, project):
        self.project, self.runs = project, 0
        copy_files(project, *DINO, "main_dino.py", "utils.py", "vision_transformer.py")
        project.environ.update(python_path(release("torchvision==0.29.2", "pillow")))
        # Its options list the models of another repository, which would be downloaded.
        project.write("torch_home/hub/facebookresearch_xcit_main/hubconf.py", "")
        project.environ["TORCH_HOME"] = str(project.folder / "torch_home")
        project.write("seeded.py", self.SEEDED)
        (images := project.folder / "images/noise").mkdir(parents=True)
        for number in range(4):
            pixels = numpy.random.default_rng(number).bytes(32 * 32 * 3)
            (images / f"{number}.ppm").write_bytes(b"P6 32 32 255\n" + pixels)

    def command(self):
        self.runs += 1  # it would resume from the last run's folder
        return torchrun("seeded.py", *self.OPTIONS.split(), f"run{self.runs}")

    def loss(self, machine):
        result = self.project.run(*self.command(), machine=machine)
        assert result.problems == "", result.stderr
        return json.loads((self.project.folder / f"run{self.runs}/log.txt").read_text())[
            "train_loss"
        ]


def test_dino(project):
    dino = Dino(project)
    original = dino.loss("2xh100")

    _, found, left = port(project, dino.command(), "2xascend")
    assert [line for rule, line in found if rule == "unsupported-on-device"] == [
        "dist.all_reduce(t)"
    ]
    assert (sum(rule != "unsupported-on-device" for rule, _ in found), left) == (7, [])
    edit(project, "utils.py", "dtype=torch.float64", "dtype=torch.float32")
    assert dino.loss("2xascend") == pytest.approx(original, rel=1e-5)

    left = port(project, dino.command(), "cpu")[2]
    assert left == ["student = nn.parallel.DistributedDataParallel(student, device_ids=[args.gpu])"]
    edit(project, "main_dino.py", "(student, device_ids=[", f"(student, {ON_AN_ACCELERATOR}")
    assert dino.loss("cpu") == pytest.approx(original, rel=1e-5)
