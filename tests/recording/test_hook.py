"""`--machine real`, in front of a driver small enough to write here. See also tests/field."""

import sys

import pytest

DRIVER = """
    #include <dlfcn.h>
    #include <stdlib.h>
    #include <string.h>
    #include <unistd.h>
    static int owner;
    int cuInit(unsigned flags) {
        if (owner) return owner == getpid() ? 0 : 3;
        const char *tool = getenv("CUDA_INJECTION64_PATH");
        if (tool) ((int (*)(void))dlsym(dlopen(tool, RTLD_NOW), "InitializeInjection"))();
        return owner = getpid(), 0;
    }
    int cuDeviceGetCount(int *count) { *count = 2; return owner == getpid() ? 0 : 3; }
    int cuDevicePrimaryCtxRetain(void **context, int device) { return device < 2 ? 0 : 101; }
    int cuSomethingNew(void) { return 42; }
    int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *out) {
        *function = strcmp(name, "cuInit") ? (void *)cuSomethingNew : (void *)cuInit;
        return 0;
    }
"""
# With these too, dormant can list its devices.
DESCRIPTIONS = """
    int cuDeviceGet(int *device, int index) { return *device = index, 0; }
    int cuDeviceGetUuid(char *bytes, int device) { return memset(bytes, device, 16), 0; }
    int cuDeviceGetName(void) { return 0; }
    int cuDeviceTotalMem_v2(void) { return 0; }
    int cuDeviceGetAttribute(void) { return 0; }
"""


@pytest.fixture(autouse=True)
def real_driver(project):
    flags = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"
    project.environ["LD_LIBRARY_PATH"] = str(project.compile("libcuda.so.1", DRIVER, *flags).parent)


def test_cuinit_through_cugetprocaddress_and_the_rest_passed_through(project):
    source = """
        def find(name):
            driver.cuGetProcAddress_v2(name, byref(pointer), 13000, c_size_t(0), None)
            return ctypes.CFUNCTYPE(c_int, c_int)(pointer.value)

        assert driver.cuSomethingNew() == find(b"cuSomethingNew")(0) == 42
        find(b"cuInit")(0)  # reported: import-init
    """
    project.program(source, "library.py")
    assert project.check("import library", machine="real").status == 0


def test_a_bad_fork(project):
    source = """
        driver.cuInit(0)  # reported: fork-after-init
        in_fork(lambda: driver.cuInit(0))
    """
    project.check(source, machine="real")


def test_contexts(project):
    source = """
        driver.cuInit(0)
        driver.cuDevicePrimaryCtxRetain(byref(pointer), 0)  # reported: stray-context
        driver.cuDevicePrimaryCtxRetain(byref(pointer), 1)
    """
    project.check(source, machine="real", env={"LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "0,1"})


def test_a_failure_is_shown_beside_the_initialiser(project):
    project.program("""
        driver.cuInit(0)
        sys.exit(driver.cuDevicePrimaryCtxRetain(byref(pointer), 5))
    """)
    result = project.run(machine="real")
    assert result.status == 3
    assert "failed at main.py:3, with error 101 (invalid device ordinal)" in result.problems
    assert "first started at main.py:2" in result.problems


def test_a_driver_that_is_loaded_by_its_path_leaves_some_rules_without_a_verdict(project):
    project.write("main.py", "import ctypes; ctypes.CDLL('./libcuda.so.1').cuInit(0)")
    result = project.run(machine="real")
    assert result.status == 3
    assert "past dormant's hook" in result.problems
    assert project.run(machine="real", flags=["--select", "stray-context"]).status == 3
    assert project.run(machine="real", flags=["--select", "import-init"]).status == 0


def test_the_pytest_plugin_loads_the_hook(project):
    source = """
        def test_contexts():
            driver.cuInit(0)
            driver.cuDevicePrimaryCtxRetain(byref(pointer), 0)
            driver.cuDevicePrimaryCtxRetain(byref(pointer), 1)
    """
    project.program(source, "test_it.py")
    env = {"LOCAL_RANK": "1", "CUDA_VISIBLE_DEVICES": "0,1"}
    done = project.execute(sys.executable, "-m", "pytest", "--dormant-strict", env=env)
    assert "error[stray-context]" in done.stdout
    assert "past dormant's hook" not in done.stdout


def test_a_torch_without_cuda_beside_a_gpu_is_a_limit(project):
    flags = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
    project.compile("libcuda.so.1", DRIVER + DESCRIPTIONS, *flags)
    project.write("torch/__init__.py", "__version__ = '2.16.0+cpu'")
    limits = project.check("import torch", machine="real").limits
    assert "torch 2.16.0+cpu is built without CUDA" in limits
    assert "no accelerator" not in limits


def test_the_cpu_machine_hides_it(project):
    assert project.check("print(driver.cuInit(0))", machine="cpu").stdout == "100\n"


def test_recursive_imports_never_copy_a_driver_that_has_started(project):
    project.program("driver.cuInit(0)  # reported: import-init", "pkg/__init__.py")
    for number in range(17):
        project.program(
            "assert driver.cuInit(0) != 3  # reported: import-init", f"pkg/m{number}.py"
        )
    result = project.assert_as_marked(project.imports("pkg", "--recursive", machine="real"))
    assert result.problems == ""
