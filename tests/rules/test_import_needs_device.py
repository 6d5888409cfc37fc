import pytest

from dormant import native


def test_an_unguarded_question(project):
    project.check_import("""
        import torch
        def capability():
            return torch.cuda.get_device_capability()
        if torch.cuda.is_available:
            SM = capability()  # reported: import-init, import-needs-device
    """)


def test_an_import_that_insists_on_a_gpu(project):
    project.write(
        "target.py",
        """
        import ctypes
        def count():
            try:
                nvml, number = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_int()
            except OSError:
                return 0
            nvml.nvmlInit_v2()
            nvml.nvmlDeviceGetCount_v2(ctypes.byref(number))
            return number.value
        SHARE = 1 / count()  # reported: import-needs-device
        """,
    )
    result = project.assert_as_marked(project.imports("target"))
    assert "ZeroDivisionError" in result.findings[0]["message"]


def test_an_error_that_is_raised_again_as_another(project):
    project.write("inner.py", "import torch\ntorch.cuda.init()  # reported: import-needs-device")
    source = """
        try:
            import inner
        except RuntimeError as error:
            raise ImportError("could not import inner") from error
    """
    project.write("target.py", source)
    assert (
        project.assert_as_marked(project.imports("target", "--ignore", "import-init")).status == 1
    )


def test_on_the_cpu_machine_itself(project):
    project.write("target.py", "import torch\ntorch.cuda.init()")
    result = project.imports("target", machine="cpu")
    assert ("import-needs-device", "target.py", 2) in result.places
    assert result.problems == ""


def test_a_failure_on_both_machines_is_not_about_the_device(project):
    project.program("nvml.nvmlInit_v2()\nraise ValueError('broken')", "target.py")
    result = project.imports("target")
    assert (result.status, result.findings) == (3, [])


@pytest.mark.parametrize("library", ["libcuda.so.1", "./libkernels.so"])
def test_an_import_that_only_loads_the_driver(project, library):
    if native.has_driver():
        pytest.skip("a host's own driver cannot be made absent")
    driver = native.simulated_folder() / "libcuda.so.1"
    project.compile("libkernels.so", "", "-shared", "-Wl,--no-as-needed", driver)
    project.write("target.py", f"import ctypes; ctypes.CDLL({library!r})")
    for machine in ("2xh100", "cpu"):
        result = project.imports("target", machine=machine)
        assert result.places == [("import-needs-device", "target.py", 1)]
