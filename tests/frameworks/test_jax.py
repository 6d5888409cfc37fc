"""JAX, with the CPU-only jaxlib that CI usually has."""

import sys

import pytest
from shared_import import check_each
from support import python_path, release


@pytest.fixture
def jax():
    packages = "jax==0.10.2", "jaxlib==0.10.2", "ml_dtypes==0.7.0", "opt_einsum==3.4.0"
    return python_path(release(*packages, "scipy==1.17.1"))


@pytest.mark.parametrize("machine", ["2xh100", "cpu"])
@pytest.mark.field
def test_every_statement_that_needs_the_backend_is_reported(project, jax, machine):
    result = project.check_import(
        """
        import jax, jax.numpy as jnp
        EPSILON = jnp.finfo(jnp.float32).eps
        double = jax.jit(lambda x: 2 * x)
        SHAPE = jax.eval_shape(double, 1.0)
        COUNT = jax.device_count()  # reported: import-init
        AGAIN = jax.device_count()  # reported: import-init
        LOCAL = jax.local_devices()  # reported: import-init
        ONES = jnp.ones(3)  # reported: import-init
        MORE = jnp.ones(3)  # reported: import-init
        TWO = double(1.0)  # reported: import-init
        MOVED = jax.device_put(1.0)  # reported: import-init
        TYPE = jnp.result_type(1.0)
        if jax._src.xla_bridge.backends_are_initialized():
            SEEN = jax.devices()
        def later(key=jax.random.key(0)):  # reported: import-init
            return jnp.zeros(3)
        """,
        machine=machine,
        env=jax,
    )
    first = min(result.findings, key=lambda finding: finding["line"])
    assert first["message"] == "jax.device_count() starts JAX's backend at import"
    assert "defer_init" not in first["help"]


@pytest.mark.field
def test_code_that_keeps_jax_on_the_cpu_is_clean(project, jax):
    source = """
        import jax
        jax.config.update("jax_platforms", "cpu")
        assert jax.default_backend() == "cpu" and jax.numpy.ones(2).sum() == 2
        """
    project.check_import(source, env=jax)


@pytest.mark.field
def test_a_job_that_keeps_jax_on_the_cpu_hides_nothing(project, jax):
    source = "import jax\njax.devices()  # reported: import-init"
    project.check_import(source, env={**jax, "JAX_PLATFORMS": "cpu"})


def test_an_import_that_insists_on_a_gpu(project, jax):
    source = "import jax\njax.devices('gpu')  # reported: import-init, import-needs-device"
    project.check_import(source, env=jax)


LATE = """
    import jax
    jax.devices(){}
    os.environ[VARIABLE] = "1"
    print(len(jax.devices()))
"""
PROGRAMS = {
    "computes": """
        import jax, jax.numpy as jnp
        os.environ[VARIABLE] = "1,2"
        print(jax.default_backend(), [(d.platform, d.device_kind) for d in jax.devices("gpu")])
        print([d.platform for d in jax.devices("cpu")])
        print(jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jnp.array([1, 2])))
    """,
    "many_cpu_devices": """
        import jax
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
        print(jax.device_count())
    """,
    "late": LATE.format("  # reported: late-visibility"),
    "bad_fork": """
        import jax
        jax.devices()  # reported: fork-after-init
        def compute():
            try:
                jax.numpy.sin(1.0)
            except RuntimeError as error:
                assert "initialization error" in str(error)
        in_fork(compute)
    """,
    "forks_that_are_fine": """
        import jax
        in_fork(lambda: jax.numpy.sin(1.0).block_until_ready())
        jax.numpy.sin(1.0)
        in_fork(jax.devices)
    """,
}


def test_programs_see_the_simulated_gpus_under_the_drivers_rules(project, jax):
    result, printed = check_each(project, "import jax", PROGRAMS, machine="2xa100,1xt4", env=jax)
    assert printed["computes"].splitlines() == [
        "gpu [('gpu', 'NVIDIA A100-SXM4-80GB'), ('gpu', 'Tesla T4')]",
        "['cpu']",
        "[3 3]",
    ]
    assert (printed["many_cpu_devices"], printed["late"]) == ("8\n", "3\n")
    [late] = (finding for finding in result.findings if finding["path"] == "late.py")
    assert late["message"].startswith("jax.devices() starts the CUDA driver before")


def test_visibility_is_nothing_to_a_backend_on_the_cpu(project, jax):
    project.check(LATE.format(""), env={**jax, "JAX_PLATFORMS": "cpu"})


def test_forbid_init_stops_it(project, jax):
    project.write(
        "main.py",
        """
        import dormant
        try:
            with dormant.forbid_init():
                import jax
                jax.jit(abs)
                jax.numpy.ones(2)
        except dormant.EarlyInitError as error:
            print(error.line, jax._src.xla_bridge.backends_are_initialized())
        print(jax.numpy.ones(2))
        """,
    )
    done = project.execute(sys.executable, "main.py", env=jax)
    assert done.stdout == "6 False\n[1. 1.]\n", done.stderr
