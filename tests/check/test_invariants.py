"""Changes that keep a program's meaning keep its findings."""

import ast
import random
import re
import shutil
import sysconfig
from collections import Counter
from pathlib import Path

import pytest
from check.programs import KINDS, flags_for, write_cases
from support import ROOT, Project, quickly, release

from dormant.rules.catalogue import PORTABILITY

field = pytest.mark.field
DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def modules(folder):
    return sorted(folder.rglob("*.py"))


def add_modules(folder, generator):
    for number in range(generator.randrange(30, 60)):
        (folder / f"unrelated_{number}.py").write_text(f"def work_{number}():\n    return 1\n")


def add_comments(folder, generator):
    remarks = "# x.cuda() on nvidia", "# import cupy", "# if torch.cuda.is_available():", "#\t'''"
    for path in modules(folder):
        lines = path.read_text().split("\n")
        tops = ast.parse("\n".join(lines)).body
        starts = {min(n.lineno for n in (top, *getattr(top, "decorator_list", ()))) for top in tops}
        for line in sorted(starts, reverse=True):
            lines.insert(line - 1, generator.choice(remarks))
        path.write_text("\n".join(lines))


def add_items(folder, generator):
    """Idle steps before those of each loop over functions, and idle functions in each module."""
    for path in modules(folder):
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            match node:
                case ast.For(
                    ast.Name(item), ast.Tuple(steps), [ast.Expr(ast.Call(ast.Name(name)))]
                ):
                    steps[:0] = [ast.parse("lambda: 0").body[0].value] * 300 * (item == name)
        idle = "".join(f"\ndef idle_{n}(): ..." for n in range(generator.randrange(40)))
        path.write_text(ast.unparse(tree) + idle)


def unparse(folder, generator):
    for path in modules(folder):
        path.write_text(ast.unparse(ast.parse(path.read_text())))


def _helpers(folder):
    """The functions that are called by name, and whose names stand for nothing else."""
    nodes = [node for path in modules(folder) for node in ast.walk(ast.parse(path.read_text()))]
    tops = (top for node in nodes if isinstance(node, ast.Module) for top in node.body)
    defined = Counter(top.name for top in tops if isinstance(top, ast.FunctionDef))
    called = {getattr(node.func, "id", "") for node in nodes if isinstance(node, ast.Call)}
    others = {getattr(node, field, "") for node in nodes for field in ("attr", "arg")}
    others |= {node.value for node in nodes if isinstance(node, ast.Constant)}
    others |= {part for path in modules(folder) for part in (path.stem, path.parent.name)}
    return sorted(name for name in called - others if defined[name] == 1)


def _rename(folder, names):
    pattern = re.compile(rf"\b({'|'.join(names)})\b(?!')")
    for path in modules(folder) if names else ():
        path.write_text(pattern.sub(lambda match: names[match[0]], path.read_text()))


def rename_helpers(folder, generator):
    styles = "helper_{}", "_helper_{}", "nvidia_helper_{}"
    _rename(folder, {n: generator.choice(styles).format(i) for i, n in enumerate(_helpers(folder))})


def rename_files(folder, generator):
    texts = "".join(path.read_text() for path in modules(folder))
    for number, path in enumerate(modules(folder)):
        if not path.stem.startswith("__") and path.stem not in texts:
            style = generator.choice(["nvidia_{}", "test_{}", "cuda_ops_{}", "module_{}"])
            path.rename(path.with_stem(style.format(number)))


def move_helpers(folder, generator):
    """Each that needs nothing of its module but torch goes to a module of its own."""
    helpers, dot = set(_helpers(folder)), "." * (folder / "__init__.py").exists()
    for path in modules(folder):
        tree = ast.parse(path.read_text())
        if "import torch" not in map(ast.unparse, tree.body):
            continue
        for index, node in enumerate(tree.body):
            if not isinstance(node, ast.FunctionDef) or node.name not in helpers:
                continue
            names = [name for name in ast.walk(node) if isinstance(name, ast.Name)]
            own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
            own |= {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
            is_apart = {name.id for name in names} <= own | {"torch", "RuntimeError"}
            if is_apart and not any(isinstance(part, ast.Global) for part in ast.walk(node)):
                home = f"moved_{generator.getrandbits(40)}"
                path.with_stem(home).write_text(f"import torch\n{ast.unparse(node)}")
                tree.body[index] = ast.parse(f"from {dot}{home} import {node.name}").body[0]
        path.write_text(ast.unparse(tree))


CHANGES = add_modules, add_comments, add_items, unparse, rename_helpers, rename_files, move_helpers


def verdicts(project, folder, *flags):
    result = project.judge("check", folder, "--no-cache", *flags)
    assert not result.problems
    return Counter((finding["rule"], finding["severity"]) for finding in result.findings)


def assert_invariant(project, folder, *flags):
    """Each change is made on top of the last."""
    before = None
    for change in (unparse, *CHANGES):  # the first puts each statement on a line of its own
        change(project.folder / folder, random.Random(0))
        after = verdicts(project, folder, *flags)
        assert after == (before or after), change.__name__
        before = after
    assert before


@pytest.mark.parametrize("kind", quickly(KINDS.keys() - {"frameworks"}, KINDS))
def test_on_the_cases(tmp_path, kind):
    project = Project(tmp_path)
    write_cases(project, kind, KINDS[kind])
    assert_invariant(project, KINDS[kind], *flags_for(kind))


def test_on_the_examples(project):
    project.write("pkg/__init__.py", "")
    for path in ROOT.glob("examples/*/broken.py"):
        project.write(f"pkg/{path.parent.name.replace('-', '_')}.py", path.read_text())
    assert_invariant(project, "pkg")


@field
@pytest.mark.parametrize(
    ("requirement", "package"),
    [
        ("mcore-bridge==1.6.5", "mcore_bridge"),
        ("kornia==0.6.8", "kornia"),
        ("supar==1.1.4", "supar"),
    ],
)
def test_on_released_packages(project, requirement, package):
    shutil.copytree(release(requirement) / package, project.folder / package)
    assert_invariant(project, package, "--select", ",".join(PORTABILITY | {"import-init"}))


@field
@pytest.mark.parametrize("name", ["stdlib", "torch"])
def test_no_valid_python_makes_it_crash(project, name):
    paths = sysconfig.get_paths()
    folder = paths["stdlib"] if name == "stdlib" else Path(paths["purelib"], name)
    result = project.judge("check", folder, "--no-cache", timeout=3000)
    assert result.status in (0, 1, 3)
    for path in re.findall(r"cannot check (\S+?\.py)\b", result.problems):
        with pytest.raises((SyntaxError, ValueError)):
            ast.parse((project.folder / path).read_bytes())
