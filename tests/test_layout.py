"""Rules for the source."""

import ast
import graphlib
import inspect
import re
import subprocess
import sys
import textwrap

import grimp
import pytest
from support import ROOT

import dormant.testing
from dormant.simulation import startup

SOURCE = ROOT / "src"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}
PRIVATE = re.compile(r"_[A-Za-z]\w*")
PRIVATE_PATH = re.compile(r"\btorch(?:\\?\.\w+)*?\\?\.(_[A-Za-z]\w*)")
NOT_TORCHS = {"_getframe", "_identity", "_replace", "_asdict", "_at_fork_reinit", "_dormant_driver"}
NOT_TORCHS |= {"_exit", "_current_frames", "_register_atexit", "_bootstrap", "_Fork", "_USE_PSUTIL"}
NOT_TORCHS |= {"_init_handles", "_pack_args", "_bench", "_allocator"}  # Triton's
NOT_TORCHS |= {"_dummy_sampler_run", "_backends", "_Kernel", "_LaunchConfiguration"}  # adapted ones
NOT_TORCHS |= {"_handle", "_frozen_importlib", "_module_locks", "_actions", "_setupstate"}
NOT_TORCHS |= {"_dormant", "_batches"}
# `calls` has those that are needed at start-up, where torch_compat is not yet loaded.
MAY_BE_PRIVATE = ("dormant.torch_compat", "dormant.calls")
EXCEPTIONS = {
    # Endings of collectives' names, and torch_npu's modules.
    "dormant.simulation.collectives.watch": {"_base", "_tensor"},
    "dormant.simulation.ascend": {"_C"},
    "dormant.simulation.ascend.device": {"_C", "_distributed_c10d"},
}
# Operators are left out: kernels are registered by their names, and torch_compat looks those up.
LIST_TORCHS_NAMES = """
import torch, torch.distributed.distributed_c10d as c10d
owners = torch, torch._C, torch.Tensor, torch.nn.Module(), torch.cuda, torch.autograd, c10d
print(*{name for owner in owners for name in dir(owner) if not hasattr(torch.ops.aten, name)})
"""


@pytest.fixture(scope="module")
def torchs_names():
    output = subprocess.check_output([sys.executable, "-c", LIST_TORCHS_NAMES], text=True)
    return set(filter(PRIVATE.fullmatch, output.split()))


def private_names(source, torchs_names):
    """The private names that some source uses, and that may be torch's."""
    nodes = list(ast.walk(ast.parse(source)))
    members = [member for n in nodes if isinstance(n, ast.ClassDef) for member in n.body]
    own = {member.name for member in members if isinstance(member, ast.FunctionDef)}
    stored = [n for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store]
    own |= {n.attr for n in stored if ast.unparse(n.value) == "self"}
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    names = []
    for node in nodes:
        if isinstance(node, ast.Attribute):
            is_ambiguous = node.attr in torchs_names and ast.unparse(node.value) != "self"
            if node.attr not in own or is_ambiguous:
                names.append(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            if any(path.partition(".")[0] == "torch" for path in paths):
                names += ".".join(paths).split(".")
        elif isinstance(node, ast.Subscript):  # as in vars(module)["_name"]
            names.append(start_of(node.slice))
        elif isinstance(node, ast.Call):
            names += [keyword.arg or "" for keyword in node.keywords]
            function = ast.unparse(node.func).rpartition(".")[2]
            if function in ("getattr", "setattr", "hasattr", "delattr"):
                names.append(start_of(node.args[1]))
            elif function in ("attrgetter", "methodcaller"):
                names += start_of(node.args[0]).split(".")
        elif isinstance(node, ast.Constant) and node not in docstrings:
            text = re.sub("`.*?`", "", str(node.value))  # what a rule's explanation quotes
            names += [*PRIVATE_PATH.findall(text), *torchs_names.intersection(text.split("."))]
    return {name for name in names if PRIVATE.fullmatch(name)} - NOT_TORCHS


def start_of(node):
    """A string, or an f-string up to its first field."""
    first = node.values[0] if isinstance(node, ast.JoinedStr) else node
    return str(first.value) if isinstance(first, ast.Constant) else ""


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("torch._C.Generator()", "_C"),
        ("op._schema", "_schema"),
        ("self._cdata", "_cdata"),
        ("module._initialized = True", "_initialized"),
        ("from torch import _dynamo", "_dynamo"),
        ("import torch.utils._pytree", "_pytree"),
        ("getattr(module, '_is_in_bad_fork', bool)", "_is_in_bad_fork"),
        ("setattr(bindings, f'_cuda_{name}', function)", "_cuda_"),
        ("vars(module)['_lazy_init']", "_lazy_init"),
        ("vars(module).update(_utils=1)", "_utils"),
        ("vars(module).get('_lazy_init')", "_lazy_init"),
        ("for name in ['_cdata']: getattr(tensor, name)", "_cdata"),
        ("operator.attrgetter('grad._private')", "_private"),
        ("import_module('torch.utils._pytree')", "_pytree"),
        ("sys.modules.get(f'torch._dynamo.{name}')", "_dynamo"),
        (r"re.compile(r'torch\.distributed\._tensor')", "_tensor"),
        ("class View:\n def _base(self, tensor): return tensor._base", "_base"),
    ],
)
def test_each_spelling_of_a_private_name_is_noticed(source, name, torchs_names):
    assert private_names(source, torchs_names) == {name}


def test_private_names_of_torch_are_only_in_torch_compat(torchs_names):
    modules = [module for module in FILES if not module.startswith(MAY_BE_PRIVATE)]
    found = {module: private_names(FILES[module].read_text(), torchs_names) for module in modules}
    found = {module: names - EXCEPTIONS.get(module, set()) for module, names in found.items()}
    assert len(found) > 300
    assert {module: names for module, names in found.items() if names} == {}


@pytest.mark.parametrize("name", [*dormant.__all__, *dormant.testing.__all__])
def test_a_public_name_documents_its_arguments_and_has_an_example(name):
    public = getattr(dormant if name in dormant.__all__ else dormant.testing, name)
    text = inspect.cleandoc(public.__doc__)
    has_own_arguments = inspect.isfunction(public) or "__init__" in vars(public)
    arguments = set(inspect.signature(public).parameters) if has_own_arguments else set()
    assert arguments - {"message"} <= set(re.findall(r"^    (\w+): ", text, re.MULTILINE))
    assert ast.parse(textwrap.dedent(text.partition("\nExample:\n")[2])).body


def test_there_is_no_import_circle():
    """Imports in functions and for type checking count too."""
    graph = grimp.build_graph("dormant", cache_dir=None)
    modules = graph.modules.intersection(FILES)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in modules}
    by_name = {
        name for name in FILES if re.search(r"\.(amd|ascend|nvidia|libraries|compiler)\.", name)
    }
    imports[startup.__name__] |= by_name
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("dormant.simulation.protocol") < order.index(startup.__name__)


@pytest.mark.parametrize("folder", ["record", "simulation"])
def test_there_is_no_circle_among_the_c_files(folder, tmp_path):
    sources = sorted((ROOT / "native" / folder).glob("*.c"))
    macros = "-D_GNU_SOURCE", "-DRUNTIME_MAJOR=13", '-DSONAME=""'
    subprocess.run(["cc", "-c", *macros, *sources], cwd=tmp_path, check=True)

    def symbols(source, which):
        command = "nm", "--extern-only", "--portability", which, tmp_path / f"{source.stem}.o"
        return {line.split()[0] for line in subprocess.check_output(command).splitlines()}

    homes = {name: path.name for path in sources for name in symbols(path, "--defined-only")}
    calls = {
        path.name: {homes[name] for name in symbols(path, "--undefined-only") if name in homes}
        for path in sources
    }
    assert any(calls.values())
    graphlib.TopologicalSorter(calls).prepare()  # raises CycleError, which names the files


@pytest.mark.parametrize("machine", ["2xh100", "2xascend", "2xmi300x"])
def test_start_up_loads_no_backend_and_nothing_slow(project, machine):
    command = sys.executable, "-c", "import sys; print(*sys.modules)"
    plain = set(project.execute(*command).stdout.split())
    added = set(project.run(*command, machine=machine).stdout.split()) - plain
    assert "_dormant.simulation.startup" in added
    assert not [name for name in added if re.search("backend|ascend|operators|torch_compat", name)]
    assert not added & {"typing", "ctypes", "dataclasses", "re", "functools"}
