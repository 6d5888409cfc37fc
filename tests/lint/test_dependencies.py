"""Imports that leave the checked files, and what makes a file a script."""

import pytest
from support import python_path

GUILTY = "import torch\nON_GPU = torch.cuda.is_available()\n"


@pytest.fixture
def check(project):
    project.write("pkg/__init__.py", "")
    project.write("site-packages/guilty/__init__.py", "from . import inner")
    project.write("site-packages/guilty/inner.py", GUILTY)
    env = python_path(project.folder / "site-packages")
    return lambda *arguments: project.judge("check", *arguments, env=env)


def test_a_bare_import_is_the_line_to_change(project, check):
    project.write("site-packages/between.py", "import guilty")
    project.write("pkg/a.py", "import os\nimport between\n\ndef later():\n    import guilty\n")
    [finding] = check().findings
    assert (finding["rule"], finding["path"], finding["line"]) == ("import-init", "pkg/a.py", 2)
    assert [(frame["path"], frame["line"]) for frame in finding["stack"]] == [
        ("pkg/a.py", 2),
        ("site-packages/between.py", 1),
        ("site-packages/guilty/__init__.py", 1),
        ("site-packages/guilty/inner.py", 2),
    ]
    assert check("--allow-package", "between").status == 1
    assert check("--allow-package", "guilty").status == 0


@pytest.mark.parametrize("tests", [1, 8])
def test_an_import_that_a_function_makes_behind_unknown_tests(project, check, tests):
    guards = "".join(f"    if options.skips_{number}: return\n" for number in range(tests))
    project.write("site-packages/docs.py", f"def build(options):\n{guards}    import guilty")
    project.write("site-packages/builder.py", "import docs, sys\ndocs.build(sys.argv)")
    project.write("pkg/a.py", "import docs, sys\ndocs.build(sys.argv)")
    project.write("pkg/b.py", "import builder")
    result = check()
    assert result.places == [("import-init", "pkg/a.py", 2)]
    assert "to reach a culprit in a dependency: pkg/b.py:1" in result.limits


def test_a_culprit_among_the_checked_files_is_reported_once(project, check):
    project.write("pkg/a.py", "from . import b")
    project.write("pkg/b.py", GUILTY)
    assert check().places == [("import-init", "pkg/b.py", 2)]
    assert check("pkg/a.py").places == [("import-init", "pkg/a.py", 1)]


def test_a_helper_in_a_dependency_is_followed(project, check):
    project.write("site-packages/probe.py", "import torch\ndef ask(): torch.cuda.is_available()")
    project.write("pkg/a.py", "from probe import ask\nask()\nask()  # dormant: ignore[import-init]")
    assert check().places == [("import-init", "pkg/a.py", 2)]


def test_defer_init_is_a_cure(project, check):
    project.write("pkg/a.py", "import dormant\nwith dormant.defer_init():\n    import guilty\n")
    assert check().findings == []


@pytest.mark.parametrize(
    ("source", "rules"),
    [
        ("import needy", ["import-needs-device"]),
        ("try:\n    import needy\nexcept ImportError:\n    needy = None", []),
        ("import torch\nif torch.cuda.device_count():\n    import needy", []),
        ("import pytest, torch\nif not torch.cuda.device_count(): pytest.skip()\nimport needy", []),
    ],
)
def test_a_dependency_that_needs_a_device(project, check, source, rules):
    needy = "import torch\nif not torch.cuda.device_count():\n    raise ImportError('no GPU')"
    project.write("site-packages/needy.py", needy)
    project.write("pkg/a.py", source)
    assert [finding["rule"] for finding in check().findings] == rules


@pytest.mark.parametrize(
    "test",
    [
        "import importlib.util\nHAS = importlib.util.find_spec('extra') is not None",
        "try:\n    import extra\n    HAS = True\nexcept ImportError:\n    HAS = False",
    ],
)
def test_an_optional_package_counts_in_a_dependency_only_if_installed(project, check, test):
    source = f"import torch\n{test}\nif HAS:\n    torch.cuda.is_available()"
    project.write("site-packages/choosy.py", source)
    project.write("pkg/own.py", source)
    project.write("pkg/user.py", "import choosy")
    assert [f["path"] for f in check().findings] == ["pkg/own.py"]
    project.write("site-packages/extra.py", "")
    assert [f["path"] for f in check().findings] == ["pkg/own.py", "pkg/user.py"]


def test_what_only_an_error_leads_to_is_a_warning(project, check):
    project.write(
        "pkg/a.py", "import torch\ntry: work()\nexcept Exception: torch.cuda.is_available()"
    )
    assert [finding["severity"] for finding in check().findings] == ["warning"]


def test_what_was_not_followed_is_named(project, check):
    calls = "".join(f"def f{n}(): f{n + 1}()\n" for n in range(120))
    project.write("site-packages/deep.py", f"import torch\n{calls}f0()")
    project.write("pkg/a.py", "import deep, importlib, sys\nimportlib.import_module(sys.argv[1])")
    assert check().limits.splitlines() == [
        "not followed, because the name of what is imported is computed: pkg/a.py:2",
        "not followed to their end, in dependencies: deep",
    ]


@pytest.mark.parametrize(
    ("comment", "status"),
    [
        ("# dormant: ignore [import-init]", 0),
        ("# dormant: ignore [hardcoded-device]", 1),
        ("# dormant: ignore(hardcoded-device)", 1),
        ("# dormant: ignore hardcoded-device", 1),
        ("# dormant: ignore=hardcoded-device", 1),
        ("# dormant: ignore, as it is meant", 0),
        (", '# dormant: ignore'", 1),
    ],
)
def test_a_slip_in_a_comment_does_not_silence_everything(project, check, comment, status):
    project.write("pkg/a.py", f"{GUILTY.rstrip()}  {comment}")
    assert check().status == status


def test_settings_come_from_above_the_checked_path(project, check):
    project.write("other/pyproject.toml", "[tool.dormant]\nexclude = ['lib/old.py']")
    project.write("other/lib/__init__.py", "")
    project.write("other/lib/old.py", GUILTY)
    assert (check("other").status, check().status) == (0, 1)


def test_a_file_with_a_relative_import_is_no_script(project, check):
    project.write("space/a.py", f"from . import b\n{GUILTY}")
    assert check().places == [("import-init", "space/a.py", 3)]


@pytest.mark.parametrize(
    "flags", [["--select=stray-context"], ["--select=stale-count", "--ignore=stale-count"]]
)
def test_a_check_that_could_find_nothing_is_refused(project, flags):
    assert project.dormant("check", *flags).returncode == 2


LAZY_PACKAGES = {
    "getattr": """
        import importlib
        def __getattr__(name):
            homes = {"ON_GPU": ".heavy", "VERSION": ".light"}
            return getattr(importlib.import_module(homes[name], __name__), name)
    """,
    "module": """
        import sys, typing
        if typing.TYPE_CHECKING:
            from .heavy import *
            from .light import VERSION
        else:
            sys.modules[__name__] = make_lazy()
    """,
    "stub": "import lazy_loader\n__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__)",
}


@pytest.mark.parametrize("style", LAZY_PACKAGES)
def test_a_lazy_package_imports_only_what_is_asked_for(project, check, style):
    project.write("site-packages/lazy/__init__.py", LAZY_PACKAGES[style])
    if style == "stub":
        stub = "from .heavy import ON_GPU\nfrom .light import VERSION"
        project.write("site-packages/lazy/__init__.pyi", stub)
    project.write("site-packages/lazy/heavy.py", GUILTY)
    project.write("site-packages/lazy/light.py", "VERSION = 1")
    project.write("pkg/a.py", "import lazy\nfrom lazy import VERSION\nfrom lazy import ON_GPU")
    assert check().places == [("import-init", "pkg/a.py", 3)]


def test_the_switch_counts_from_where_a_package_sets_it(project, check):
    project.write("pkg/__init__.py", "from . import early, settings, late")
    project.write("pkg/settings.py", "import os\nos.environ['PYTORCH_NVML_BASED_CUDA_CHECK'] = '1'")
    for name in ("early", "late", "never_imported"):
        project.write(f"pkg/{name}.py", GUILTY)
    assert check().places == [("import-init", "pkg/early.py", 2)]


def test_what_only_a_variable_turns_on_is_a_warning(project, check):
    optional = (
        "import os, torch\nif os.getenv('EAGER', '0') == '1':\n    torch.cuda.is_available()\n"
    )
    project.write("site-packages/optional.py", optional)
    project.write("pkg/a.py", f"{optional}import optional")
    result = check()
    assert (result.status, result.places) == (0, [("import-init", "pkg/a.py", 3)])
    assert "depending on EAGER" in result.findings[0]["message"]


@pytest.mark.parametrize(
    "importer", ["import config", "def main():\n    from config import ON_GPU"]
)
def test_a_script_is_a_module_once_something_imports_it(project, check, importer):
    project.write("config.py", GUILTY)
    alone = check()
    assert (alone.status, alone.findings) == (0, [])
    assert "taken for a script" in alone.limits
    project.write("train.py", importer)
    assert check().places == [("import-init", "config.py", 2)]


def test_a_guilty_import_comes_before_a_script_chooses_its_devices(project, check):
    project.write(
        "train.py",
        """
        import os, torch
        import guilty
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        print(torch.cuda.device_count())
        """,
    )
    assert check().places == [("late-visibility", "train.py", 2)]


def test_what_is_not_installed_is_named(project, check):
    project.write("pkg/a.py", "import absent_package, torch")
    result = check()
    assert result.status == 0
    assert "not installed: absent_package" in result.limits


def test_none_of_the_source_is_run(project, check):
    for name in ("pkg/__init__.py", "setup.py", "site-packages/guilty/inner.py"):
        project.write(name, "open('ran', 'w')\nimport guilty")
    assert check().status == 0
    assert not (project.folder / "ran").exists()


def test_another_interpreter_has_other_packages(project):
    assert project.execute("python", "-m", "venv", "--without-pip", "other").returncode == 0
    [packages] = project.folder.glob("other/lib/*/site-packages")
    (packages / "guilty.py").write_text(GUILTY)
    project.write("pkg/__init__.py", "import guilty")
    assert project.judge("check").status == 0
    assert project.judge("check", "--python", "other/bin/python").status == 1
    done = project.dormant("check", "--python", "absent")
    assert (done.returncode, "cannot use absent" in done.stderr) == (2, True)


def test_a_script_is_followed_into_dependencies_only_while_that_can_matter(project, check):
    project.write("site-packages/probe.py", "import torch\ndef ask(): torch.cuda.is_available()")
    project.write("site-packages/unreadable.py", "def broken(:")
    late = "os.environ['CUDA_VISIBLE_DEVICES'] = '1'\nimport unreadable\ntorch.cuda.is_available()"
    project.write("late.py", f"import os, probe, torch\nprobe.ask()\n{late}")
    project.write("plain.py", "import unreadable")
    result = check()
    assert result.places == [("late-visibility", "late.py", 2)]
    assert "unreadable" not in result.limits
    project.write("pkg/a.py", "import plain")
    assert "unreadable" in check().limits


def test_what_only_an_unexpected_error_leads_to_is_a_warning(project, check):
    source = """
        import torch

        def architecture():
            try:
                return read_it()
            except Exception:
                return torch.cuda.get_device_name()

        if torch.cuda.device_count():
            ARCHITECTURE = architecture()
    """
    project.write("pkg/__init__.py", source)
    result = check()
    assert (result.status, result.places) == (0, [("import-init", "pkg/__init__.py", 10)])
    assert "depending on an error" in result.findings[0]["message"]


@pytest.mark.parametrize(
    ("table", "path"),
    [
        ('[project]\nname = "my-lib"', "my_lib.py"),
        ('[project]\nname = "acme"', "src/acme/ops/kernels.py"),
        ('[project]\nname = "tools"\n[tool.setuptools]\npy-modules = ["one"]', "one.py"),
    ],
)
def test_what_the_project_distributes_is_no_script(project, check, table, path):
    project.write("pyproject.toml", table)
    project.write(path, GUILTY)
    project.write("train.py", GUILTY)
    assert check().places == [("import-init", path, 2)]


def test_a_switch_that_is_set_for_a_block_goes_back_to_what_it_was(project, check):
    source = """
        import os, torch
        from unittest import mock

        with mock.patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="1"):
            torch.cuda.is_available()
        torch.cuda.is_available()
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        with mock.patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="1"):
            torch.cuda.is_available()
        torch.cuda.is_available()
    """
    project.write("pkg/__init__.py", source)
    assert check().places == [("import-init", "pkg/__init__.py", 6)]


def test_a_singleton_is_blamed_where_it_is_first_made(project, check):
    source = """
        import torch

        class State:
            def __init__(self):
                if not is_ready():
                    torch.cuda.is_available()

        def log(message):
            State()

        STATE = State()
        log("ready")
        OTHER = State()
    """
    project.write("pkg/__init__.py", source)
    assert [line for _, _, line in check().places] == [11, 13]


def test_a_module_of_tests_gets_only_a_warning(project, check):
    marked = "@pytest.mark.skipif(not torch.cuda.is_available(), reason='')\ndef check(): ..."
    project.write("pkg/a.py", f"import pytest, torch\n{marked}")
    result = check()
    assert (result.status, result.places) == (0, [("import-init", "pkg/a.py", 2)])


def test_the_default_of_an_option_shows_the_later_use(project, check):
    source = """
        import argparse, os, torch
        parser = argparse.ArgumentParser()
        parser.add_argument("-d", "--on", default="cuda" if torch.cuda.is_available() else "cpu")
        arguments = parser.parse_args()
        os.environ["CUDA_VISIBLE_DEVICES"] = arguments.gpu
        torch.ones(1).to(arguments.on)
    """
    project.write("train.py", source)
    result = check()
    assert (result.status, result.places) == (1, [("late-visibility", "train.py", 3)])


def test_a_misspelt_rule_in_a_comment(project, check):
    project.write("pkg/a.py", f"{GUILTY.rstrip()}  # dormant: ignore[stale-count, import-int]")
    result = check()
    assert result.status == 1
    assert "a.py:2 names an unknown rule 'import-int'. Did you mean 'import-init'?" in result.limits


def test_select_skips_the_work_that_it_does_not_need(project, check):
    project.write("site-packages/unreadable.py", "def broken(:")
    project.write("pkg/a.py", "import unreadable\ndef f(x): x.cuda()")
    assert "unreadable" in check().limits
    result = check("--select", "hardcoded-device")
    assert (result.places, result.limits) == ([("hardcoded-device", "pkg/a.py", 2)], "")


@pytest.mark.parametrize("parse", ["argparse.ArgumentParser().parse_args()", "path = sys.argv[1]"])
def test_a_module_that_parses_the_command_line_is_a_script(project, check, parse):
    project.write("pkg/tool.py", f"import argparse, sys\n{parse}\n{GUILTY}")
    assert "taken for a script" in check().limits
    project.write("pkg/a.py", "from . import tool")
    assert check().places == [("import-init", "pkg/tool.py", 4)]


def test_two_tests_of_one_option_may_exclude_each_other(project, check):
    source = """
        import os, sys, torch
        mode = sys.argv[1]
        if mode == "info":
            torch.cuda.is_available()
        if mode == "train":
            os.environ["CUDA_VISIBLE_DEVICES"] = "1"
            torch.cuda.init()
    """
    project.write("train.py", source)
    result = check("--select", "late-visibility")
    assert (result.status, result.places) == (0, [("late-visibility", "train.py", 4)])


def test_an_old_count_that_is_only_shown_is_a_warning(project, check):
    start = "import os, torch\nN = torch.cuda.device_count()\n"
    start += "os.environ['CUDA_VISIBLE_DEVICES'] = '1'"
    project.write("shows.py", f"{start}\nprint('using 1 of', N)")
    project.write("trusts.py", f"{start}\nprint('using 1 of', N)\nranks = range(N)")
    severities = {finding["path"]: finding["severity"] for finding in check().findings}
    assert severities == {"shows.py": "warning", "trusts.py": "error"}


def test_a_body_that_cannot_be_parsed(project, check):
    source = "def fine():\n    pass\ndef newer():\n    return = 1\nfine()\n"
    project.write("site-packages/modern.py", f"import torch\n{source}")
    project.write("pkg/a.py", "import modern")
    assert (check().status, check().limits) == (0, "")
    project.write("pkg/a.py", "import modern\nmodern.newer()")
    assert "newer() cannot be parsed" in check().limits
    project.write("pkg/a.py", source)
    assert "pkg/a.py:4" in check().problems
