"""Every function that a real library imports is either modelled or refused by name."""

import json
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

from support import release

from dormant import native


def symbols(libraries, kind):
    listing = subprocess.check_output(["nm", "--dynamic", kind, *libraries], text=True)
    pattern = r"([UTW]) ((?:_*cuda|cu|nvml|nccl)[A-Z]\w*)"
    return {name: letter for letter, name in re.findall(pattern, listing)}


def simulated(name):
    return symbols([native.simulated_folder() / name], "--defined-only")


def test_what_torch_imports_is_modelled_or_refused_by_name(project):
    libraries = list(Path(find_spec("torch").origin).parent.glob("lib/*.so"))
    # cuFile is a library of its own, on top of the driver.
    imported = symbols(libraries, "--undefined-only")
    imported = {name for name in imported if not name.startswith(("cuFile", "nccl"))}
    defined = simulated("libcuda.so.1") | simulated("libcudart.so.13")
    assert len(imported) > 100
    assert imported - set(defined) == set()

    refused = sorted(name for name in imported if defined[name] == "W")
    done = project.simulate(f"""
        import json
        runtime.cudaGetErrorString.restype = ctypes.c_char_p
        print(json.dumps([runtime.cudaGetErrorString(runtime[n]()).decode() for n in {refused}]))
    """)
    assert [message.split()[-1] for message in json.loads(done.stdout)] == refused
    assert [line.split()[-1] for line in done.stderr.splitlines()] == refused


def test_both_runtimes_have_every_name_that_nvidias_have():
    wheels = {12: "nvidia-cuda-runtime-cu12==12.9.79", 13: "nvidia-cuda-runtime==13.0.96"}
    for major, wheel in wheels.items():
        name = f"libcudart.so.{major}"
        real = symbols(list(release(wheel).rglob(name)), "--defined-only")
        assert len(real) > 300
        assert set(real) - set(simulated(name)) == set()


def test_nccl_has_every_name_that_nvidias_has():
    real = Path(find_spec("torch").origin).parent.parent.glob("nvidia/*/lib/libnccl.so.2")
    names = {name for name in symbols(list(real), "--defined-only") if name.startswith("nccl")}
    assert len(names) > 50
    assert names - set(simulated("libnccl.so.2")) == set()


def test_work_that_was_refused_leaves_no_verdict_though_the_program_goes_on(project):
    project.program("assert runtime.cudaGraphCreate() == 801")
    result = project.run()
    assert (result.status, result.findings) == (3, [])
    assert "cannot run cudaGraphCreate, at main.py:2" in result.problems
    assert project.run(flags=["--select", "import-init,fork-after-init"]).status == 0


def test_a_refused_question_or_setting_is_only_a_limit(project):
    source = "assert runtime.cudaGetMipmappedArrayLevel() == driver.cuCtxEnablePeerAccess() == 801"
    limits = project.check(source).limits
    for name in ("cudaGetMipmappedArrayLevel", "cuCtxEnablePeerAccess"):
        assert f"does not model {name}, which failed at main.py:2" in limits


def test_entry_points_by_name_follow_the_version(project):
    done = project.simulate("""
        def find(name, version):
            driver.cuGetProcAddress_v2(name, byref(pointer), version, c_size_t(0), byref(number))
            return pointer.value

        for name, version, symbol in [
            (b"cuInit", 2000, "cuInit"),
            (b"cuMemAlloc", 13000, "cuMemAlloc_v2"),
            (b"cuCtxCreate", 3020, "cuCtxCreate_v2"),
            (b"cuCtxCreate", 13000, "cuCtxCreate_v4"),
            (b"cuCtxGetDevice", 12000, "cuCtxGetDevice"),
        ]:
            print(find(name, version) == ctypes.cast(driver[symbol], c_void_p).value)
        print(find(b"cuNothing", 13000), number.value)
    """)
    assert done.stdout.split() == ["True"] * 5 + ["None", "1"]


def test_a_run_that_dies_of_a_gap_says_so_first(project):
    project.program("raise SystemExit(runtime.cudaMallocArray() != 0)")
    first = project.run().report["problems"][0]["message"]
    assert "The simulation may be the cause" in first
    assert "cannot run cudaMallocArray, at main.py:2" in first
