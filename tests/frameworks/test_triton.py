"""Triton, which torch depends on."""

import sys

import pytest
from support import python_path, release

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


@pytest.mark.field
def test_a_launch_is_refused_by_name(project):
    project.program(f"{KERNEL}\n    fill[(1,)]()")
    result = project.run()
    assert "cannot run the Triton kernel fill" in result.stderr
    assert (result.status, result.findings) == (3, [])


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
