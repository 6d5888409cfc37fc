import json

import pytest


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ValueError('no luck')", "failed at target.py:1: ValueError: no luck"),
        ("import absent_package", "No module named 'absent_package'"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("import os; os._exit(0)", "importing target exited with status 0"),
        ("def f(:", "SyntaxError"),
        ("import ctypes\nctypes.PyDLL(None).strlen(1)", "killed by SIGSEGV at target.py:2"),
        ("import time\ntime.sleep(60)", "timed out after 2 s at target.py:2"),
    ],
)
def test_an_import_that_does_not_finish_has_no_verdict(project, source, cause):
    project.write("target.py", source)
    result = project.imports("target", "--timeout", "2")
    assert result.status == 3
    assert cause in result.problems


def test_a_missing_module(project):
    result = project.imports("no_such_module")
    assert result.status == 3
    assert "no module named 'no_such_module'" in result.problems


def test_a_finding_stands_when_the_import_then_crashes(project):
    result = project.check_import(
        "driver.cuInit(0)  # reported: import-init\nos.abort()", machine="t4"
    )
    assert result.status == 1
    assert "SIGABRT" in result.problems


def test_optional_imports_that_failed_are_listed(project):
    project.write("unwell.py", "raise ImportError('bad build')")
    result = project.check_import("""
        import contextlib, copy, importlib.util
        for name in ("bitsandbytes", "unwell", "winreg"):
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        importlib.util.find_spec("flash_attn")
        importlib.util.find_spec("pytest")
    """)
    assert sorted(result.limits.splitlines()) == [
        "not judged: bitsandbytes is not installed",
        "not judged: flash_attn is not installed",
        "not judged: unwell is installed, but its import failed",
    ]


def test_what_an_import_prints_stays_out_of_the_json(project):
    project.write("target.py", "print('banner')")
    done = project.dormant("imports", "target", "--machine", "t4", "--format", "json")
    expected = {"version": 1, "machine": "t4", "findings": [], "problems": [], "limits": []}
    assert (json.loads(done.stdout), done.stderr) == (expected, "")


def test_a_mask_that_hides_everything_is_pointed_out(project):
    assert "hid every GPU" in project.check_import("", env={"CUDA_VISIBLE_DEVICES": ""}).limits


@pytest.fixture
def package(project):
    init = "driver.cuInit(0)"
    guarded = f"try: import ctypes; driver = ctypes.CDLL('libcuda.so.1'); {init}"
    guarded += "  # reported: import-init\nexcept OSError: pass"
    project.write("pkg/__init__.py", "")
    project.write("pkg/__main__.py", "raise SystemExit(1)")
    project.write("pkg/first.py", guarded)
    project.write("pkg/uses_first.py", "from . import first")
    project.write("pkg/no_init_file/second.py", guarded)
    project.write("pkg/optional.py", "import bitsandbytes")
    project.write("pkg/tests/__init__.py", "raise ValueError('only under pytest')")
    project.write("pkg/tests/test_it.py", "")
    (project.folder / "pkg/loop").symlink_to(project.folder / "pkg")


def test_recursive(project, package):
    assert project.imports("pkg").status == 0
    result = project.assert_as_marked(project.imports("pkg", "--recursive", "--exclude", "tests"))
    assert result.problems == ""
    assert "pkg.optional needs bitsandbytes, which is not installed" in result.limits


def test_recursive_names_a_submodule_that_fails(project, package):
    result = project.imports("pkg", "--recursive", "--exclude", "pkg.first,*_first,no_init_file")
    assert (result.status, result.findings) == (3, [])
    assert "importing pkg.tests failed" in result.problems


@pytest.mark.parametrize(
    ("patterns", "judged"),
    [
        ("pkg/*.py", ["pkg/no_init_file/second.py"]),
        ("/first.py,/no_init_file", ["pkg/first.py", "pkg/no_init_file/second.py"]),
        ("pkg/*,!pkg/first.py", ["pkg/first.py"]),
    ],
)
def test_exclude_also_takes_the_patterns_of_check(project, package, patterns, judged):
    result = project.imports("pkg", "--recursive", "--exclude", patterns)
    assert [path for _, path, _ in result.places] == judged


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("Please install flash-attn first", 0),
        ("this feature requires scipy", 0),
        ("cannot import name 'requires_grad' from 'pkg'", 3),
        ("/opt/install/x.so: undefined symbol", 3),
        ("this module requires a GPU", 1),
    ],
)
def test_only_the_want_of_a_package_excuses_a_submodule(project, message, status):
    project.write("pkg/__init__.py", "")
    project.write("pkg/part.py", f"raise ImportError({message!r})")
    assert project.imports("pkg", "--recursive", machine="cpu").status == status


@pytest.mark.parametrize("flags", [[], ["--recursive"]])
def test_an_empty_folder_is_no_clean_package(project, flags):
    (project.folder / "mylib/__pycache__").mkdir(parents=True)
    result = project.imports("mylib", *flags)
    assert result.status == 3
    assert "mylib is a folder with no __init__.py" in result.problems


def test_a_namespace_package_is_judged_by_its_modules(project):
    project.write("acme/ops.py", "")
    assert project.imports("acme", "--recursive").status == 0
