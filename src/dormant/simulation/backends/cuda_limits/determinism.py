"""The CUDA kernels that refuse to run under `torch.use_deterministic_algorithms(True)`.

They are the callers of `alertNotDeterministic` in torch 2.14. The docstring of that switch lists
more, which have since been made deterministic.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ...errors import unsupported

NO_REDUCTION, MAX_MODE = 0, 2  # of a loss, and of an embedding bag
LACKS = "does not have a deterministic implementation, but you set"
ERROR = (
    f"{LACKS} 'torch.use_deterministic_algorithms(True)'. You can turn off determinism just for "
    "this operation, or you can use the 'warn_only=True' option, if that's acceptable for your "
    "application."
)
WARNING = f"{LACKS} 'torch.use_deterministic_algorithms(True, warn_only=True)'."
OTHERWISE = "Compute this step on the CPU, or pass warn_only=True and accept that runs may differ."


class Alert(NamedTuple):
    kernel: str  # as torch's message has it
    applies: Callable[[dict[str, Any]], bool] = lambda given: True
    instead: str = ""


def _multiplies_by_a_tensor(given: dict[str, Any]) -> bool:
    is_product = given.get("reduce") in ("multiply", "prod")
    return is_product and "src" in given and given["index"].numel() > 0


def _is_beyond_cudnn(given: dict[str, Any]) -> bool:
    """Return whether hardware could not have used cuDNN's CTC loss, which is deterministic."""
    scores = given["log_probs"]
    if given["blank"] or given["targets"].dim() > 1 or scores.dtype is not torch.float32:
        return True
    lengths = given["input_lengths"]
    return isinstance(lengths, list) and any(length != len(scores) for length in lengths)


_MEDIAN = Alert(
    "median CUDA with indices output",
    lambda given: "dim" in given,
    "Take the middle of .sort(dim, stable=True).",
)
_BAG = Alert("embedding_bag_backward_cuda_max", lambda given: given["mode"] == MAX_MODE)

# A name covers its `out=` and in-place forms. The CPU's own kernels alert for `max_unpool`, and for
# a `put_` that does not accumulate.
ALERTS = {
    "_adaptive_avg_pool2d_backward": Alert(
        "adaptive_avg_pool2d_backward_cuda", instead="Use avg_pool2d, or .mean() to a size of 1."
    ),
    "_adaptive_avg_pool3d_backward": Alert("adaptive_avg_pool3d_backward_cuda"),
    "adaptive_avg_pool3d_backward": Alert("adaptive_avg_pool3d_backward_out_cuda"),
    "adaptive_max_pool2d_backward": Alert(
        "adaptive_max_pool2d_backward_cuda", instead="Use max_pool2d, or .amax() to a size of 1."
    ),
    "avg_pool3d_backward": Alert("avg_pool3d_backward_cuda"),
    "max_pool3d_with_indices_backward": Alert("max_pool3d_with_indices_backward_cuda"),
    "fractional_max_pool2d_backward": Alert("fractional_max_pool2d_backward_cuda"),
    "fractional_max_pool3d_backward": Alert("fractional_max_pool3d_backward_cuda"),
    "grid_sampler_2d_backward": Alert("grid_sampler_2d_backward_cuda"),
    "grid_sampler_3d_backward": Alert("grid_sampler_3d_backward_cuda"),
    "reflection_pad1d_backward": Alert("reflection_pad1d_backward_out_cuda"),
    "reflection_pad3d_backward": Alert("reflection_pad3d_backward_out_cuda"),
    "replication_pad1d_backward": Alert("replication_pad1d_backward_cuda"),
    "replication_pad2d_backward": Alert("replication_pad2d_backward_cuda"),
    "replication_pad3d_backward": Alert("replication_pad3d_backward_cuda"),
    **{
        f"{operator}_backward": Alert(f"{operator.lstrip('_')}_backward_out_cuda")
        for operator in (
            *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"),
            *("upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
        )
    },
    "_ctc_loss_backward": Alert("ctc_loss_backward_gpu", _is_beyond_cudnn),
    "_embedding_bag_dense_backward": _BAG,
    "_embedding_bag_backward": _BAG,
    "nll_loss2d_forward": Alert(
        "nll_loss2d_forward_out_cuda_template",
        lambda given: given["reduction"] != NO_REDUCTION,
        'Flatten the input to (N, C) and the target to (N,), or pass reduction="none".',
    ),
    "median": _MEDIAN,
    "nanmedian": _MEDIAN,
    "bincount": Alert(
        "_bincount_cuda",
        lambda given: given.get("weights") is not None,
        "Add the weights up with index_add_.",
    ),
    "histc": Alert(
        "_histc_cuda with floating point input",
        lambda given: given["self"].is_floating_point(),
        "Use bucketize and then bincount.",
    ),
    "put": Alert("put_", lambda given: given.get("accumulate", False), "Use index_put_."),
    "index_reduce": Alert("index_reduce_cuda", instead="Use scatter_reduce, but for a product."),
    "scatter": Alert("scatter_reduce_cuda_kernel", _multiplies_by_a_tensor),
    "scatter_reduce": Alert("scatter_reduce_cuda_prod_", _multiplies_by_a_tensor),
}


def check(alert: Alert, given: dict[str, Any]) -> None:
    if not torch.are_deterministic_algorithms_enabled() or not alert.applies(given):
        return
    if not torch.is_deterministic_algorithms_warn_only_enabled():
        raise unsupported(f"{alert.kernel} {ERROR}", alert.instead or OTHERWISE)
    warnings.warn(f"{alert.kernel} {WARNING}", stacklevel=1)
