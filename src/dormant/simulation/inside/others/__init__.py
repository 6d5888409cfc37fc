"""Frameworks other than torch. Each has a file here, which is loaded only once it is imported."""

from ....intercept.imports import AfterImport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

# A framework's module, and the function that adapts it.
ADAPTERS = {
    "cuda.bindings.runtime": "cuda_python.answer_runtime",
    "cuda.cudart": "cuda_python.answer_runtime",  # its name before cuda-python 12.6
    "cupy_backends.cuda.api.runtime": "cupy.answer_runtime",
    "cupy": "cupy.answer_classes",
    "jax._src.xla_bridge": "jax.add_gpu_backend",
    "jax": "jax.answer_default_backend",
    "numba.cuda.dispatcher": "kernels.refuse_numba",
    "triton.runtime.jit": "kernels.refuse_triton",
    "triton.compiler.compiler": "kernels.refuse_compiled_triton",
}


def _adapter(name: str) -> "Callable[[ModuleType], None]":
    def load_and_adapt(module: "ModuleType") -> None:
        from ..notes import note
        from .runtime import has_gpus

        if not has_gpus():
            return
        file, function = name.split(".")
        adapter = getattr(__import__(f"{__name__}.{file}", fromlist=[function]), function)
        try:
            adapter(module)
        except AttributeError:  # a release that is laid out otherwise must still be importable
            note("function", f"this release of {module.__name__}")

    return load_and_adapt


def adapt(imports: AfterImport) -> None:
    """Arrange for each to get the simulated machine's answers once it is imported."""
    for module, adapter in ADAPTERS.items():
        imports.add(module, _adapter(adapter))
