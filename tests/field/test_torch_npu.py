"""The stand-in for torch_npu, against the wheel. The wheel is read, and never imported."""

import ast
import json
import runpy
import sys

import pytest
from support import ROOT, release

pytestmark = pytest.mark.field

LISTER = ROOT / "tests/field/programs/torch_npu_names.py"

EVERY_NAME = """
    import importlib, json, torch, torch_npu
    from dormant.simulation.gaps import NotSimulatedError

    works, lacks = [], []
    for module, names in json.load(open("names.json")).items():
        if not module.endswith("transfer_to_npu"):
            found = importlib.import_module(module)
            for name in names:
                value = getattr(found, name)
                if type(value).__name__ != "_Lacking":
                    works.append(f"{module}.{name}")
                    continue
                try:
                    value()
                except NotSimulatedError as error:
                    assert name in str(error)
                    lacks.append(f"{module}.{name}")
    assert not torch.npu.is_initialized()
    ours = [name for name, value in vars(torch.npu).items() if type(value) is not type(os)]
    print(json.dumps([works, lacks, [name for name in ours if name[0] != "_"]]))
"""

TRANSFERRED = """
    import json, torch, torch._dynamo

    owners = {"torch": torch, "tensor": torch.Tensor, "module": torch.nn.Module, "cuda": torch.cuda}
    before = {key: dict(vars(owner)) for key, owner in owners.items()}
    from torch_npu.contrib import transfer_to_npu
    from dormant.simulation.ascend.transfer import EXEMPT_FUNCTIONS

    changed = {
        key: [name for name, value in vars(owner).items() if before[key].get(name) is not value]
        for key, owner in owners.items()
    }
    changed["wrapped"] = [
        name for name in changed["cuda"]
        if getattr(getattr(torch.cuda, name), "__wrapped__", 0) is getattr(torch.npu, name, 1)
    ]
    changed["exempt"] = [f"{m}.{n}" for m, names in EXEMPT_FUNCTIONS.items() for n in names.split()]
    print(json.dumps(changed))
"""


@pytest.fixture(scope="module")
def wheel():
    return release("torch-npu==2.14.0") / "torch_npu"


@pytest.fixture(scope="module")
def names(wheel):
    return runpy.run_path(str(LISTER))["public_names"](wheel)


def test_the_list_of_names_is_the_wheels(project, wheel):
    listed = ROOT / "src/dormant/simulation/ascend/names.txt"
    assert project.execute(sys.executable, LISTER, wheel).stdout == listed.read_text()


def test_every_public_name_works_or_says_that_the_simulation_lacks_it(project, names):
    public = {module: sorted(defined) for module, (defined, _) in names.items()}
    project.write("names.json", json.dumps(public))
    works, lacks, ours = json.loads(project.simulate(EVERY_NAME, "2xascend").stdout)
    assert set(ours) <= names["torch_npu.npu"][0]
    exports = {f"torch_npu.npu.{name}" for name in names["torch_npu.npu"][1]}
    figures = len(exports.intersection(works)), len(exports), len(works), len(works + lacks)
    manual = " ".join((ROOT / "docs/ascend.md").read_text().split())
    assert (
        "{} of the {} names that `torch.npu` exports work, and {} of the {:,}".format(*figures)
        in manual
    )


def test_the_wheel_has_the_checks_that_the_simulation_imitates(wheel):
    library = (wheel / "lib/libtorch_npu.so").read_bytes()
    for words in (
        b"do not support double dtype now, dtype cast replace with float",
        b"should not be float64",  # sort
        b"upsample_binlinear_2d not support torch.fp64",
        b": Unsupported data type ",  # HCCL's reductions
        b"Cannot use ReduceOp.",
    ):
        assert library.count(words), words


def test_transfer_to_npu_changes_what_the_wheels_does(project, wheel, names):
    tree = ast.parse((wheel / "contrib/transfer_to_npu.py").read_text())
    lists = {
        node.targets[0].id: {name for name in ast.literal_eval(node.value) if name[0] != "_"}
        for node in tree.body
        if isinstance(node, ast.Assign) and node.targets[0].id.endswith("white_list")
    }
    assigned = [ast.unparse(n.targets[0]) for n in ast.walk(tree) if isinstance(n, ast.Assign)]

    def set_on(owner):
        return {name.rpartition(".")[2] for name in assigned if name.rpartition(".")[0] == owner}

    printed = json.loads(project.simulate(TRANSFERRED, "2xascend").stdout)
    changed = {key: set(value) for key, value in printed.items()}
    # The simulation changes how these two classes are called, and keeps the classes.
    in_torch = changed["torch"] | {"Generator", "Event"}
    assert in_torch == lists["torch_fn_white_list"] | set_on("torch")
    assert changed["tensor"] == lists["torch_tensor_fn_white_list"] | set_on("torch.Tensor")
    assert changed["module"] == lists["torch_module_fn_white_list"] | set_on("torch.nn.Module")
    later = {"default_generators"}  # when the driver starts
    assert changed["cuda"] | later == names["torch_npu.npu"][1] | set_on("torch.cuda")
    unwrapped = {"list_gpu_processes", "caching_allocator_alloc"}  # neither can run
    assert changed["wrapped"] == lists["torch_cuda_fn_white_list"] - unwrapped
    libraries = json.loads((wheel / "contrib/apis_config.json").read_text()).values()
    exempt = {name for library in libraries for name in library["apis"] if "test_utils" not in name}
    assert changed["exempt"] == exempt
