"""Which files are checked, and that how they were saved makes no difference."""

import json
import os
import sys

import pytest

SOURCE = "import torch\ndef é(x):\n    return 'ü', x.cuda()\nON_GPU = torch.cuda.is_available()\n"


def checked(project, *arguments):
    return sorted({finding["path"] for finding in project.judge("check", *arguments).findings})


def test_however_it_was_saved(project):
    forms = {
        "plain": f"#\n{SOURCE}".encode(),
        "crlf": f"#\n{SOURCE}".replace("\n", "\r\n").encode(),
        "cr": f"#\n{SOURCE}".replace("\n", "\r").encode(),
        "bom": f"#\n{SOURCE}".encode("utf-8-sig"),
        "latin": f"# -*- coding: latin-1 -*-\n{SOURCE}".encode("latin-1"),
        "tabs": f"#\n{SOURCE}".replace("    ", "\t").encode(),
        "form_feed": f"\f\n{SOURCE}".rstrip().encode(),
        "模型 [1]": f"#\n{SOURCE}".encode(),
    }
    project.write("pkg/__init__.py", "")
    for name, data in forms.items():
        (project.folder / f"pkg/{name}.py").write_bytes(data)
    (project.folder / "pkg/loop").symlink_to("..")
    (project.folder / "pkg/self.py").symlink_to("self.py")
    (project.folder / "pkg/twin.py").symlink_to("plain.py")
    result = project.judge("check")
    expected = [("hardcoded-device", 4), ("import-init", 5)]
    assert result.places == sorted((r, f"pkg/{name}.py", n) for name in forms for r, n in expected)
    assert not result.problems


UNPARSABLE = {
    "syntax": (b"def f():\n    return = 1\n", "syntax.py:2: invalid syntax"),
    "newer": (b"def f():\n    return t'{x}'\n", "newer.py:2"),
    "tabs": (b"def f():\n\tif x:\n        pass\n", "tabs.py:3"),
    "encoding": (b"\nx = '\xe9'\n", "encoding.py: it cannot be decoded"),
    "late": (b"\n\nx = '\xe9'\n", "can't decode byte 0xe9 in position 7"),
    "binary": (b"# coding: hex\n", "binary.py: it cannot be decoded"),
    "unknown": (b"# coding: none\n", "unknown encoding"),
    "wide": ("x = 1".encode("utf-16"), "wide.py: it cannot be decoded"),
    "null": (b"x = 1\0", "null.py"),
    "large": (b"x = 1\n" * 800_000, "larger than the limit of 4 MiB"),
    "brackets": (b"def f():\n    x = " + b"(" * 5000 + b")" * 5000, "brackets.py"),
    "chain": (b"def f():\n    x = 1" + b" + 1" * 20_000, "chain.py: it is nested too deeply"),
}


def test_what_cannot_be_parsed_is_named_and_the_rest_is_checked(project):
    project.write("pkg/good.py", "def f(x): return x.cuda()")
    for name, (data, _) in UNPARSABLE.items():
        (project.folder / f"pkg/{name}.py").write_bytes(data)
    os.mkfifo(project.folder / "pkg/pipe.py")
    result = project.judge("check")
    assert (result.status, result.places) == (3, [("hardcoded-device", "pkg/good.py", 1)])
    for _, complaint in UNPARSABLE.values():
        assert complaint in result.problems
    assert "pipe.py: it is not a regular file" in result.problems


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python has the syntax")
def test_newer_syntax_inside_a_function_that_is_never_reached(project):
    project.write("pkg/a.py", 'def f(x):\n    return f"{x["key"]}"\n')
    result = project.judge("check")
    assert (result.status, "pkg/a.py:2" in result.problems) == (3, True)


def test_ignored_and_excluded_files(project):
    names = ["a.py", "out/b.py", "sub/c.py", "sub/d.py", "vendor/e.py", "build/f.py", "env/g.py"]
    for name in [*names, "sub/build/__init__.py"]:
        project.write(name, "x.cuda()")
    project.write(".git/HEAD", "")
    project.write("env/pyvenv.cfg", "")
    project.write(".gitignore", "out/\nsub/*.py\n")
    project.write("sub/.gitignore", "!d.py")
    project.write("pyproject.toml", '[tool.dormant]\nexclude = ["vendor"]')
    assert checked(project) == ["a.py", "sub/build/__init__.py", "sub/d.py"]
    assert checked(project, "sub", "--exclude", "build") == ["sub/d.py"]
    assert checked(project, "out", "vendor/e.py") == ["out/b.py", "vendor/e.py"]
    assert checked(project, "--force-exclude", "a.py", "vendor/e.py", "vendor") == ["a.py"]
    nothing = project.judge("check", "--force-exclude", "vendor/e.py")
    assert (nothing.status, nothing.limits) == (0, "")


def test_no_such_path_and_no_files(project):
    done = project.dormant("check", "absent")
    assert (done.returncode, "cannot check absent" in done.stderr) == (2, True)
    assert "no Python file" in project.judge("check").problems


def test_a_cuda_only_project(project):
    project.write("pkg/__init__.py", SOURCE)
    project.write("pyproject.toml", "[tool.dormant]\ncuda-only = true")
    assert project.judge("check").places == [("import-init", "pkg/__init__.py", 4)]


def notebook(*cells):
    def cell(source):
        kind = "markdown" if source.startswith("# ") else "code"
        return {"cell_type": kind, "metadata": {}, "source": source.splitlines(keepends=True)}

    document = {"cells": list(map(cell, cells)), "metadata": {}, "nbformat": 4}
    return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def test_a_notebook_is_checked_by_cell_and_fixed(project):
    def cells(imports, call):
        return (
            "# Träning: x.cuda()",
            f"%matplotlib inline\n!pip install \\\n  torch\n{imports}import torch\nfiles = !ls",
            "torch.cuda.is_available?\ntorch.cuda.is_available()",
            "%%bash\necho x.cuda(",
            "%env CUDA_VISIBLE_DEVICES=1",
            f"%%time\nn = (7\n  % 2)\nawait ready()\ntorch.ones(n).{call}",
        )

    path = project.write("train.ipynb", notebook(*cells("", "cuda()")))
    result = project.judge("check")
    found = [(f["rule"], f["cell"], f["line"]) for f in result.findings]
    assert (found, result.problems) == ([("late-visibility", 3, 2), ("hardcoded-device", 6, 5)], "")
    project.write("requirements.txt", "dormant")
    project.dormant("check", "--fix")
    assert path.read_text() == notebook(
        *cells("import dormant\n", "to(dormant.accelerator_type(strict=True))")
    )


@pytest.mark.parametrize(
    ("cell", "fixed"),
    [
        ("%time y = x.cuda()", "import dormant\n\n%time y = x.{}"),
        ("%%time\ny = x.cuda()", "%%time\nimport dormant\n\ny = x.{}"),
    ],
)
def test_a_fix_keeps_the_magic_around_it(project, cell, fixed):
    path = project.write("train.ipynb", notebook(cell))
    project.write("requirements.txt", "dormant")
    project.dormant("check", "--fix")
    assert path.read_text() == notebook(fixed.format("to(dormant.accelerator_type(strict=True))"))


def test_a_fix_does_not_rewrite_a_magic(project):
    before = notebook("%env DEVICE=cuda\nx = 1")
    path = project.write("train.ipynb", before)
    project.write("requirements.txt", "dormant")
    result = project.judge("check", "--fix", "--unsafe-fixes")
    assert "a fix would change the magic '%env DEVICE=cuda'" in result.problems
    assert path.read_text() == before


def test_a_broken_cell_does_not_hide_the_others(project):
    project.write("a.ipynb", notebook("x = = 1", "x.cuda()"))
    project.write("b.ipynb", "{")
    result = project.judge("check")
    assert (result.status, result.places) == (3, [("hardcoded-device", "a.ipynb", 1)])
    assert "a.ipynb:cell 1:1" in result.problems
    assert "b.ipynb: it is not a notebook" in result.problems
