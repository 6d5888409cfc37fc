import sys

import pytest
from support import ROOT, python_path, python_with_torch, quickly, release

from dormant.simulation.machines import PROFILES

NVIDIAS = [name for name, profile in PROFILES.items() if profile.vendor == "NVIDIA"]

# After the block: is the driver asleep, does a later mask hold, and can a forked child use a GPU?
CURED = """
        assert driver.cuDeviceGetCount(byref(number)) == 3
        os.environ[VARIABLE] = "1"
        in_fork(lambda: torch.empty(1, device="cuda"))
        torch.empty(1, device="cuda")
        assert driver.cuDeviceGetCount(byref(number)) == 0 and number.value == 1
"""
QUESTIONS = """
    import torch
    from torch.cuda import get_device_capability

    def ask():
        gpu = torch.cuda.get_device_properties("cuda:1")
        names = [name for name in dir(torch.cuda._CudaDeviceProperties) if name[0] != "_"]
        with torch.autocast("cuda"):
            enabled = torch.is_autocast_enabled()
        return [
            torch.cuda.is_available(), torch.cuda.device_count(), torch.cuda.current_device(),
            torch.cuda.get_device_name(), get_device_capability(device=1), enabled,
            torch.cuda.is_bf16_supported(), torch.cuda.is_tf32_supported(),
            torch.accelerator.is_available(), torch.accelerator.device_count(),
            torch.accelerator.current_device_index(), torch.backends.cudnn.version(),
            isinstance(gpu, torch.cuda._CudaDeviceProperties), repr(gpu), gpu.uuid.bytes,
            [(name, str(getattr(gpu, name))) for name in names],
        ]
"""


@pytest.mark.parametrize("profile", quickly(["h100"], NVIDIAS))
def test_every_answer_is_the_drivers_own(project, profile):
    project.write("questions.py", QUESTIONS)
    done = project.simulate(
        """
        from questions import ask
        with dormant.defer_init():
            deferred = ask()
        assert driver.cuDeviceGetCount(byref(number)) == 3
        assert deferred == ask(), (deferred, ask())
        assert driver.cuDeviceGetCount(byref(number)) == 0
        """,
        f"2x{profile}",
    )
    assert "Warning" not in done.stderr


def test_a_child_answers_though_sys_path_holds_a_path_object(project):
    source = """
        import pathlib, torch
        sys.path.append(pathlib.Path("src"))
        with dormant.defer_init():
            print(torch.cuda.get_device_properties(0).multi_processor_count)
        print(dormant.is_initialized())
    """
    assert project.simulate(source).stdout == "132\nFalse\n"


@pytest.mark.parametrize(
    "package",
    quickly(
        ["torchao==0.5.0"],
        ["torchao==0.5.0", "torchao==0.15.0", "torchao==0.18.0", "kornia==0.6.8"],
    ),
)
@pytest.mark.parametrize("profile", quickly(["h100"], NVIDIAS))
def test_guilty_releases_are_cured(project, package, profile):
    source = f"""
        with dormant.defer_init():
            import {package.partition("=")[0]}
        import torch
    """
    # That kornia needs torch.jit.script, which torch 2.16 no longer has.
    python = python_with_torch("2.14.1") if package.startswith("kornia") else sys.executable
    env = python_path(release(package), release("packaging"), ROOT / "src")
    done = project.simulate(source + CURED, f"2x{profile}", python, env=env)
    assert "despite defer_init" not in done.stderr


def test_torch_is_as_it_was_and_captured_references_behave(project):
    project.simulate("""
        import torch
        snapshot = lambda: [
            (name, value, getattr(value, "__code__", None), getattr(value, "__kwdefaults__", None))
            for name, value in vars(torch.cuda).items() if callable(value)
        ] + list(sys.meta_path)
        before = snapshot()
        try:
            with dormant.defer_init():
                with dormant.defer_init():
                    from torch.cuda import current_device
                assert current_device() == 0 and not dormant.is_initialized()
                raise KeyError
        except KeyError:
            assert snapshot() == before

        with dormant.defer_init():
            import torch._dynamo  # which makes tables of torch's functions
            gpu = torch.cuda.get_device_properties(0)
        torch.cuda.set_device(1)
        assert current_device() == 1 and gpu.major == 9
        step = lambda x: x + torch.cuda.is_available()
        assert torch._dynamo.optimize("eager", nopython=True)(step)(torch.zeros(1)) == 1
    """)


def test_what_cannot_be_answered_goes_through_with_a_warning(project):
    done = project.simulate(
        """
        import torch, warnings

        def attempt(code):
            with warnings.catch_warnings(record=True) as caught, dormant.defer_init():
                warnings.simplefilter("always")
                exec(compile(f"print({code})", "caller.py", "exec"))
                torch.cuda.is_available()
            print(dormant.is_initialized(), *(w.message for w in caught), flush=True)

        in_fork(lambda: attempt("torch.cuda.get_device_name()"))
        in_fork(lambda: attempt("torch.empty(1, device='cuda').device"))
        in_fork(lambda: attempt("torch.cuda.get_arch_list()[0][:3]"))
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        in_fork(lambda: attempt("torch.cuda.get_device_name()"))
        os.environ[VARIABLE] = ""
        in_fork(lambda: attempt("torch.cuda.is_available(), torch.cuda.is_bf16_supported()"))
        """,
        "t4,h100",
    )
    despite = "True caller.py:1 starts the driver despite defer_init():"
    assert [line.partition(", only")[0] for line in done.stdout.splitlines()] == [
        *("NVIDIA H100 80GB HBM3", f"{despite} with mixed GPUs"),
        *("cuda:0", f"{despite} it needs the device itself"),
        *("sm_", "False"),
        *("Tesla T4", "False"),
        *("False False", "False"),
    ]


def test_a_native_start_is_owned_up_to(project):
    done = project.simulate("with dormant.defer_init(): driver.cuInit(0)")
    assert "main.py:3: RuntimeWarning: native code started the driver" in done.stderr


def test_with_no_gpu_it_changes_nothing(project):
    code = "import dormant, torch\nwith dormant.defer_init(): print(torch.cuda.is_available())"
    result = project.run(sys.executable, "-W", "error", "-c", code, machine="cpu")
    assert (result.stdout, result.status) == ("False\n", 0)


def test_the_recorder_agrees_that_it_is_cured(project):
    project.write("guilty.py", "import torch\nSM = torch.cuda.get_device_capability()")
    source = """
        import dormant
        with dormant.defer_init():
            import guilty
        import torch
    """
    project.check(source + CURED, flags=["--strict"])


@pytest.mark.field
def test_the_flag_needs_no_edit_and_leaves_the_programs_own_calls_alone(project):
    project.write("guilty.py", "import torch\nHAS_GPU = torch.cuda.is_available()")
    source = """
        import guilty, torch
        assert guilty.HAS_GPU

        def ask_outside_an_import():
            assert torch.cuda.is_available() and driver.cuDeviceGetCount(byref(number)) == 0

        in_fork(ask_outside_an_import)
    """
    project.check(source + CURED, flags=["--defer-init", "--strict"])
    assert project.imports("guilty", "--defer-init").status == 0


@pytest.mark.field
def test_the_build_summary_is_the_true_one(project):
    project.simulate("""
        import torch
        with dormant.defer_init():
            deferred = torch.__config__.show()
        assert not dormant.is_initialized()
        assert "CUDA Runtime" in deferred and deferred == torch.__config__.show()
    """)
