"""cuda-python, which torch depends on. Its runtime module has a CUDA runtime linked into it."""

import sys

import pytest


def test_each_culprit_gets_its_answer(project):
    project.check_import("""
        from cuda.bindings import runtime
        runtime.cudaRuntimeGetVersion()
        status, count = runtime.cudaGetDeviceCount()  # reported: import-init
        if status == runtime.cudaError_t.cudaSuccess:
            _, found = runtime.cudaGetDeviceProperties(device=1)  # reported: import-init
            assert (count, found.name, found.major) == (2, b"NVIDIA H100 80GB HBM3", 9)
    """)


def test_memory_and_errors(project):
    result = project.check("""
        import numpy
        from cuda.bindings import runtime as cuda
        there, back = numpy.arange(4, dtype="int8"), bytearray(4)
        _, memory = cuda.cudaMalloc(4)
        _, stream = cuda.cudaStreamCreate()
        cuda.cudaMemcpyAsync(memory, there, 4, cuda.cudaMemcpyKind.cudaMemcpyHostToDevice, stream)
        cuda.cudaMemcpy(back, memory, 4, cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost)
        (status,) = cuda.cudaSetDevice(2)
        print(list(back), status.name, cuda.cudaGetErrorString(status)[1])
    """)
    assert result.stdout == "[0, 1, 2, 3] cudaErrorInvalidDevice b'invalid device ordinal'\n"
    assert result.limits == ""


def test_it_freezes_visibility_and_breaks_forks(project):
    result = project.check("""
        from cuda.bindings import runtime as cuda
        cuda.cudaGetDeviceCount()  # reported: late-visibility, fork-after-init
        in_fork(lambda: print(cuda.cudaGetDevice()[0].name, flush=True))
        os.environ[VARIABLE] = "1"
        print(cuda.cudaGetDeviceCount()[1])
    """)
    assert result.stdout == "cudaErrorInitializationError\n2\n"


def test_no_adapter_is_loaded_before_its_framework(project):
    source = "import sys; print([name for name in sys.modules if '.libraries.' in name])"
    assert project.run(sys.executable, "-c", source).stdout == "[]\n"


@pytest.mark.parametrize("machine", ["cpu", "2xascend", "mi300x"])
def test_a_machine_with_no_gpu_of_nvidias_gives_no_answers(project, machine):
    source = "from cuda.bindings import runtime as r; print(r.cudaGetDeviceCount()[1])"
    assert project.run(sys.executable, "-c", source, machine=machine).stdout == "None\n"


def test_an_unknown_release_of_a_framework_still_imports(project):
    project.write("cupy.py", "")
    assert "this release of cupy" in project.check("import cupy").limits
