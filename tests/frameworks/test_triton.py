"""Triton, which torch depends on."""

import json
import sys

import pytest
from support import ROOT, python_path, python_with_torch, quickly, release

PROGRAMS = ROOT / "tests/simulation/programs"
KERNEL = """
    import triton, triton.language as tl

    @triton.autotune([triton.Config({"SIZE": 1}), triton.Config({"SIZE": 2})], key=[])
    @triton.jit
    def fill(SIZE: tl.constexpr):
        pass
"""


def test_questions_are_answered_and_each_is_a_culprit(project):
    result = project.check_import(f"""{KERNEL}
    active = triton.runtime.driver.active  # reported: import-init, import-needs-device
    found = triton.runtime.driver.active.utils.get_device_properties(0)  # reported: import-init
    assert (found["multiprocessor_count"], found["max_shared_mem"]) == (132, 232448)
    """)
    assert any("triton.runtime.driver.active starts" in f["message"] for f in result.findings)


@pytest.mark.parametrize("torch", quickly([None], [None, "2.12.0", "2.14.1"]))
def test_kernels_give_torchs_results(project, torch):
    python = python_with_torch(torch) if torch else sys.executable
    result = project.run(python, PROGRAMS / "triton_kernels.py")
    outcomes = json.loads((project.folder / "checks.json").read_text())
    assert (len(outcomes), [failure for failure in outcomes.values() if failure]) == (16, [])
    assert (result.status, result.findings) == (3, [])
    [problem] = result.problems.splitlines()
    assert "the Triton kernel in_assembly" in problem


@pytest.mark.parametrize("dtypes", quickly(["bfloat16"], ["bfloat16", ""]))
def test_the_language_agrees_with_torch(project, dtypes):
    result = project.run(sys.executable, PROGRAMS / "triton_language.py", *dtypes.split())
    assert (result.status, result.findings) == (0, []), result.stderr
    counts, wrong = zip(*json.loads(result.stdout).values(), strict=True)
    assert (sum(counts), [each for each in wrong if each]) == (52 if dtypes else 738, [])


@pytest.mark.field
def test_the_newest_parts_of_the_language(project):
    result = project.check("""
    import torch, triton, triton.language as tl

    @triton.jit
    def doubled_or(x, y):
        if x > 1:
            return x * 2
        return y

    @triton.jit
    def kernel(out, cube):
        at = tl.arange(0, 4)
        tl.atomic_store(out + at, tl.map_elementwise(doubled_or, at, -at), mask=at < 3)
        tl.store(out + 4, tl.atomic_poll(out + 2, 4) + tl.atomic_load(out + 1))
        tl.store(out + 5, tl.atomic_poll(out, 9, timeout_ns=10))
        small = at.to(tl.int8)
        small = tl.inline_asm_elementwise("not.b32 $0, $1;", "=r,r", [small], tl.int8, True, 4)
        tl.store(out + 6 + at, small)
        described = tl.make_tensor_descriptor(cube, [2, 5, 16], [80, 16, 1], [1, 8, 16])
        described.atomic_add([0, 0, 0], (described.load([1, 0, 0]).reshape(8, 16) + 1)[None])
        tl.device_print("at", at)

    triton.set_allocator(lambda size, *rest: torch.empty(size, dtype=torch.int8, device="cuda"))
    out, cube = torch.full([10], 7, dtype=torch.int32).cuda(), torch.ones(2, 5, 16).cuda()
    kernel[(1,)](out, cube)
    assert out.tolist() == [0, -1, 4, 7, 0, 0, -1, -2, -3, -4]
    assert cube.sum((1, 2)).tolist() == [240, 80]
    """)
    assert result.stdout == "pid (0, 0, 0) at: [0 1 2 3]\n"


@pytest.mark.field
def test_ligers_rms_norm(project):
    source = """
        import torch
        from liger_kernel.transformers.rms_norm import LigerRMSNorm

        for dtype, tolerance in ((torch.float32, 1e-5), (torch.bfloat16, 5e-2)):
            x, results = torch.randn(4, 64, device="cuda", dtype=dtype), []
            for norm in (LigerRMSNorm(64, eps=1e-6), torch.nn.RMSNorm(64, eps=1e-6)):
                y = norm.to("cuda", dtype)(leaf := x.clone().requires_grad_())
                (y * x.flip(0)).sum().backward()
                results.append((y, leaf.grad, norm.weight.grad))
            torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)
        print("same")
    """
    project.write("main.py", source)
    result = project.run(env=python_path(release("liger-kernel==0.8.2")))
    assert result.stdout == "same\n", result.stderr


def test_forbid_init_stops_it_and_leaves_no_trace(project):
    project.write(
        "main.py",
        """
        import dormant, triton
        getter = type(triton.runtime.driver).active.fget
        code = getter.__code__
        try:
            with dormant.forbid_init():
                triton.runtime.driver.active
        except dormant.EarlyInitError as error:
            print(error.line, getter.__code__ is code)
        """,
    )
    assert project.execute(sys.executable, "main.py").stdout == "6 True\n"


@pytest.mark.field
def test_flash_linear_attention_imports(project):
    fla = python_path(release("fla-core==0.6.2", "einops==0.8.2"))
    source = "import fla.utils as u; print(u.device_platform, u.get_multiprocessor_count(0))"
    result = project.run(sys.executable, "-c", source, env=fla)
    assert (result.stdout, result.problems) == ("cuda 132\n", "")
    assert {finding["rule"] for finding in result.findings} == {"import-init"}
