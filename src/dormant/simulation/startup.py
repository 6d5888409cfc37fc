"""Arranges for torch and other libraries to find the simulated machine when they are imported.

Every Python on such a machine runs this at start-up, so the tables hold names, and a module is
loaded only once its library is.
"""

import os
import sys

from ..calls.torch import DYNAMO, INDUCTOR
from ..recording.hooks.imports import AfterImport
from ..vendors import simulated
from . import dry_run
from .gaps import record_gap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .protocol import Backend

# For each vendor: its backend's module, and the package that adds its devices to torch, if any.
BACKENDS = {
    "NVIDIA": ("nvidia.backend", None),
    "AMD": ("amd.backend", None),
    "Ascend": ("ascend", "torch_npu"),
}

# For each module of another library: the function in libraries/ that adapts it.
LIBRARIES = {
    "cuda.bindings.runtime": "cuda_python.answer_runtime",
    "cuda.cudart": "cuda_python.answer_runtime",  # its name before cuda-python 12.6
    "cupy_backends.cuda.api.runtime": "cupy.answer_runtime",
    "cupy": "cupy.answer_classes",
    "jax._src.xla_bridge": "jax.add_gpu_backend",
    "jax": "jax.answer_default_backend",
    "numba.cuda.dispatcher": "numba.refuse_kernels",
    "triton.runtime.jit": "triton.failures.watch_functions",
    "triton.runtime.autotuner": "triton.autotuning.pick_the_first_that_fits",
    "triton.compiler.compiler": "triton.driver.adapt_compiler",
    "deepspeed.ops.adam.fused_adam": "deepspeed.compute_adam_in_torch",
    "vllm.envs": "vllm.use_fallbacks",
    "vllm.config.vllm": "vllm.configure",
    "vllm.v1.worker.gpu.model_runner": "vllm.profile_one_request",
    "vllm.v1.sample.ops.topk_topp_triton": "vllm.sample_with_torch",
}

# The same for a dry run, with the functions in dry_run/.
DRY_RUN = (
    ("torch", "checkpoints.divert_torch"),
    ("torch", "host_weights.install"),
    ("torch", "stand_ins.install"),
    ("torch.distributed.checkpoint.filesystem", "checkpoints.divert_distributed"),
    ("safetensors", "checkpoints.divert_safetensors_reader"),
    ("safetensors.torch", "checkpoints.divert_safetensors"),
)

# Packages that swap torch's operators for downloaded native kernels, which could not run here, and
# the variable that stops each.
KERNEL_SWITCHES = {"kernels": "DISABLE_KERNEL_MAPPING"}


def _load(path: str) -> "Any":
    module, _, name = path.rpartition(".")
    return getattr(__import__(f"{__package__}.{module}", fromlist=[name]), name)


def _library_adapter(path: str) -> "Callable[[Any], None]":
    def adapt(module: "Any") -> None:
        from .cudart import has_gpus

        if has_gpus():
            adapter = _load(f"libraries.{path}")
            try:
                adapter(module)
            except AttributeError:  # a release that is laid out otherwise must still be importable
                record_gap("function", f"this release of {module.__name__}")

    return adapt


def start() -> None:
    """Install the import hooks that adapt torch and the other libraries."""
    imports = AfterImport()
    sys.meta_path.insert(0, imports)
    vendor = simulated.vendor_name() or "NVIDIA"
    backend_module, package = BACKENDS[vendor]
    if vendor == "AMD":
        _load("amd.install")(imports)

    def install_backend(module: object) -> None:
        from .. import torch_compat

        # A program may catch the error and go on, and the run must still have no verdict.
        torch_compat.listeners[:] = [lambda message: record_gap("torch", message, aloud=message)]
        with torch_compat.adapting("the devices"):
            backend: Backend = _load(f"{backend_module}.create")()
            backend.install()
        if torch_compat.release() > torch_compat.SUPPORTED[1]:
            record_gap("untested", torch_compat.describe_support())

    if package:
        from .python_device.finder import PackageFinder

        sys.meta_path.insert(0, PackageFinder(package, install_backend))
    else:
        imports.add("torch", install_backend)
    imports.add(DYNAMO, lambda module: _load("compiler.dynamo.watch")(module))
    imports.add(INDUCTOR, lambda module: _load("compiler.inductor.install")(module))
    imports.add("torch", lambda torch: _load("operands.follow_optimizers")())
    imports.add("torch", lambda torch: _load("loaders.install")())
    if dry_run.IS_ON:
        _load("dry_run.files.divert_renames")()
        for name, path in DRY_RUN:
            imports.add(name, lambda module, path=path: _load(f"dry_run.{path}")(module))  # type: ignore[misc]
    for name, variable in KERNEL_SWITCHES.items():
        if os.environ.setdefault(variable, "1") == "1":
            imports.add(name, lambda module, name=variable: record_gap("switch", f"{name}=1"))  # type: ignore[misc]
    for name, path in LIBRARIES.items():
        imports.add(name, _library_adapter(path))
