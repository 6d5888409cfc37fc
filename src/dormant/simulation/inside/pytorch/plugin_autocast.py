"""Autocast for a backend that a package adds to torch, with the main part of CUDA's policy."""

from typing import Any

import torch

from . import kernels
from .operator import find

KEY = "AutocastPrivateUse1"
IN_LOWER_PRECISION = (
    *("linear", "matmul", "mm", "bmm", "mv", "addmm", "addmv", "addbmm", "baddbmm", "einsum"),
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d.input"),
    *("conv_transpose3d.input", "prelu", "scaled_dot_product_attention"),
)
IN_FLOAT32 = (
    *("exp", "log", "rsqrt", "reciprocal", "pow.Tensor_Scalar", "softplus", "sum", "prod"),
    *("sum.dim_IntList", "cumsum", "softmax.int", "log_softmax.int", "layer_norm", "group_norm"),
    *("nll_loss", "nll_loss2d", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div"),
    *("binary_cross_entropy_with_logits", "cosine_similarity", "cdist", "logsumexp"),
)

_library = torch.library.Library("_", "IMPL")
_casting = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, KEY))


def _casting_kernel(name: str, kind: str, dtype: Any) -> kernels.Kernel:
    def cast(value: Any) -> Any:
        if isinstance(value, list):
            return [cast(item) for item in value]
        is_eligible = isinstance(value, torch.Tensor) and value.device.type == kind
        if is_eligible and value.is_floating_point() and value.dtype is not torch.float64:
            return value.to(dtype or torch.get_autocast_dtype(kind))
        return value

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(_casting):
            return find(name)(*map(cast, args), **kwargs)

    return kernel


def install(kind: str) -> None:
    _library.fallback(torch.library.fallthrough_kernel, KEY)
    policy = dict.fromkeys(IN_LOWER_PRECISION) | dict.fromkeys(IN_FLOAT32, torch.float32)
    casts = {f"aten::{n}": _casting_kernel(f"aten::{n}", kind, d) for n, d in policy.items()}
    kernels.register(casts, KEY)
