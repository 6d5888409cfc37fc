"""`dormant.simulate()`: a simulated machine inside a running process."""

import ctypes
import os

from .. import native
from ..errors import DormantError
from ..hardware import vendors
from .machines import parse_machine

NVIDIA_LIBRARIES = ("libcudart.so", "libcuda.so", "libnvidia-ml.so")


def simulate(machine: str = "2xh100") -> None:
    """Run this process and its children on a simulated machine, such as "4xh100" or "cpu".

    Call it before importing torch. It lasts as long as the process, and asking for the same
    machine again does nothing. It records nothing; `dormant run` does that.

    Raises DormantError for an unknown machine, or when it is too late.
    """
    wanted = parse_machine(machine)
    if wanted.is_real:
        raise DormantError("simulate() needs a simulated machine, such as '2xh100', not 'real'")
    if _is_simulating():
        if os.environ.get("DORMANT_DEVICES", "") == wanted.describe():
            return
        current = os.environ.get("DORMANT_MACHINE", "another machine")
        raise DormantError(f"cannot simulate {wanted.name}: this process is already on {current}")
    for name in NVIDIA_LIBRARIES:
        if loaded := native.loaded_library(name):
            raise DormantError(
                f"too late to simulate {wanted.name}: {loaded} is already loaded. "
                "Call dormant.simulate() before importing torch."
            )
    wanted.install(os.environ)
    for name in native.SIMULATED:
        # The loader hands these out from now on to whatever asks for the same names.
        ctypes.CDLL(str(native.simulated_folder() / name), mode=ctypes.RTLD_GLOBAL)
    vendors.forget()


def _is_simulating() -> bool:
    try:
        ctypes.CDLL("libdormant-machine.so", mode=os.RTLD_NOLOAD)
    except (OSError, AttributeError):
        return False
    return True
