"""The simulated AMD machine."""

import json
import random
import sys

import pytest
from support import ROOT, free_port, marked_places, python_path, quickly, release, torchrun

from dormant import DormantError
from dormant.simulation.machines import parse_machine
from dormant.vendors.catalogue import AMD

MACHINE = "4xmi300x"
GPUS = parse_machine(MACHINE).devices()
PROGRAMS = ROOT / "tests/simulation/programs"
UUIDS = [gpu.uuid[:length] for gpu in GPUS for length in (5, 20)]
ODD = ["", "4", "-1", "+1", "-0", "01", "08", "0x2", "0x", " 2", "3 ", "1x", "GPU-", "GPU-XX"]
ENTRIES = [*"0123" * 6, *UUIDS, *ODD, UUIDS[1].upper(), f" {UUIDS[3].lower()}", f"{UUIDS[1]}0"]


def judge(project, source, *command, **options):
    """Run a program that fails or not, and expect exactly the findings that it marks."""
    project.write("main.py", source)
    return project.assert_as_marked(project.run(*command, machine=MACHINE, **options))


def test_one_machine_has_one_vendor():
    with pytest.raises(DormantError, match="one vendor"):
        parse_machine("h100,mi300x")


def test_the_parser_and_the_simulated_driver_read_both_layers_alike(project):
    chance = random.Random(0)
    cases = [
        {
            name: ",".join(chance.choices(ENTRIES, k=chance.randint(1, 4)))
            for name in AMD.variables
            if chance.random() < 0.5
        }
        for _ in range(300)
    ]
    source = f"""
        import json
        from dormant.vendors import cuda_driver

        def ask(variables):
            os.environ.update(variables)
            cuda_driver.start()
            seen = [bytes.fromhex(s[0][4:].replace("-", "")) for s in cuda_driver.frozen() or ()]
            print(json.dumps([f"GPU-{{digits.decode()}}" for digits in seen]), flush=True)

        for case in {cases!a}:
            in_fork(lambda: ask(case))
    """
    answers = list(map(json.loads, project.simulate(source, MACHINE).stdout.splitlines()))
    assert answers == [[gpu.uuid for gpu in AMD.select(GPUS, case).devices] for case in cases]
    assert set(map(len, answers)) == {0, 1, 2, 3, 4}


def test_the_library_follows_the_variables_until_the_driver_starts(project):
    source = """
        from dormant.vendors import cuda_driver

        def show():
            print(dormant.is_initialized(), *(d.physical_index for d in dormant.devices()))

        os.environ["ROCR_VISIBLE_DEVICES"] = "3,2,1"
        show()
        dormant.set_visible_devices([2, 0])
        cuda_driver.start()
        os.environ["HIP_VISIBLE_DEVICES"] = "1"
        show()
        print(dormant.accelerator_type(), dormant.distributed_backend(), dormant.devices()[0].name)
    """
    lines = project.simulate(source, MACHINE).stdout.splitlines()
    assert lines == ["False 3 2 1", "True 1 3", "cuda nccl AMD Instinct MI300X"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import pynvml\npynvml.nvmlInit()  # reported: cuda-only-api", "needs NVML"),
        (
            'import ctypes\nctypes.CDLL("libcuda.so.1")  # reported: cuda-only-api',
            "needs NVIDIA's libcuda.so.1",
        ),
        (
            'import subprocess\nsubprocess.check_output(["nvidia-smi"])  # reported: cuda-only-api',
            "runs nvidia-smi",
        ),
    ],
)
def test_needing_what_only_nvidia_has_is_a_finding(project, source, words):
    [finding] = judge(project, source).findings
    assert words in finding["message"]
    assert "torch.version.hip" in finding["help"]


def test_it_is_found_in_a_worker_whose_error_is_not_the_programs(project):
    source = """
        import multiprocessing, subprocess, threading
        import pynvml

        def in_process():
            pynvml.nvmlInit()  # reported: cuda-only-api

        def in_thread():
            subprocess.run("nvidia-smi -L", shell=True, check=True)  # reported: cuda-only-api

        def with_bindings():
            from cuda.bindings import driver
            driver.cuInit(0)  # reported: cuda-only-api

        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=target) for target in (in_process, with_bindings)]
        for worker in *workers, threading.Thread(target=in_thread):
            worker.start(), worker.join()
    """
    assert len(judge(project, source).findings) == 3


def test_a_fallback_is_no_finding(project):
    project.write(
        "site-packages/monitor.py",
        """
        import pynvml

        def count():
            pynvml.nvmlInit()

        def start(key):
            try:
                count()
            except pynvml.NVMLError:
                pass
            return {}[key]
        """,
    )
    source = """
        import contextlib, subprocess, sys
        import monitor, pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError:
            pass
        with contextlib.suppress(FileNotFoundError):
            subprocess.run(["nvidia-smi"])
        assert subprocess.run("nvidia-smi", shell=True).returncode
        try:
            monitor.start("an error of its own")
        finally:
            print(sys.gettrace())
    """
    project.write("main.py", source)
    result = project.run(machine=MACHINE, env=python_path("site-packages"))
    assert (result.findings, result.stdout) == ([], "None\n")
    assert "KeyError" in result.stderr


def test_a_limit_says_when_the_first_layer_hid_everything(project):
    result = judge(project, "pass", env={"ROCR_VISIBLE_DEVICES": "-1"})
    assert "ROCR_VISIBLE_DEVICES='-1' hid every GPU" in result.limits


def test_amds_own_tools_are_gaps(project):
    source = """
        import amdsmi, ctypes, subprocess
        from amdsmi import amdsmi_get_gpu_board_info

        subprocess.run("rocm-smi", shell=True)
        for call in amdsmi_get_gpu_board_info, lambda: ctypes.CDLL("libamdhip64.so"):
            try:
                call()
            except (OSError, RuntimeError):
                pass
    """
    limits = judge(project, source).limits
    for name in "rocm-smi", "amdsmi.amdsmi_get_gpu_board_info", "libamdhip64.so":
        assert f"does not model {name}" in limits
    assert "the AMD GPUs were imitated" in limits


# With torch

FAILING_USES = """
    import re, threading
    import torch
    from packaging.version import Version
    from torch.version import cuda as imported

    kept = torch.version.cuda

    def toolkit():
        return torch.version.cuda

    def uses():
        yield lambda: torch.version.cuda.split(".")  # reported: cuda-only-api
        yield lambda: float(torch.version.cuda)  # reported: cuda-only-api
        yield lambda: torch.version.cuda >= "12"  # reported: cuda-only-api
        yield lambda: "11" in torch.version.cuda  # reported: cuda-only-api
        yield lambda: torch.version.cuda[:2]  # reported: cuda-only-api
        yield lambda: "cu" + torch.version.cuda  # reported: cuda-only-api
        yield lambda: Version(torch.version.cuda)  # reported: cuda-only-api
        yield lambda: re.match("12", torch.version.cuda)  # reported: cuda-only-api
        yield lambda: toolkit().startswith("12")  # reported: cuda-only-api
        yield lambda: print(torch.version.cuda, {}.get("other").split())
        yield lambda: (torch.version.cuda == "12") + None
        yield lambda: (torch.version.cuda or torch.version.hip).split(".")

    for use in uses():
        thread = threading.Thread(target=use)
        thread.start(), thread.join()
    try:
        torch.version.cuda.split(".")
    except AttributeError:
        pass
    int(imported or kept.split(".")[0])  # reported: cuda-only-api
"""


@pytest.mark.field
def test_taking_the_cuda_version_for_a_string(project):
    result = judge(project, FAILING_USES)
    assert "takes torch.version.cuda for a string" in result.findings[0]["message"]


TOOLKIT = {
    "broken": 'torch.version.cuda.split(".")]  # reported: cuda-only-api',
    "repaired": '(torch.version.cuda or torch.version.hip).split(".")[:2]]',
}


@pytest.mark.parametrize("case", quickly(["broken"], ["broken", "repaired", "broken in pytest"]))
def test_a_toolkit_check_and_its_twin(project, case):
    command = ["-m", "pytest", "main.py"] if "pytest" in case else ["main.py"]
    source = f"""
        import torch

        def toolkit():
            if not torch.cuda.is_available():
                return None
            return [int(part) for part in {TOOLKIT[case.split()[0]]}

        def test_toolkit():
            assert toolkit() == [7, 2]

        if __name__ == "__main__":
            test_toolkit()
    """
    judge(project, source, sys.executable, *command)


WHAT_TORCH_SAYS = """
    import os
    os.environ.update(ROCR_VISIBLE_DEVICES="3,2,1", HIP_VISIBLE_DEVICES="1,0")
    import amdsmi, dormant, torch

    assert torch.version.cuda is None and torch.version.hip and "+rocm" in torch.__version__
    assert torch.cuda.device_count() == 2 and not dormant.is_initialized()
    gpu = torch.cuda.get_device_properties(1)
    assert (gpu.name, gpu.major, gpu.minor) == ("AMD Instinct MI300X", 9, 4)
    assert (gpu.gcnArchName, gpu.warp_size) == ("gfx942:sramecc+:xnack-", 64)
    assert (gpu.total_memory >> 20, gpu.multi_processor_count) == (196592, 304)
    assert [device.physical_index for device in dormant.devices()] == [2, 3]
    assert bytes.fromhex(str(gpu.uuid).replace("-", "")).decode() == dormant.devices()[1].uuid[4:]
    assert "gfx942" in torch.cuda.get_arch_list() and torch.cuda.is_tf32_supported()
    assert (torch.ones(4, device="cuda") * 2).sum().item() == 8
    assert (torch.cuda.utilization(0), torch.cuda.clock_rate(0)) == (0, 2100)
    assert torch.cuda.temperature(0) == 30
"""
NATIVE_ONLY = """
    assert torch.cuda.power_draw(0) == 140_000  # the CPU-only release gives AMD's in watts
    handles = amdsmi.amdsmi_get_processor_handles()
    free, total = torch.cuda.mem_get_info(0)
    used = [amdsmi.amdsmi_get_gpu_vram_usage(handle)["vram_used"] for handle in handles]
    assert used == [0, 0, total - free >> 20, 0], used
    assert amdsmi.amdsmi_get_gpu_process_list(handles[2])[0]["pid"] == os.getpid()
    assert "GPU:" in torch.cuda.list_gpu_processes(0)
    try:
        torch.empty(200 << 30, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        print("out of memory")
"""


@pytest.mark.field
def test_what_torch_says(project):
    assert judge(project, WHAT_TORCH_SAYS + NATIVE_ONLY).stdout == "out of memory\n"


@pytest.mark.field
def test_what_a_torch_without_cuda_says(project, cpu_only_python):
    command, flags = (cpu_only_python, "main.py"), ["--select", "import-init,cuda-only-api"]
    result = judge(project, WHAT_TORCH_SAYS, *command, flags=flags, env=python_path(ROOT / "src"))
    assert "simulated at the Python level" in result.limits


@pytest.mark.field
@pytest.mark.parametrize("variable", AMD.variables)
def test_late_visibility_in_either_layer(project, variable):
    source = f"""
        import os, torch
        torch.cuda.is_available()  # reported: late-visibility
        os.environ["{variable}"] = "1"
        torch.empty(1, device="cuda")
    """
    [finding] = judge(project, source).findings
    assert "the ROCm driver" in finding["message"]
    assert "wanted device 1, got devices 0,1,2,3" in finding["message"]


@pytest.mark.field
def test_counting_starts_nothing_and_torchs_own_reading_is_no_cache(project):
    source = """
        import os, torch
        os.environ["ROCR_VISIBLE_DEVICES"] = "2,3"
        assert torch.cuda.device_count() == 2
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        assert torch.cuda.device_count() == 2
        torch.empty(1, device="cuda")
        assert torch.cuda.device_count() == 1
    """
    judge(project, source)


@pytest.mark.field
@pytest.mark.parametrize("rule", ["fork-after-init", "stray-context", "import-init", "stale-count"])
@pytest.mark.parametrize("version", ["broken", "repaired"])
def test_the_examples_fare_as_on_nvidia(project, rule, version):
    project.write("main.py", (ROOT / "examples" / rule / f"{version}.py").read_text())
    if rule == "import-init":
        result = project.imports("main", machine="2xmi300x")
    else:
        command = torchrun("main.py") if rule == "stray-context" else ()
        result = project.run(*command, machine="2xmi300x")
    assert result.places == marked_places(project.folder), result
    assert result.status == (version == "broken")


@pytest.mark.field
@pytest.mark.parametrize("program", ["ranks.py", "triton_kernels.py"])
def test_computing(project, program):
    command = sys.executable, PROGRAMS / program
    if program == "ranks.py":
        command = sys.executable, PROGRAMS / "fork_ranks.py", command[1], free_port()
    result = project.run(*command, machine="2xmi300x")
    assert (result.status, result.findings) == (0, []), result
    failures = json.loads(min(project.folder.glob("checks*.json")).read_text())
    assert failures
    assert not any(failures.values()), failures


@pytest.mark.field
def test_amdsmi_has_the_names_parameters_and_keys_of_the_real_package(project):
    folder = release("amdsmi==7.0.2") / "amdsmi"
    source = f"""
        import ast, enum, inspect, pathlib, re
        import amdsmi

        read = lambda name: pathlib.Path({str(folder)!r}, f"amdsmi_{{name}}.py").read_text()
        statements = ast.parse(read("interface") + read("exception")).body
        real = {{getattr(statement, "name", ""): statement for statement in statements}}
        constants = dict(re.findall(r"^(AMDSMI_\\w+) = (\\d+)$", read("wrapper"), re.M))
        assert "amdsmi_get_gpu_process_info" not in real
        amdsmi.amdsmi_init()
        gpu = amdsmi.amdsmi_get_processor_handles()[0]
        for name, ours in vars(amdsmi).items():
            if isinstance(ours, enum.EnumMeta):
                values = {{s.targets[0].id: getattr(s.value, "attr", "") for s in real[name].body}}
                for member, value in ours.__members__.items():
                    assert int(constants[values[member]]) == value, (name, member)
            elif name.startswith("AmdSmi"):
                assert name in real, name
            elif name.startswith("amdsmi_"):
                parameters = list(inspect.signature(ours).parameters)
                assert parameters == [a.arg for a in real[name].args.args], name
                if "_get_" in name:
                    answer = ours(*(gpu if "handle" in p else 1 for p in parameters))
                    tables = [n for n in ast.walk(real[name]) if isinstance(n, ast.Dict)]
                    if isinstance(answer, dict):
                        assert answer.keys() == {{key.value for key in tables[0].keys}}, name
                print(name)
    """
    assert len(project.simulate(source, MACHINE).stdout.split()) > 15
