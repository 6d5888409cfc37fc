"""The dtypes and the reductions that torch's NCCL backend refuses. RCCL goes through the same."""

from typing import Any

import torch

from ...errors import unsupported
from .dtypes import spelled

# The keys of `ncclDataType`, in torch's NCCLUtils.hpp. A complex tensor is sent as its parts.
FLOAT8_REDUCED = ("float8_e5m2", "float8_e4m3fn")
FLOAT8_ONLY_MOVED = ("float8_e4m3fnuz", "float8_e5m2fnuz")
DTYPES = {
    *("bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"),
    *FLOAT8_REDUCED,
    *FLOAT8_ONLY_MOVED,
}
BITWISE = ("BAND", "BOR", "BXOR")
FIRST_TO_REDUCE_FLOAT8 = 9, 0
WIDEN = "Convert to bfloat16 or float32 for the reduction."


def check_collective(name: str, dtype: Any, reduction: str | None) -> None:
    if name == "barrier":
        return
    short = str(dtype.to_real()).removeprefix("torch.")
    if reduction and short.startswith("float8") and short not in FLOAT8_REDUCED:
        raise unsupported("Unsupported Float8 type for NCCL reduction", WIDEN)
    if short not in DTYPES:
        raise unsupported(
            f"Input tensor data type is not supported for NCCL process group: {spelled(dtype)}",
            "Convert to int32 or float32." if reduction else "Send .view(torch.uint8) of it.",
            TypeError,
        )
    if reduction in BITWISE:
        raise unsupported(
            f"Cannot use ReduceOp.{reduction} with NCCL",
            "For flags, use MAX in place of BOR and MIN in place of BAND. For bit masks, "
            "all_gather them and combine them on each rank.",
            ValueError,
        )
    if reduction == "AVG" and dtype is torch.bool:
        raise unsupported("Cannot use ReduceOp.AVG with boolean inputs", WIDEN, TypeError)
    if reduction and short in FLOAT8_REDUCED and _is_too_old_for_float8():
        raise unsupported(
            "NCCL error: FP8 reduction support begins with sm90 capable devices.", WIDEN
        )


def _is_too_old_for_float8() -> bool:
    return not torch.version.hip and torch.cuda.get_device_capability() < FIRST_TO_REDUCE_FLOAT8
