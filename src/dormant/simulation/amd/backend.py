"""Simulates AMD's GPUs on a CUDA or CPU build of torch, which `absences` labels as ROCm."""

import re
import uuid
from typing import Any

import torch

from ... import torch_compat
from ...recording.hooks.wrap import disguise
from ...vendors import torch_build
from ...vendors.catalogue import AMD
from ..cudart import has_gpus
from ..machines import PROFILES
from ..nvidia.backend import Cuda
from ..nvidia.in_python import CudaInPython
from ..protocol import Backend
from ..python_device.drivers import PythonDriver

ARCHITECTURES = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1200", "gfx1201")
WAVEFRONT = 64
# Other operators are built from the same source as NVIDIA's, and have the same checks.
OWN_KERNELS = re.compile("attention|_scaled_|_grouped_mm|int4")


def create() -> Backend:
    """Return the ROCm backend, or the pure-Python one if torch or dormant lacks native code."""
    build = torch_build.version()  # from the file, which has not been relabelled
    if "cuda" not in build:
        reason = f"torch {build.get('__version__')} is built without CUDA"
    elif not has_gpus():
        reason = "dormant's native libraries are not installed"
    else:
        return Rocm()
    return RocmInPython(reason)


def _architecture(properties: Any) -> str:
    return next(p.architecture for p in PROFILES.values() if p.name == properties.name)


def _list_amds_architectures() -> None:
    original = torch.cuda.get_arch_list

    def get_arch_list() -> list[str]:
        return list(ARCHITECTURES) if original() else []  # asking has an effect on forks

    torch.cuda.get_arch_list = disguise(get_arch_list, original)


class Rocm(Cuda):
    """Implements `protocol.Backend` for AMD's GPUs, on a CUDA build of torch."""

    def shares_host_code(self, name: str) -> bool:
        return not OWN_KERNELS.search(name)

    def install(self) -> None:
        super().install()
        torch_compat.cuda_properties_class.get().gcnArchName = property(_architecture)
        _list_amds_architectures()


class RocmInPython(CudaInPython):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.vendor, self.driver = AMD, PythonDriver(AMD)

    def install(self) -> None:
        super().install()
        del torch.version.cuda  # the module's __getattr__ then returns None
        _list_amds_architectures()

    def properties(self, index: int) -> Any:
        found = super().properties(index)
        found.gcnArchName, found.warp_size = _architecture(found), WAVEFRONT
        found.shared_memory_per_block = found.shared_memory_per_multiprocessor
        found.shared_memory_per_block_optin = found.shared_memory_per_multiprocessor
        found.uuid = str(uuid.UUID(bytes=found.uuid.encode()))
        return found
