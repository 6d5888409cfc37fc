"""Gives each of torch's operators a kernel for a simulated device."""

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ..notes import refusal
from . import attention, host, substitutes  # noqa: F401  (attention adds to the substitutes)
from .backend import Backend
from .operator import Operator, find

Kernel = Callable[..., Any]

EXPLICIT, IMPLICIT = "CompositeExplicitAutograd", "CompositeImplicitAutograd"

# These compute nothing: they allocate, or change how memory is seen. Each backend has its own.
STRUCTURAL = {
    *("empty", "empty_strided", "_efficientzerotensor", "resize_", "set_", "is_set_to"),
    *("view", "view_as_real", "view_as_complex", "as_strided", "_reshape_alias", "unfold"),
    *("record_stream", "_nested_view_from_buffer", "_fused_sdp_choice"),
}
# These have no kernel for the device, but would go on to launch one, or to call cuDNN.
ALSO_ON_THE_HOST = (
    *("_convolution", "convolution_backward", "ldexp.Tensor", "ldexp_", "ldexp.out"),
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
)
# A sparse or nested tensor is copied to the CPU for these. The rest only arrange its dense parts.
SPARSE = {
    *("_coalesce", "add", "add_", "mul", "mul_", "mm", "addmm", "addmm_", "bmm", "addmv"),
    *("sparse_mask", "index_select", "_sparse_sparse_matmul", "sparse_sampled_addmm"),
    *("_sparse_sum_backward", "_sparse_softmax", "_sparse_softmax_backward_data"),
}
NESTED = {"_transformer_encoder_layer_fwd", "_native_multi_head_attention", "to_padded_tensor"}

_libraries: dict[str, Any] = {}  # a kernel stays registered for as long as its library lives
_has = torch._C._dispatch_has_kernel_for_dispatch_key
# torch has overridden a few kernels from Python itself, since the release that added this option.
_OVERRIDE = dict.fromkeys(
    {"allow_override"} & set(inspect.signature(torch.library.Library.impl).parameters), True
)


def exists(name: str) -> bool:
    return bool(torch._C._dispatch_has_kernel(name))


def register(kernels: dict[str, Kernel], key: str) -> None:
    """Those that this version of torch has no operator for are left out."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warning only once for all operators")
        for name, kernel in kernels.items():
            namespace, _, short = name.partition("::")
            if namespace not in _libraries:
                _libraries[namespace] = torch.library.Library(namespace, "IMPL")
            if exists(name):
                _libraries[namespace].impl(short, kernel, key, **_OVERRIDE)


def on_the_host(name: str, backend: Backend) -> Kernel:
    operator = functools.cache(lambda: Operator(name, backend))  # most are never called
    return lambda *args, **kwargs: operator()(args, kwargs)


def redirected(name: str, key: str) -> Kernel:
    """The kernel that the operator has for another key."""
    dispatch_key = getattr(torch._C.DispatchKey, key)
    return lambda *args, **kwargs: find(name)._op_dk(dispatch_key, *args, **kwargs)


def _refused(name: str) -> Kernel:
    def kernel(*args: object, **kwargs: object) -> None:
        raise refusal(f"the operator {name}")

    return kernel


def _copy(backend: Backend) -> Kernel:
    def copy_(target: Any, source: Any, non_blocking: bool = False) -> Any:
        backend.use((source if target.is_cpu else target).get_device())
        storages: dict[int, Any] = {}
        with torch._C.DisableTorchFunction():
            source = host.view(source, storages) if isinstance(source, torch.Tensor) else source
            host.view(target, storages).copy_(source)
        return target

    return copy_


def _kernel_for(name: str, backend: Backend) -> Kernel:
    if _has(name, "CPU"):
        return on_the_host(name, backend)
    key = next((key for key in (EXPLICIT, IMPLICIT) if _has(name, key)), None)
    return redirected(name, key) if key else _refused(name)


def _registered(key: str) -> list[str]:
    return list(torch._C._dispatch_get_registrations_for_dispatch_key(key))


def _packet(name: str) -> str | None:
    return name[6:].partition(".")[0] if name.startswith("aten::") else None


def install_other_layouts(backend: Backend) -> None:
    for layout, packets in (("Sparse", SPARSE), ("SparseCsr", SPARSE), ("NestedTensor", NESTED)):
        names = [name for name in _registered(f"{layout}CPU") if _packet(name) in packets]
        register({name: on_the_host(name, backend) for name in names}, layout + backend.key)


def install_extensions(backend: Backend) -> None:
    """Operators of C++ libraries, such as torchvision's, that come with a CPU kernel too."""
    for name in _registered(backend.key):
        is_python = f"{name.replace('::', '/')}/{backend.key}" in torch.library._impls
        if not name.startswith(("aten::", "c10d::")) and not is_python and _has(name, "CPU"):
            register({name: on_the_host(name, backend)}, backend.key)


def install(backend: Backend, like: str) -> None:
    """Cover each of torch's own operators that has a kernel for the dispatch key `like`."""
    names = [name for name in _registered(like) if _packet(name) not in (None, *STRUCTURAL)]
    kernels = {name: _kernel_for(name, backend) for name in names}
    kernels |= {f"aten::{n}": on_the_host(f"aten::{n}", backend) for n in ALSO_ON_THE_HOST}
    kernels["aten::copy_"] = _copy(backend)
    for name, adapter in substitutes.ADAPTERS.items():
        kernels[name] = functools.partial(adapter, kernels[name])
    # Where the CPU differentiates the parts, the device has a backward kernel that the CPU lacks.
    composite = {name: kernels[name] for name in names if _has(name, IMPLICIT)}
    composite = {name: kernel for name, kernel in composite.items() if not _has(name, "CPU")}
    register(kernels | substitutes.KERNELS | substitutes.COMPOSITES, backend.key)
    register(composite | substitutes.COMPOSITES, f"Autograd{backend.key}")
