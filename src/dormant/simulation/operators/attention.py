"""Attention, on the CPU's fused kernel where the CPU would take it, and otherwise step by step."""

from typing import Any

import torch

from ... import torch_compat
from ...torch_compat import cpu_attention, flash_attention
from ..errors import mixed_devices
from ..gaps import refusal
from . import host
from .substitutes import COMPOSITES, KERNELS, Tensor, stands_for

NOT_CAUSAL, TOP_LEFT, BOTTOM_RIGHT = range(3)  # where the diagonal of a causal mask is anchored


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter, type(None))


def _cpu_would_fuse(*tensors: Tensor, **options: Any) -> bool:
    if torch_compat.is_in_functorch() or tensors[0].is_nested:
        return False
    views = [t if t is None else host.view(t).requires_grad_(t.requires_grad) for t in tensors]
    choice = torch_compat.choose_attention(*views, **options)
    return bool(choice == torch.nn.attention.SDPBackend.FLASH_ATTENTION.value)


def _additive(mask: Tensor, dtype: Any) -> Tensor:
    if mask is None or mask.dtype is not torch.bool:
        return mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill(~mask, float("-inf"))


@stands_for(COMPOSITES, "scaled_dot_product_attention")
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
            raise mixed_devices(query, other)
    if not query.dtype == key.dtype == value.dtype:
        raise RuntimeError("Expected query, key, and value to have the same dtype")
    mask, scale = _additive(mask, query.dtype), options.get("scale")
    if not dropout_p and query.dim() == 4 and torch.backends.cuda.flash_sdp_enabled():
        if not all(map(_is_plain, (query, key, value, mask))):
            if mask is None:  # subclasses such as DTensor know this operator
                return flash_attention(query, key, value, 0.0, is_causal, scale=scale)[0]
        elif _cpu_would_fuse(query, key, value, mask, is_causal=is_causal, **options):
            return cpu_attention(query, key, value, 0.0, is_causal, attn_mask=mask, scale=scale)[0]
    return torch_compat.math_attention(query, key, value, mask, dropout_p, is_causal, **options)[0]


# The GPU's fused kernels, which vmap, DTensor and torch.nn.attention call by name.


def _settings(query: Tensor, key: Tensor, dropout_p: float, anchor: int, bias: Tensor) -> Any:
    """Return `is_causal` and `attn_mask` for the CPU's kernel."""
    if dropout_p:
        raise refusal("a fused attention kernel with dropout")
    rows, columns = query.size(-2), key.size(-2)
    if anchor == BOTTOM_RIGHT and rows != columns:
        allowed = query.new_ones(rows, columns, dtype=torch.bool).tril(columns - rows)
        return False, _additive(allowed, query.dtype) + (0 if bias is None else bias)
    return bool(anchor), bias


def _forward(
    tensors: list[Tensor], dropout_p: float, anchor: int, bias: Tensor, scale: float | None
) -> tuple[Tensor, ...]:
    is_causal, mask = _settings(tensors[0], tensors[1], dropout_p, anchor, bias)
    return tuple(cpu_attention(*_packed(tensors), 0.0, is_causal, attn_mask=mask, scale=scale))


def _backward(
    tensors: list[Tensor], dropout_p: float, anchor: int, bias: Tensor, scale: float | None
) -> tuple[Tensor, ...]:
    is_causal, mask = _settings(tensors[1], tensors[2], dropout_p, anchor, bias)
    fused = torch_compat.cpu_attention_backward
    return tuple(fused(*_packed(tensors), 0.0, is_causal, attn_mask=mask, scale=scale))


def _packed(tensors: list[Tensor]) -> list[Tensor]:
    """Make the last dimension contiguous, which the CPU's kernel assumes."""
    if len({tensor.size(-1) for tensor in tensors if tensor.dim() == 4}) > 1:
        raise refusal("a fused attention kernel with heads of different sizes")
    return [t if t.dim() < 4 or t.stride(-1) == 1 else t.contiguous() for t in tensors]


def _unused(like: Tensor) -> Tensor:
    return like.new_zeros((), dtype=torch.long)


@stands_for(KERNELS, "_scaled_dot_product_flash_attention")
def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    debug: bool = False,
    scale: float | None = None,
) -> tuple[Any, ...]:
    anchor = BOTTOM_RIGHT if is_causal else NOT_CAUSAL
    results = _forward([query, key, value], dropout_p, anchor, None, scale)
    sizes = query.size(2), key.size(2)
    return *results, None, None, *sizes, _unused(query), _unused(query), query.new_empty(0)


@stands_for(KERNELS, "_scaled_dot_product_flash_attention_backward")
def _flash_backward(*args: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    dropout_p, is_causal = args[10:12]
    anchor = BOTTOM_RIGHT if is_causal else NOT_CAUSAL
    return _backward(list(args[:6]), dropout_p, anchor, None, scale)


@stands_for(KERNELS, "_scaled_dot_product_efficient_attention")
def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor,
    wants_logsumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    anchor = TOP_LEFT if is_causal else NOT_CAUSAL
    results = _forward([query, key, value], dropout_p, anchor, bias, scale)
    return *results, _unused(query), _unused(query)


@stands_for(KERNELS, "_scaled_dot_product_efficient_attention_backward")
def _efficient_backward(*args: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    *inputs, bias, output, logsumexp, _, _, dropout_p, wanted = args[:11]
    if wanted[3]:
        raise refusal("the gradient of a fused attention kernel's bias")
    anchor = TOP_LEFT if any(args[11:]) else NOT_CAUSAL
    return *_backward([*inputs, output, logsumexp], dropout_p, anchor, bias, scale), None


@stands_for(COMPOSITES, "_efficient_attention_forward")
def _efficient_by_token(*args: Any, scale: float | None = None, **more: Any) -> tuple[Any, ...]:
    query, key, value = (tensor.transpose(1, 2) for tensor in args[:3])
    bias, starts, _, _, _, dropout_p, anchor = args[3:10]
    if starts is not None or any(option is not None for option in more.values()):
        raise refusal("a fused attention kernel with packed sequences or a window")
    output, logsumexp = _forward([query, key, value], dropout_p, anchor, bias, scale)
    sizes = query.size(2), key.size(2)
    return output.transpose(1, 2), logsumexp, _unused(query), _unused(query), *sizes
