"""Implements `dormant.simulate()`, which puts a running process on a simulated machine."""

import ctypes
import os
from dataclasses import replace

from .. import native
from ..errors import DormantError
from ..vendors import catalogue, simulated
from . import startup
from .cudart import has_machine
from .machines import CPU, Machine, parse_machine


def simulate(machine: str = "2xh100") -> None:
    """Run this process and its children on a simulated machine.

    Call it before importing torch. It lasts as long as the process, and asking for the same
    machine again does nothing. It records nothing; `dormant run` does that.

    Args:
        machine: The machine's name, such as "4xh100" or "cpu".

    Raises:
        DormantError: The machine is unknown, or it is too late.

    Example:
        dormant.simulate("2xa100")
        import torch

        assert torch.cuda.device_count() == 2
    """
    wanted = parse_machine(machine)
    if wanted.is_real:
        raise DormantError("simulate() needs a simulated machine, such as '2xh100', not 'real'")
    if load_machine(wanted) and wanted != CPU:
        startup.start()


def load_machine(wanted: Machine) -> bool:
    """Load a simulated machine's libraries, and return False if the process is on it already."""
    if simulated.vendor_name() or has_machine():
        current = os.environ.get("DORMANT_MACHINE", CPU.name)
        if replace(parse_machine(current), name=wanted.name) == wanted:
            return False
        raise DormantError(f"cannot simulate {wanted.name}: this process is already on {current}")
    for name in simulated.NVIDIA_LIBRARIES:
        if loaded := native.loaded_library(name):
            raise DormantError(
                f"too late to simulate {wanted.name}: {loaded} is already loaded. "
                "Call dormant.simulate() before importing torch."
            )
    wanted.install(os.environ)
    for name in native.SIMULATED if wanted.needs_native_libraries else ():
        # The loader hands these out from now on to whatever asks for the same names.
        ctypes.CDLL(str(native.simulated_folder() / name), mode=ctypes.RTLD_GLOBAL)
    catalogue.clear_cache()
    return True
