"""Starts the simulation and the recorders in a process that is already running, such as pytest."""

import ctypes
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import native
from ..recording.hooks.wrap import disguise
from ..simulation.activate import load_machine
from ..simulation.machines import CPU, Machine
from .watch import Watch


def _boot_module(module: str) -> ModuleType:
    """Import a module under the name that it has at start-up, whose frames no report shows."""
    if "_dormant" not in sys.modules:
        sys.modules["_dormant"] = package = ModuleType("_dormant")
        package.__path__ = [str(native.package_folder())]
    return import_module(f"_dormant.{module}")


def _start_the_native_recorder() -> ctypes.CDLL:
    library = ctypes.CDLL(str(native.recorder_library()), ctypes.RTLD_GLOBAL)
    library.dormant_start()
    return library


def _keep_children_watched() -> None:
    """Keep children recorded even if they are given an environment of their own.

    The native recorder does this itself where it is preloaded.
    """
    start = subprocess.Popen.__init__
    ours = {name: value for name, value in os.environ.items() if name.startswith("DORMANT_")}
    libraries = [Path(path) for path in ours.get("DORMANT_PRELOAD", "").split(":") if path]

    def start_child(process: Any, *args: Any, **options: Any) -> None:
        given = os.environ if options.get("env") is None else options["env"]
        if "DORMANT_RECORD" not in given and b"DORMANT_RECORD" not in given:
            options["env"] = ours | {os.fsdecode(k): os.fsdecode(v) for k, v in given.items()}
            native.preload(options["env"], libraries)
        start(process, *args, **options)

    subprocess.Popen.__init__ = disguise(start_child, start)  # type: ignore[method-assign]


def watch_this_process(machine: Machine, folder: Path) -> str:
    """Put this process and its children on a machine, and return the prefix of their recording.

    That is in `folder`, unless they are being recorded already.
    """
    is_new = not machine.is_real and load_machine(machine)
    if is_recorded := bool(os.environ.get("DORMANT_RECORD")):
        library = None
    else:
        # LD_LIBRARY_PATH comes too late for this process, and listing the devices loads libcuda.
        if machine.is_real and native.is_built() and (hook := native.hook_folder()):
            ctypes.CDLL(str(hook / native.DRIVER))
        watch = Watch(folder, machine, [os.path.basename(sys.executable)])
        os.environ.update(watch.environ, DORMANT_COPY_SOURCE="")
        library = _start_the_native_recorder() if native.is_built() else None
    if is_new and machine != CPU:
        _boot_module("simulation.startup").start()
    if not is_recorded:
        _boot_module("recording.start").start()
    if library:  # loaded so late, it is not in front of the C library's setenv
        _boot_module("recording.recorder").current.at_next_epoch.append(library.observe_next_epoch)
        _keep_children_watched()
    return os.environ["DORMANT_RECORD"]
