import pytest
from support import CUDA_API, quickly

COUNT = "import dormant\ndef test_count(): assert dormant.device_count() == {}"
GUILTY = "from cuda_api import *\ndriver.cuInit(0)"


@pytest.fixture
def suite(pytester, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    pytester.makepyfile(cuda_api=CUDA_API)
    return pytester


def test_it_is_idle_until_asked(suite):
    suite.makepyfile("""
        import os, sys
        def test_nothing_is_loaded():
            loaded = {name for name in sys.modules if name.startswith("dormant")}
            assert loaded == {"dormant", "dormant.testing", "dormant.testing.plugin"}
            assert not any(name.startswith("DORMANT_M") for name in os.environ)
    """)
    suite.runpytest_subprocess().assert_outcomes(passed=1, warnings=0)


def test_assert_import_clean(suite):
    suite.makepyfile(**{"src/guilty": GUILTY, "src/clean": "import dormant; dormant.devices()"})
    suite.makeini("[pytest]\npythonpath = src .")
    suite.makepyfile("""
        import pytest
        from dormant.testing import assert_import_clean

        @pytest.mark.parametrize("module", ["clean", "guilty", "missing"])
        def test_import(module):
            assert_import_clean(module, machine="t4")
    """)
    result = suite.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*--> src/guilty.py:2", "*no module named 'missing'*"])


@pytest.mark.parametrize("workers", ["0", "2"])
def test_listed_modules_become_tests(suite, workers):
    suite.makepyfile(
        **{"pkg/__init__": "", "pkg/guilty": GUILTY, "test_own": "def test_it(): pass"}
    )
    suite.makeini("[pytest]\ndormant_imports = pkg pkg.*")
    result = suite.runpytest_subprocess("-n", workers)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*--> pkg/guilty.py:2", "FAILED *import_clean?pkg.*"])
    suite.runpytest_subprocess("test_own.py").assert_outcomes(passed=1)


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.field
def test_the_marker_beats_the_option_which_beats_the_setting(suite, workers):
    suite.makeini("[pytest]\ndormant_machine = 3xt4")
    suite.makeconftest("import dormant; assert dormant.device_count()")
    suite.makepyfile(test_plain=COUNT.format(3))
    suite.runpytest_subprocess("-n", workers).assert_outcomes(passed=1)

    marked = COUNT.format(8).replace(
        "def", "@__import__('pytest').mark.dormant_machine('8xl4')\ndef"
    )
    suite.makepyfile(test_plain=COUNT.format(4), test_marked=marked)
    suite.runpytest_subprocess("-n", workers, "--dormant-machine=4xh100").assert_outcomes(passed=2)


def test_a_marked_test_has_a_fresh_process_and_ordinary_outcomes(suite):
    suite.makepyfile(
        test_a="""
        import dormant, pytest
        from cuda_api import *
        fresh = pytest.mark.dormant_machine("2xt4")

        @pytest.fixture(scope="module")
        def shared():
            yield

        def test_before(shared): pass

        @fresh
        @pytest.mark.parametrize("turn", [1, 2])
        def test_fresh(turn, shared, tmp_path):
            assert not dormant.is_initialized() and driver.cuInit(0) == 0

        @fresh
        def test_fails():
            print("a clue")
            assert dormant.device_count() == 5

        @fresh
        def test_skips(): pytest.skip("not today")

        @fresh
        @pytest.mark.xfail
        def test_xfails(): assert False

        @pytest.mark.dormant_machine("2xt5")
        def test_misspelt(): pass

        @pytest.mark.dormant_machine(4)
        def test_no_name(): pass

        @fresh
        def test_warns(): __import__("warnings").warn("mind this")

        @fresh
        def test_crashes(): os.abort()
        """,
        test_b="def test_after(): pass",
    )
    result = suite.runpytest_subprocess(
        "-rs", "--junitxml=out.xml", "-pno:cacheprovider", "--strict-config"
    )
    result.assert_outcomes(passed=5, failed=4, skipped=1, xfailed=1, warnings=1)
    lines = ["E*assert 2 == 5", "a clue", "*Did you mean '2xt4'*", "*SIGABRT*", "SKIPPED*not today"]
    result.stdout.fnmatch_lines(lines)


@pytest.mark.parametrize("workers", quickly(["0"], ["0", "2"]))
def test_a_start_during_collection_is_reported_with_its_line(suite, workers):
    suite.makepyfile(
        test_kernels="""
        import pytest, torch
        torch.manual_seed(0)

        @pytest.mark.skipif(torch.cuda.get_device_capability() < (8, 0), reason="needs Ampere")
        def test_one(): torch.cuda.is_available()

        torch.manual_seed(0), torch.cuda.memory_allocated()
        NAME = torch.cuda.get_device_name()
        torch.cuda.get_device_name()  # dormant: ignore[import-init]
        if torch.cuda.is_initialized():
            torch.cuda.current_device()
        needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
        """
    )
    result = suite.runpytest_subprocess("--dormant-machine", "2xh100", "-n", workers)
    result.assert_outcomes(passed=1)
    reported = [line for line in result.outlines if "during collection" in line]
    assert [line.split(":")[1] for line in reported] == ["4", "8"]


def test_strict_fails_on_a_start_during_collection(suite):
    suite.makepyfile(test_clean=COUNT.format(1))
    options = "--dormant-machine=t4", "--dormant-strict"
    suite.runpytest_subprocess(*options).assert_outcomes(passed=2)
    suite.makepyfile(test_native=GUILTY)
    result = suite.runpytest_subprocess(*options)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        ["*cuInit() starts the CUDA driver at import", "*--> test_native.py:2"]
    )
    suite.runpytest_subprocess(*options, "-k", "clean").assert_outcomes(passed=1, failed=1)


def test_an_unknown_machine_is_a_usage_error(suite):
    result = suite.runpytest_subprocess("--dormant-machine", "h1000")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*unknown machine 'h1000'*"])


def test_a_test_that_needs_what_is_not_simulated_is_skipped(suite):
    suite.makepyfile("""
        from cuda_api import *

        def unmodelled():
            runtime.cudaGetErrorString.restype = ctypes.c_char_p
            return RuntimeError(runtime.cudaGetErrorString(runtime.cudaMallocArray()).decode())

        def test_needs_it():
            raise ValueError("wrapped") from unmodelled()

        def test_has_a_bug_in_its_fallback():
            try:
                raise unmodelled()
            except RuntimeError:
                assert 1 + 1 == 3
    """)
    result = suite.runpytest_subprocess("--dormant-machine", "t4", "-rs")
    result.assert_outcomes(skipped=1, failed=1)
    reason = "dormant's simulated*not model cudaMallocArray"
    result.stdout.fnmatch_lines(["*= dormant =*", f"  1 x {reason}", f"SKIPPED*py:7: {reason}"])
    suite.runpytest_subprocess("--dormant-machine=t4", "--dormant-strict").assert_outcomes(
        1, failed=2
    )


@pytest.mark.parametrize("workers", quickly(["0"], ["0", "1"]))
def test_an_expected_error_that_was_dormants_does_not_pass(suite, workers):
    suite.makepyfile("""
        import pytest, torch
        from cuda_api import *

        @pytest.mark.parametrize("turn", [1, 2])
        def test_bad_grid(turn):
            x = torch.zeros(1, 1, 1, 1, device="cuda")
            with pytest.raises(RuntimeError):
                torch._cslt_compress(x)

        def test_unchecked():
            runtime.cudaGraphCreate()

        def test_unchecked_again():
            runtime.cudaGraphCreate()

        def test_bad_shapes():
            with pytest.raises(RuntimeError):
                torch.ones(2, device="cuda") + torch.ones(3, device="cuda")
    """)
    result = suite.runpytest_subprocess("--dormant-machine", "t4", "-n", workers)
    result.assert_outcomes(passed=1, skipped=4)
    result.stdout.fnmatch_lines(["  2 x *cannot run the operator aten::_cslt_compress, at *py:8*"])


def test_under_run_only_a_skip_excuses_refused_work(project):
    source = """
        from cuda_api import *

        def test_checked():
            runtime.cudaGetErrorString.restype = ctypes.c_char_p
            raise RuntimeError(runtime.cudaGetErrorString(runtime.cudaMallocArray()).decode())

        def test_unchecked():
            runtime.cudaGraphCreate()
    """
    project.write("test_it.py", source)
    assert project.run("pytest", "test_it.py::test_checked").status == 0
    result = project.run("pytest")
    assert result.status == 3
    assert "cudaGraphCreate" in result.problems
    assert "cudaMallocArray" not in result.problems
