"""Triton kernels that do not compile for a GPU, or do not fit it."""

import pytest
from shared_import import run_each

START = """
        import torch, triton, triton.language as tl
        x = torch.ones(128, 128, device="cuda")

        @triton.jit
        def spread(x, SIZE: tl.constexpr):
            \"\"\"It needs four bytes of shared memory for each element.\"\"\"
            tl.static_assert(SIZE > 1)
            at = tl.arange(0, SIZE)
            tl.store(x + at, tl.gather(tl.load(x + at, at < 9), at ^ (SIZE - 1), 0) + 2, at < 9)

        def tuned(kernel, *sizes, **options):
            configs = [triton.Config({"SIZE": size}, num_warps=32) for size in sizes]
            return triton.autotune(configs, [], cache_results=True, **options)(kernel)
"""
FAILING = {
    "misspelt": """
        @triton.jit
        def helper(x):
            return tl.load(x + ofsets)  # reported: compile-failure

        @triton.autotune(
            [triton.Config({}, num_warps=1), triton.Config({}, num_warps=2)], key=[]
        )
        @triton.jit
        def kernel(x):
            tl.store(x, helper(x))

        kernel[(1,)](x)""",
    "dtype": """
        @triton.jit
        def kernel(x):
            tl.store(x, tl.load(x).to(tl.float8e4nv).to(tl.float32))  # reported: compile-failure

        kernel[(1,)](x)""",
    "shared_memory": """
        tuned(spread, 32768, 1)[(1,)](x)  # reported: compile-failure""",
    "option": """
        spread[(1,)](x, 2, num_ctas=2)  # reported: compile-failure""",
}
FINE = {
    "first_that_fits": """
        (kernel := tuned(spread, 32768, 1, 4, 2, restore_value=["x"]))[(1,)](x)
        assert kernel.best_config.kwargs == {"SIZE": 4}
        assert x[0, :5].tolist() == [3, 3, 3, 3, 1]""",
    "trials_that_add_up": """
        tuned(spread, 4, 2)[(1,)](x)
        assert x[0, 0] > 3  # as on hardware, for want of restore_value""",
    "fallback": """
        try:
            spread[(1,)](x, 32768, num_warps=32)
        except triton.OutOfResources as error:
            assert (error.required, error.limit) == (131072, 65536)
            spread[(1,)](x, 4, num_warps=32)""",
}


def test_each_is_raised_and_reported_at_its_line(project):
    programs = {name: START + source for name, source in (FAILING | FINE).items()}
    cache = {"TRITON_CACHE_DIR": project.folder / "cache"}
    result, _ = run_each(
        project, "import torch, triton", programs, dying=FAILING, machine="t4", env=cache
    )
    findings = {each["path"]: each for each in project.assert_as_marked(result).findings}
    assert findings["misspelt.py"]["message"] == "Triton refuses this: ofsets is not defined"
    assert "fp8e4nv not supported" in findings["dtype.py"]["message"]
    assert "Required: 131072, Hardware limit: 65536" in findings["shared_memory.py"]["message"]
    assert not list(project.folder.glob("cache/*/*.autotune.json"))


@pytest.mark.field
def test_a_test_fails_and_is_not_skipped(project):
    source = FAILING["misspelt"].replace("kernel[(1,)]", "def test(): kernel[(1,)]")
    project.write("test_kernel.py", START + source)
    done = project.execute("pytest", "--dormant-machine", "h100")
    assert "1 failed" in done.stdout
    assert "test_kernel.py:17: error[compile-failure]" in done.stdout
