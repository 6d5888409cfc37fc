"""`imports --recursive` shares imports among modules. No verdict may change because of that."""

import pytest

DRIVER = "import cuda_api\n"
START = "cuda_api.driver.cuInit(0)"
REPORTED = f"{START}  # reported: import-init"
LOG = "with open('log', 'a') as log: print(__name__, file=log)\n"


@pytest.fixture
def judge(project):
    def judge(files, *flags):
        files = {"__init__": "", **files}
        # Enough of each kind for every batch to get two, on a machine of any size.
        for name, source in files.items():
            for number in range(16) if name.endswith("*") else [""]:
                project.write(f"pkg/{name.rstrip('*')}{number}.py", source)
        return project.imports("pkg", "--recursive", *flags)

    return judge


def test_what_is_clean_is_not_imported_again_for_each_module(project, judge):
    project.write("heavy.py", LOG)
    files = {"left*": "from . import left", "right*": "from .right import X"}
    result = judge({**files, "left": "import heavy", "right": "import heavy\nX = 1"})
    assert (result.status, result.findings) == (0, [])
    assert len((project.folder / "log").read_text().split()) <= 8  # at most once for each batch


def test_lazy_packages_and_loggers_do_not_stand_in_the_way(project, judge):
    project.write("heavy.py", LOG)
    lazy = "import sys\nparts = {}\nparts['model'] = []\nsys.modules[__name__].parts = parts"
    files = {}
    for number in range(40):
        files[f"m{number}/__init__"] = lazy
        files[f"m{number}/config"] = "import logging\nlogger = logging.getLogger(__name__)"
        files[f"m{number}/model"] = "from . import config\nimport heavy"
    result = judge(files)
    assert (result.status, result.findings) == (0, [])
    assert len((project.folder / "log").read_text().split()) <= 8


def test_each_module_has_the_whole_chain_and_a_cache_of_its_own(project, judge):
    cached = f"{DRIVER}import functools\n@functools.cache\ndef has_gpu(): {START}"
    user = "from .ask import has_gpu\nhas_gpu()  # reported: import-init"
    result = project.assert_as_marked(judge({"ask": cached, "user*": user}))
    assert {len(finding["stack"]) for finding in result.findings} == {2}


def test_a_guilty_package_does_not_spoil_its_modules(project, judge):
    guilty = f"{DRIVER}{REPORTED}"
    result = project.assert_as_marked(judge({"__init__": guilty, "own*": guilty}))
    assert result.problems == ""


def test_a_package_speaks_for_the_modules_that_it_loads(project, judge):
    files = {"__init__": f"from . import loaded\n{DRIVER}{REPORTED}", "loaded": LOG}
    project.assert_as_marked(judge(files))
    assert len((project.folder / "log").read_text().split()) == 2  # with a GPU, and without


def test_what_a_guilty_package_imports_first_is_shared(project, judge):
    project.write("heavy.py", LOG)
    guilty = f"__import__('heavy')\n{DRIVER}{REPORTED}"
    project.assert_as_marked(judge({"__init__": guilty, "m*": "", "n*": ""}))
    assert len((project.folder / "log").read_text().split()) < 33  # or it would be twice that


GUILTY = f"{DRIVER}{REPORTED}\n"
FOLLOWS = f"from . import core\n{DRIVER}"
CROWD = {f"user_{n}_*": FOLLOWS for n in range(4)}  # enough for a convoy in each batch


def test_a_guilty_import_is_not_made_again_for_each_module(project, judge):
    needy = "assert cuda_api.driver.cuInit(0) == 0  # reported: import-init, import-needs-device"
    files = {"core": LOG + GUILTY, **CROWD, "own": FOLLOWS + REPORTED, "needy": FOLLOWS + needy}
    result = project.assert_as_marked(judge(files))
    assert result.problems == ""
    shared = next(finding for finding in result.findings if finding["path"] == "pkg/core.py")
    assert shared["stack"][0]["path"].startswith("pkg/")
    assert len((project.folder / "log").read_text().split()) < 67  # or it would be twice that


def test_a_silenced_way_to_a_culprit_does_not_hide_another(project, judge):
    project.write("library.py", GUILTY)
    quiet = "from . import core  # dormant: ignore[import-init]"
    files = {"core": "import library", **dict.fromkeys(CROWD, quiet)}
    files["z"] = f"if True:\n    import library\n{quiet}"
    project.assert_as_marked(judge(files, "--exclude", "pkg.core"))


def test_a_cache_hides_no_culprit_from_the_modules_that_follow(project, judge):
    cached = "import functools\n@functools.cache\ndef {}(): " + START + "\n"
    core = DRIVER + cached.format("early") + cached.format("late")
    files = {
        "core": f"{core}early()  # reported: import-init",
        **dict.fromkeys(CROWD, f"{FOLLOWS}core.early()\ncore.late()  # reported: import-init"),
    }
    project.assert_as_marked(judge(files))


def test_nor_does_one_that_is_a_method_or_is_asked_before_the_shared_import(project, judge):
    method = f"class Host:\n    @staticmethod\n    @functools.cache\n    def has_gpu(): {START}"
    asks = "from .ask import Host\nHost.has_gpu()  # reported: import-init\n"
    files = {"ask": f"{DRIVER}import functools\n{method}", "core": asks, **CROWD}
    result = project.assert_as_marked(judge({**files, "z*": asks + FOLLOWS}))
    assert "modules were imported one after another" in result.limits


def test_a_culprit_that_is_accepted_hides_no_other(project, judge):
    files = {
        "core": f"{DRIVER}{START}  # dormant: ignore\nDEVICE = 'auto'",
        "a*": f"{FOLLOWS}core.DEVICE = 'cpu'",
        "z": f"{FOLLOWS}if core.DEVICE == 'auto': {REPORTED}",
    }
    assert "one after another" not in project.assert_as_marked(judge(files)).limits


def test_what_one_follower_does_is_not_held_against_the_next(project, judge):
    once = "assert not hasattr(core, 'is_taken')\ncore.is_taken = True"
    files = {
        "core": GUILTY,
        "a_switch": f"{FOLLOWS}import os\nos.environ['CUDA_CAREFUL'] = '1'",
        "b_crash": f"{FOLLOWS}import os\nos.kill(os.getpid(), 11)",
        **{f"c_once_{n}": FOLLOWS + once for n in range(4)},
        "d_extra": f"{FOLLOWS}import not_installed",
        **dict.fromkeys(CROWD, f"{FOLLOWS}import os\nif not os.getenv('CUDA_CAREFUL'): {REPORTED}"),
    }
    result = project.assert_as_marked(judge(files))
    [problem] = result.report["problems"]
    assert "importing pkg.b_crash was killed by SIGSEGV" in problem["message"]
    assert "pkg.d_extra needs not_installed" in result.limits


def test_what_is_no_module_or_asks_for_an_extra_is_no_failure(project, judge):
    project.write("pkg/__init__.py", "")
    project.compile("pkg/library.so", "int answer;", "-shared")
    result = judge({"extra": "raise ImportError('Please install rich to use this')"})
    assert (result.status, result.problems) == (0, "")
    assert "not judged: pkg.extra raised ImportError: Please install rich" in result.limits


def test_no_module_gets_an_import_that_it_would_not_make(project, judge):
    files = {
        "flags": "CAREFUL = False",
        "careful": "from . import flags\nflags.CAREFUL = True",
        "asks": f"{DRIVER}from . import flags\nif not flags.CAREFUL: {REPORTED}",
        "a*": "from . import careful, asks",
    }
    project.assert_as_marked(judge(files))


def test_nothing_is_imported_ahead_of_a_statement_that_may_change_it(project, judge):
    project.write("library.py", f"{DRIVER}import os\nif os.getenv('EAGER'): {REPORTED}")
    project.assert_as_marked(judge({"m*": "import os\nos.environ['EAGER'] = '1'\nimport library"}))


def test_a_shared_import_that_needs_a_device(project, judge):
    needy = "import ctypes\nctypes.CDLL('libcuda.so.1')  # reported: import-needs-device"
    project.write("library.py", needy)
    project.assert_as_marked(judge({"m*": "import library"}))


def test_a_crash_a_hang_and_an_exit_cost_the_others_nothing(project, judge):
    files = {
        "a_crash": "import os\nos.kill(os.getpid(), 11)",
        "b_hang": "import time\ntime.sleep(600)",
        "c_exit": "import os\nos._exit(0)",
        "d*": f"{DRIVER}{REPORTED}",
    }
    result = project.assert_as_marked(judge(files, "--timeout", "4"))
    assert "importing pkg.a_crash was killed by SIGSEGV at pkg/a_crash.py:2" in result.problems
    assert "importing pkg.b_hang timed out after 4 s at pkg/b_hang.py:2" in result.problems
    assert "importing pkg.c_exit exited with status 0" in result.problems
    assert len(result.report["problems"]) == 3
