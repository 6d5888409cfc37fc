"""Builds the native libraries. They use no Python headers, so one wheel serves every Python."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

from setuptools import Command, Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build import build

NATIVE = Path("native")
SIMULATION = NATIVE / "simulation"
# Each calls only those before it.
MACHINE_SOURCES = [
    *("python", "host_code", "visibility", "memory_file", "account_file", "machine", "accounts"),
    *("errors", "properties", "order", "backlog", "context_stack", "memory", "context", "graphs"),
    "streams",
]
REAL_DRIVER = "libdormant-real-driver.so"  # dormant.native links this name to NVIDIA's driver
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O2", "-fPIC", "-pthread", "-fvisibility=hidden"),
    *("-Wall", "-Wextra", "-Wshadow", "-Wno-unused-parameter"),
    # Dependencies carry symbols for dlsym even where nothing here calls them.
    *("-Wl,--no-as-needed", "-Wl,-Bsymbolic", "-Wl,-z,nodelete", "-Wl,-z,defs"),
    *("-Wl,-rpath,$ORIGIN:$ORIGIN/..", "-Wl,--enable-new-dtags"),
]
STRICT = os.environ.get("DORMANT_STRICT_BUILD") == "1"


def link(output, *inputs, kind="-shared"):
    compiler = shlex.split(os.environ.get("CC", "cc"))
    extra = shlex.split(os.environ.get("CFLAGS", "")) + (["-Werror"] if STRICT else [])
    output.parent.mkdir(parents=True, exist_ok=True)
    naming = [f"-Wl,-soname,{output.name}", f'-DSONAME="{output.name}"', "-o", output]
    subprocess.run([*compiler, kind, *FLAGS, *extra, *naming, *inputs, "-ldl"], check=True)
    return output


def refusals(scratch, api, refuse):
    """Write a weak definition for each function of `api`, for the modelled ones to override.

    Each calls `refuse` with its own name and its first argument.
    """
    lines = (SIMULATION / "exports" / f"{api}.txt").read_text().splitlines()
    names = [name for line in lines if not line.startswith("#") for name in line.split()]
    attributes = '__attribute__((weak, visibility("default")))'
    source = scratch / f"{api}_refusals.c"
    source.write_text(
        f"int {refuse}(const char *, void *);\n"
        + "".join(
            f'{attributes} int {name}(void *first) {{ return {refuse}("{name}", first); }}\n'
            for name in names
        )
    )
    return source


def build_libraries(folder, scratch):
    scratch.mkdir(parents=True, exist_ok=True)
    empty = scratch / "empty.c"
    empty.write_text("")
    recorder = link(folder / "libdormant.so", *sorted(NATIVE.glob("record/*.c")))
    link(
        folder / "hook" / "libcuda.so.1",
        *(NATIVE / "hook" / "hook.c", f'-DREAL_DRIVER="{REAL_DRIVER}"'),
        *(link(scratch / REAL_DRIVER, empty), recorder),
    )

    simulated = folder / "simulated"
    sources = [SIMULATION / f"{name}.c" for name in MACHINE_SOURCES]
    shared = (link(simulated / "libdormant-machine.so", *sources, recorder), recorder)
    link(
        simulated / "libnvidia-ml.so.1",
        *sorted(SIMULATION.glob("nvml*.c")),
        *(refusals(scratch, "nvml", "refuse_in_nvml"), *shared),
    )
    link(simulated / "libdormant-host-name.so", SIMULATION / "host_name.c")
    link(simulated / "libdormant-files.so", NATIVE / "dry_run" / "files.c")
    link(simulated / "bin" / "nvidia-smi", SIMULATION / "nvidia_smi.c", kind="-pie")
    driver = link(
        simulated / "libcuda.so.1",
        *(SIMULATION / "driver.c", SIMULATION / "virtual_memory.c"),
        *(refusals(scratch, "driver", "refuse"), *shared),
    )
    link(simulated / "libcuda.so", empty, driver)  # a wheel cannot hold a symbolic link
    for major in (12, 13):
        # Programs ask for these symbols by version, which lets both runtimes be loaded at once.
        versions = scratch / f"runtime_{major}.map"
        versions.write_text(f"libcudart.so.{major} {{ global: *; }};\n")
        runtime = link(
            simulated / f"libcudart.so.{major}",
            *sorted(SIMULATION.glob("runtime*.c")),
            refusals(scratch, "runtime", "refuse_in_runtime"),
            *(f"-DRUNTIME_MAJOR={major}", f"-Wl,--version-script={versions}", driver, *shared),
        )
    link(
        simulated / "libnccl.so.2",
        *(SIMULATION / "nccl.c", refusals(scratch, "nccl", "refuse_in_nccl"), runtime, *shared),
    )
    link(
        simulated / "libdormant-libraries.so",
        *(SIMULATION / "libraries.c", refusals(scratch, "unmodelled", "refuse_in_library")),
        *(refusals(scratch, api, "serve_by_name") for api in ("cublas", "cudnn")),
        *(runtime, *shared),
    )


class BuildNative(Command):
    description = "build dormant's native libraries"
    user_options: ClassVar = []
    editable_mode = False

    def initialize_options(self):
        self.build_lib = self.build_temp = None

    def finalize_options(self):
        self.set_undefined_options(
            "build", ("build_lib", "build_lib"), ("build_temp", "build_temp")
        )

    def run(self):
        if sys.platform != "linux":
            return
        folder = Path("src" if self.editable_mode else self.build_lib, "dormant", "lib")
        try:
            build_libraries(folder, Path(self.build_temp))
        except (OSError, subprocess.CalledProcessError) as error:
            if STRICT:
                raise
            shutil.rmtree(folder, ignore_errors=True)
            self.warn(f"installing as pure Python, which cannot see native CUDA calls: {error}")


class Build(build):
    sub_commands = (*build.sub_commands, ("build_native", None))


class NativeDistribution(Distribution):
    def has_ext_modules(self):
        return sys.platform == "linux"


class AnyPythonWheel(bdist_wheel):
    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=NativeDistribution,
    cmdclass={"build": Build, "build_native": BuildNative, "bdist_wheel": AnyPythonWheel},
)
