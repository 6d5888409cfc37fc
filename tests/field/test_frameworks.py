"""CuPy, Numba and TensorFlow, and released packages that stand on JAX."""

import pytest
from support import python_path, python_with, release

pytestmark = pytest.mark.field


@pytest.fixture(params=["cupy-cuda13x==14.2.0", "cupy-cuda12x==13.6.0 fastrlock==0.8.3"])
def cupy(request):
    return python_path(release(*request.param.split()))


@pytest.fixture(params=["import numba.cuda", "import _numba_cuda_redirector"])
def numba(request, project):
    """Numba's own CUDA target, and NVIDIA's replacement for it."""
    project.write("target_choice.py", request.param)
    packages = "numba==0.68.1", "numba-cuda==0.30.4", "cuda-core==1.3.1"
    return python_path(release(*packages, deps=True))


def test_cupy_at_import(project, cupy):
    result = project.check_import(
        """
        import cupy, cupyx.scipy.ndimage
        KERNEL = cupy.RawKernel("", "scale")
        has_driver = driver.cuDriverGetVersion(byref(number)) == 0  # CuPy 13 raises with none
        if has_driver and cupy.is_available():  # reported: import-init
            assert cupy.cuda.is_available()  # reported: import-init
            assert cupy.cuda.runtime.getDeviceCount() == 2  # reported: import-init
            assert cupy.cuda.Device().compute_capability == "90"  # reported: import-init
            found = cupy.cuda.runtime.getDeviceProperties(1)  # reported: import-init
            assert (found["name"], found["major"]) == (b"NVIDIA H100 80GB HBM3", 9)
            _, total = cupy.cuda.Device(1).mem_info  # reported: import-init
            assert total == found["totalGlobalMem"]
        """,
        env=cupy,
    )
    assert result.problems == ""


def test_a_failure_inside_compiled_code_is_the_callers(project, cupy):
    source = "import cupy\ncupy.cuda.Device().id  # reported: import-init, import-needs-device"
    project.check_import(source, env=cupy)


def test_cupy_array_at_import(project, cupy):
    source = "import cupy\nONES = cupy.ones(2)  # reported: import-init, import-needs-device"
    assert "cannot run CuPy's arrays" in project.check_import(source, env=cupy).problems


def test_cupy_freezes_visibility_and_spoils_forks(project, cupy):
    result = project.check(
        """
        import cupy
        def attempt(function):
            try:
                function()
            except RuntimeError as error:
                print(error, flush=True)
        cupy.is_available()  # reported: late-visibility, fork-after-init
        in_fork(lambda: attempt(lambda: cupy.ones(2)))
        os.environ[VARIABLE] = "1"
        with cupy.cuda.Device(1):
            print(cupy.cuda.get_device_id(), flush=True)
            attempt(lambda: cupy.RawKernel("", "scale")((1,), (1,), ()))
        """,
        env=cupy,
    )
    assert result.stdout.splitlines() == [
        "cudaErrorInitializationError: initialization error",
        "1",
        "dormant's simulated machine cannot run the CuPy kernel scale",
    ]


def test_numba_at_import(project, numba):
    result = project.check_import(
        """
        import target_choice
        from numba import cuda, njit
        @njit("int64(int64)")
        def on_the_cpu(x):
            return x
        @cuda.jit
        def kernel(x):
            pass
        if cuda.is_available():  # reported: import-init
            assert cuda.is_available()  # reported: import-init
            assert len(cuda.gpus) == 2  # reported: import-init
            assert cuda.get_current_device().compute_capability == (9, 0)  # reported: import-init
            eager = cuda.jit("void(int64[:])")(kernel.py_func)  # reported: import-init
        """,
        env=numba,
    )
    assert result.problems == ""


def test_numba_switched_off_by_the_code_is_clean(project, numba):
    source = """
        os.environ["NUMBA_DISABLE_CUDA"] = "1"
        import target_choice, numba.cuda
        assert not numba.cuda.is_available()
        """
    project.check_import(source, env=numba)


def test_numba_copies_forks_and_kernels(project, numba):
    result = project.check(
        """
        import target_choice, numpy
        from numba import cuda
        def attempt(function):
            try:
                function()
            except Exception as error:
                print(error, flush=True)
        @cuda.jit
        def scale(x):
            pass
        cuda.is_available()  # reported: fork-after-init
        in_fork(lambda: attempt(cuda.current_context))
        stream = cuda.stream()
        data = cuda.to_device(numpy.arange(3), stream=stream)
        print(data.copy_to_host(cuda.pinned_array(3, data.dtype), stream=stream), flush=True)
        attempt(lambda: scale[256, 1](data))
        """,
        env=numba,
    )
    assert result.stdout.splitlines() == [
        "CUDA initialized before forking",
        "[0 1 2]",
        "dormant's simulated machine cannot run the Numba kernel scale",
    ]


def test_tensorflow_at_import(project):
    project.check_import(
        """
        import tensorflow as tf
        double = tf.function(lambda x: 2 * x, input_signature=[tf.TensorSpec([])])
        GPUS = tf.config.list_physical_devices("GPU")  # reported: import-init
        AGAIN = tf.config.list_physical_devices("GPU")  # reported: import-init
        ONE = tf.constant(1)  # reported: import-init
        """,
        env=python_path(release("tensorflow==2.21.0", deps=True)),
    )


def test_netket_is_guilty_and_its_dependencies_are_not(project):
    pins = "netket==3.13.0", "jax==0.4.31", "jaxlib==0.4.31", "flax==0.8.5", "optax==0.2.3"
    python = python_with(*pins)
    result = project.imports("netket", "--python", python)
    places = {(rule, path.rpartition("/netket/")[2], line) for rule, path, line in result.places}
    assert ("import-init", "jax/sharding.py", 167) in places
    assert {rule for rule, _, _ in places} == {"import-init"}
    clean = project.imports("flax.linen", "optax", "--python", python)
    assert (clean.status, clean.findings) == (0, [])


def test_cuda_python_before_its_modules_moved(project):
    source = "from cuda import cudart; print(cudart.cudaGetDeviceProperties(0)[1].major)"
    python = python_with("cuda-python==12.4.0")
    assert project.run(python, "-c", source, machine="t4").stdout == "7\n"
