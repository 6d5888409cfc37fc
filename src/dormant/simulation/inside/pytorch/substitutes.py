"""What only an accelerator has a kernel for, written in terms of operators that the CPU has."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import host
from .operator import mixed_devices

aten = torch.ops.aten
Tensor = Any
Kernel = Callable[..., Any]

KERNELS: dict[str, Kernel] = {}  # torch's own derivative formulas apply to these
COMPOSITES: dict[str, Kernel] = {}  # autograd follows their parts instead
ADAPTERS: dict[str, Kernel] = {}  # given the CPU's kernel as their first argument


def _stands_for(table: dict[str, Kernel], *names: str) -> Callable[[Kernel], Kernel]:
    def add(function: Kernel) -> Kernel:
        table.update({f"aten::{name}": function for name in names})
        return function

    return add


@_stands_for(ADAPTERS, "_softmax", "_log_softmax")
def _softmax(kernel: Kernel, input: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return kernel(input.float() if half_to_float else input, dim, False)


@_stands_for(ADAPTERS, "_softmax_backward_data", "_log_softmax_backward_data")
def _softmax_backward(
    kernel: Kernel, grad: Tensor, output: Tensor, dim: int, input_dtype: Any
) -> Tensor:
    return kernel(grad, output, dim, grad.dtype).to(input_dtype)


@functools.cache
def _is_slow(dtype: Any) -> bool:
    """Most CPUs multiply half-precision matrices some thirty times slower than single."""
    name = {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(dtype)
    return bool(name) and not getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported", bool)()


@_stands_for(ADAPTERS, "mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward")
def _product(kernel: Kernel, *args: Any, **options: Any) -> Any:
    """Sums in single precision and rounds at the end, as an accelerator does."""
    dtype, *others = {arg.dtype for arg in args if isinstance(arg, torch.Tensor)}
    if others or not _is_slow(dtype):
        return kernel(*args, **options)
    result = kernel(*(a.float() if isinstance(a, torch.Tensor) else a for a in args), **options)
    if isinstance(result, tuple):
        return tuple(part if part is None else part.to(dtype) for part in result)
    return result.to(dtype)


@_stands_for(KERNELS, "native_dropout")
def _dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return input.clone(), torch.ones_like(input, dtype=torch.bool)
    mask = torch.empty_like(input, dtype=torch.bool).bernoulli_(1 - p)
    return (input * mask).mul_(1 / (1 - p) if p < 1 else 0), mask


@_stands_for(KERNELS, "mm.dtype", "bmm.dtype", "mm.dtype_out", "bmm.dtype_out")
def _product_as(left: Tensor, right: Tensor, dtype: Any, out: Tensor = None) -> Tensor:
    return torch.matmul(left.to(dtype), right.to(dtype), out=out)


@_stands_for(KERNELS, "addmm.dtype", "addmm.dtype_out")
def _sum_and_product_as(
    base: Tensor, left: Tensor, right: Tensor, dtype: Any, **options: Any
) -> Tensor:
    return torch.addmm(base.to(dtype), left.to(dtype), right.to(dtype), **options)


@_stands_for(KERNELS, "_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor")
@_stands_for(KERNELS, "_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor")
def _never(*args: object) -> bool:
    return False


# Attention


def _cpu_would_fuse(*tensors: Tensor, **options: Any) -> bool:
    if any(type(t) not in (torch.Tensor, torch.nn.Parameter, type(None)) for t in tensors):
        return False
    if torch._C._are_functorch_transforms_active() or tensors[0].is_nested:
        return False
    if tensors[0].dim() != 4:
        return False
    views = [t if t is None else host.view(t).requires_grad_(t.requires_grad) for t in tensors]
    choice = torch._fused_sdp_choice(*views, **options)
    return bool(choice == torch.nn.attention.SDPBackend.FLASH_ATTENTION.value)


@_stands_for(COMPOSITES, "scaled_dot_product_attention")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    for other in (key, value, mask):
        if other is not None and other.device != query.device:
            raise mixed_devices(query.device, other.device)
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("Expected query, key, and value to have the same dtype")
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, float("-inf"))
    is_plain = not dropout_p and torch.backends.cuda.flash_sdp_enabled()
    if is_plain and _cpu_would_fuse(query, key, value, mask, is_causal=is_causal, **options):
        return aten._scaled_dot_product_flash_attention_for_cpu(
            query, key, value, 0.0, is_causal, attn_mask=mask, scale=options.get("scale")
        )[0]
    math = aten._scaled_dot_product_attention_math
    return math(query, key, value, mask, dropout_p, is_causal, **options)[0]


# Recurrent cells. The last result of each is a workspace for a backward kernel that is not used.


def _biased(gates: Tensor, bias: Tensor) -> Tensor:
    return gates if bias is None else gates + bias


@_stands_for(COMPOSITES, "_thnn_fused_lstm_cell")
def _lstm_cell(
    inputs: Tensor,
    hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor = None,
    hidden_bias: Tensor = None,
) -> tuple[Tensor, ...]:
    gates = _biased(inputs, input_bias) + _biased(hidden, hidden_bias)
    admit, forget, candidate, output = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return output.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


@_stands_for(COMPOSITES, "_thnn_fused_gru_cell")
def _gru_cell(
    inputs: Tensor,
    hidden: Tensor,
    state: Tensor,
    input_bias: Tensor = None,
    hidden_bias: Tensor = None,
) -> tuple[Tensor, ...]:
    inputs = _biased(inputs, input_bias).chunk(3, 1)
    hidden = _biased(hidden, hidden_bias).chunk(3, 1)
    reset, update = ((inputs[i] + hidden[i]).sigmoid() for i in (0, 1))
    candidate = (inputs[2] + reset * hidden[2]).tanh()
    return candidate + update * (state - candidate), state.new_empty(0)


# SyncBatchNorm


def _by_channel(values: Tensor, input: Tensor) -> Tensor:
    return 1 if values is None else values.view(1, -1, *[1] * (input.dim() - 2))


def _other_dims(input: Tensor) -> list[int]:
    return [0, *range(2, input.dim())]


def _widened(input: Tensor) -> Tensor:
    return input.to(torch.promote_types(input.dtype, torch.float32))


@_stands_for(KERNELS, "batch_norm_stats")
def _statistics(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(input), _other_dims(input), correction=0)
    return mean, (variance + eps).rsqrt()


@_stands_for(KERNELS, "batch_norm_gather_stats_with_counts")
def _merged_statistics(
    input: Tensor,
    means: Tensor,
    invstds: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(means.dtype)[:, None]
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    variances = torch.where(counts > 0, invstds.pow(-2) - eps, 0)
    squares = ((variances + (means - mean).square()) * counts).sum(0)
    for running, value in ((running_mean, mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.lerp_(value.to(running.dtype), momentum)
    return mean, (squares / total + eps).rsqrt()


@_stands_for(KERNELS, "batch_norm_elemt")
def _normalise(
    input: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, invstd: Tensor, eps: float
) -> Tensor:
    scale = _by_channel(invstd, input) * _by_channel(weight, input)
    output = (input - _by_channel(mean, input)) * scale
    return (output if bias is None else output + _by_channel(bias, input)).to(input.dtype)


@_stands_for(KERNELS, "batch_norm_backward_reduce")
def _gradient_sums(
    grad: Tensor, input: Tensor, mean: Tensor, invstd: Tensor, weight: Tensor, *wanted: bool
) -> tuple[Tensor, ...]:
    plain = _widened(grad).sum(_other_dims(input))
    centred = (grad * (input - _by_channel(mean, input))).sum(_other_dims(input))
    dtype = plain.dtype if weight is None else weight.dtype
    return plain, centred, (centred * invstd).to(dtype), plain.to(dtype, copy=True)


@_stands_for(KERNELS, "batch_norm_backward_elemt")
def _input_gradient(
    grad: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    slope = _by_channel(centred / total * invstd.square(), input)
    grad = grad - _by_channel(plain / total, input) - (input - _by_channel(mean, input)) * slope
    return (grad * _by_channel(invstd, input) * _by_channel(weight, input)).to(input.dtype)
