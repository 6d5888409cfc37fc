"""Attention, on the CPU's fused kernel where the CPU would take it, and otherwise step by step."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend

from ... import torch_compat
from ...torch_compat import cpu_attention, flash_attention
from ..errors import mixed_devices, unsupported
from ..gaps import refusal
from . import host
from .substitutes import COMPOSITES, KERNELS, Tensor, stands_for

NOT_CAUSAL, TOP_LEFT, BOTTOM_RIGHT = range(3)  # where the diagonal of a causal mask is anchored
MASK_WITH_CAUSAL = (
    "_scaled_dot_product_attention: Explicit attn_mask should not be set when is_causal=True"
)
NO_BACKEND = (
    "No viable backend for scaled_dot_product_attention was found. This is likely due to turning "
    "off both the math kernel and the fused kernels."
)


def hold_back_cudnn() -> None:
    """Keep torch from choosing cuDNN's kernel while it may fall back on the unfused one.

    The program still reads back its own setting, and once it has switched the unfused kernel off
    torch has the choices that it has on hardware.
    """
    if not torch_compat.set_cudnn_attention.is_expected():
        return
    set_cudnn, set_math = torch_compat.set_cudnn_attention, torch_compat.set_math_attention
    really_set_cudnn, really_set_math = set_cudnn.get(), set_math.get()
    is_wanted = torch_compat.get_cudnn_attention.get()()

    def want(value: bool) -> None:
        nonlocal is_wanted
        is_wanted = value
        really_set_cudnn(value and not torch.backends.cuda.math_sdp_enabled())

    def allow_math(value: bool) -> None:
        really_set_math(value)
        want(is_wanted)

    want(is_wanted)
    set_cudnn.replace(want)
    set_math.replace(allow_math)
    torch_compat.get_cudnn_attention.replace(lambda: is_wanted)


def _gpus_choice(query: Tensor, *args: Any, **options: Any) -> int:
    """Return the kernel that torch's own checks pick for the GPU, or raise if they find none."""
    try:
        with torch_compat.without_torch_function():
            name = "aten::_fused_sdp_choice"
            choice: int = torch_compat.run_kernel(name, "CUDA", query, *args, **options)
    except RuntimeError as error:
        if "No available kernel" not in str(error):
            raise
        raise unsupported(
            str(error),
            f"No allowed kernel takes this {query.dtype} call on the "
            f"{torch.cuda.get_device_name()}, and torch's warnings say why. Also allow "
            "SDPBackend.EFFICIENT_ATTENTION, or SDPBackend.MATH, which takes every call.",
        ) from None
    if choice == SDPBackend.ERROR.value:
        raise unsupported(NO_BACKEND, "Allow at least one SDPBackend.")
    return choice


def _check_kernels(
    tensors: tuple[Tensor, ...], dropout_p: float, is_causal: bool, **options: Any
) -> None:
    """Raise if a GPU has no kernel for the call. The tensors are query, key, value and mask."""
    has_both = is_causal and tensors[3] is not None
    is_refused = has_both and torch_compat.refuses_causal_attention_with_a_mask()
    can_fail = has_both or not torch.backends.cuda.math_sdp_enabled()
    if can_fail and not is_refused and not torch.version.hip:  # this build's checks are NVIDIA's
        choice = _gpus_choice(*tensors, dropout_p, is_causal, **options)
        is_refused = has_both and choice == SDPBackend.MATH.value
    if is_refused:
        raise unsupported(MASK_WITH_CAUSAL, "Put the causal part in the mask, and drop is_causal.")


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter, type(None))


def _cpu_would_fuse(*tensors: Tensor, **options: Any) -> bool:
    if torch_compat.is_in_functorch() or tensors[0].is_nested:
        return False
    views = [t if t is None else host.view(t).requires_grad_(t.requires_grad) for t in tensors]
    choice = torch_compat.choose_attention(*views, **options)
    return bool(choice == SDPBackend.FLASH_ATTENTION.value)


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
    if query.is_cuda:
        _check_kernels((query, key, value, mask), dropout_p, is_causal, **options)
    mask, scale = _additive(mask, query.dtype), options.get("scale")
    if is_causal and mask is not None:  # the CPU's kernels may not take both
        allowed = query.new_ones(query.size(-2), key.size(-2), dtype=torch.bool).tril()
        mask, is_causal = mask + _additive(allowed, mask.dtype), False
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
