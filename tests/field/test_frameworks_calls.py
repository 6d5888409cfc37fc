"""Measures the other frameworks' rows of the call table, each as the first call in a process."""

import json

import pytest
from support import python_path, release

from dormant.calls import others

pytestmark = pytest.mark.field

# The arguments of calls that need some, by the end of their name.
ARGUMENTS = {
    "RawKernel": "'', 'k'",
    "RawModule": "code=''",
    "ElementwiseKernel": "'T x', 'T y', 'y = x', 'k'",
    "ReductionKernel": "'T x', 'T y', 'x', 'a + b', 'y = a', '0', 'k'",
    "linspace": "0, 1",
    "full": "2, 0",
    "full_like": "host, 0",
    "deviceGetAttribute": "10, 0",
    "cudaDeviceGetAttribute": "10, 0",
    "cdiv": "1, 1",
    "Config": "{}",
    "heuristics": "{}",
    "TensorSpec": "[]",
    **dict.fromkeys(["normal", "uniform"], "[1]"),
    "set_visible_devices": "[], 'GPU'",
    **dict.fromkeys(["jit", "function"], "kernel"),
    **dict.fromkeys(
        ["get_device_properties", "getDeviceProperties", "cudaGetDeviceProperties", "cuInit"], "0"
    ),
    **dict.fromkeys(["setDevice", "cudaSetDevice", "select_device"], "0"),
    **dict.fromkeys(["array", "asarray", "asanyarray", "to_device", "get_array_module"], "host"),
    **dict.fromkeys(["empty_like", "zeros_like", "ones_like", "device_array_like"], "host"),
    **dict.fromkeys(["empty", "zeros", "ones", "arange", "eye", "identity", "randint"], "2"),
    **dict.fromkeys(["alloc", "alloc_pinned_memory", "device_array", "pinned_array"], "2"),
    **dict.fromkeys(["cudaMalloc", "next_power_of_2"], "2"),
    **dict.fromkeys(["constant", "Variable", "convert_to_tensor", "range"], "2"),
}
WILDCARDS = {"active.*": "active.get_current_target", "utils.*": "utils.get_device_properties"}
BEFORE_CUDA_13 = ("cuda.cuda.", "cuda.cudart.", "cuda.core.experimental.")

NUMBA = ("numba==0.68.1", "numba-cuda==0.30.4", "cuda-core==1.3.1")
FRAMEWORKS = {
    "cupy": (others.CUPY, "import cupy", ("cupy-cuda13x==14.2.0", "nvidia-curand<11")),
    "numba": (others.NUMBA, "import numba.cuda", NUMBA),
    "numba-cuda": (others.NUMBA, "import _numba_cuda_redirector, numba.cuda", NUMBA),
    "triton": (others.TRITON, "import triton", ()),
    "tensorflow": (others.TENSORFLOW, "import tensorflow", ("tensorflow==2.21.0",)),
    "cuda-python": (
        others.CUDA_PYTHON,
        "import cuda.core, cuda.bindings.runtime, cuda.bindings.nvml",
        NUMBA,
    ),
}


def example(row):
    name = row.name
    if name.endswith(".list_devices"):  # the list is lazy, and is of no use until it is read
        return f"len({name}())"
    for wildcard, member in WILDCARDS.items():
        name = name.replace(wildcard, member)
    return f"{name}({ARGUMENTS.get(name.rpartition('.')[2], '')})"


def is_public(row):
    """The others are where the recorder stands. The public calls go through them."""
    return (not row.role or row.name.startswith(("cupy.", "cuda."))) and not row.name.startswith(
        BEFORE_CUDA_13
    )


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_row(project, framework):
    rows, imports, requirements = FRAMEWORKS[framework]
    code = {row.name: example(row) for row in rows if is_public(row)}
    project.program(f"""
        import json, numpy
        {imports}
        host = numpy.ones(2)

        def kernel(x):
            pass

        def measure(name, code):
            try:
                exec(code)
            except RuntimeError as error:
                assert "simulated machine" in str(error) or "CURAND" in str(error), error
            if driver.cuDeviceGetCount(byref(number)) == 0:
                driver.cuDevicePrimaryCtxGetState(0, byref(c_int()), byref(number))
                effect = "context" if number.value else "initialise"
            else:
                effect = "nothing" if nvml.nvmlDeviceGetCount_v2(byref(number)) else "query"
            print("\\nmeasured", json.dumps([name, effect]), flush=True)

        for name, code in {code}.items():
            in_fork(lambda: measure(name, code))
    """)
    folders = [release(*requirements, deps=framework != "cupy")] if requirements else []
    libraries = ":".join(f"{folder}/nvidia/cu13/lib" for folder in folders)  # torch has no cuRAND
    result = project.run(env=python_path(*folders) | {"LD_LIBRARY_PATH": libraries})
    assert result.status == (3 if framework == "cupy" else 0), result.stderr  # its arrays raise
    assert all("CuPy" in problem for problem in result.problems.splitlines())
    lines = [
        line.partition(" ")[2] for line in result.stdout.splitlines() if line[:8] == "measured"
    ]
    assert dict(map(json.loads, lines)) == {row.name: row.effect for row in rows if is_public(row)}
