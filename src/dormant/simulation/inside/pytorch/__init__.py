"""torch on a simulated machine. The other modules here import it, so they wait until it has run."""

import os
import sys

from ....hardware import simulated
from ....intercept.imports import AfterImport
from ..notes import note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Packages that swap torch's operators for downloaded native kernels, which could not run here, and
# the variable that stops each.
KERNEL_SWITCHES = {"kernels": "DISABLE_KERNEL_MAPPING"}


def _cuda_started() -> None:
    from . import cuda

    cuda.started()


def _add_nvidia(torch: "Any") -> None:
    has_cuda = torch.cuda._is_compiled() and not torch.version.hip
    if is_native := has_cuda and not simulated.vendor_name():
        torch.cuda._lazy_call(_cuda_started)
    else:
        from . import cuda_stand_in

        cuda_stand_in.install()
        why = f"torch {torch.__version__} is built without CUDA"
        note("python-level", "dormant's native libraries are not installed" if has_cuda else why)
    if torch.distributed.is_available():
        from . import collectives

        collectives.replace_nccl(takes_cpu_tensors=not is_native)


def _compile_eagerly(torch: "Any") -> None:
    from . import compiler

    compiler.install()


def adapt(imports: AfterImport) -> None:
    name = simulated.vendor_name()
    if name in ("", "NVIDIA"):
        imports.add("torch", _add_nvidia)
    else:
        from ....hardware.vendors import BUILT_IN
        from .plugin_finder import PluginFinder

        sys.meta_path.insert(0, PluginFinder(next(v for v in BUILT_IN if v.name == name)))
    imports.add("torch", _compile_eagerly)
    for package, variable in KERNEL_SWITCHES.items():
        if os.environ.setdefault(variable, "1") == "1":
            imports.add(package, lambda loader: note("fallback", loader.__name__))
