"""Provides the legacy tensor types, such as torch.npu.FloatTensor."""

from collections.abc import Callable
from typing import Any

import torch

KINDS = "Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"
NAMES = tuple(f"{kind}Tensor" for kind in KINDS)


def tensor_type(kind: str, name: str, device: Callable[[Any], Any]) -> type:
    """Return the type torch.<kind>.<name>. `device` maps its `device=` argument to a device."""
    on_the_cpu = getattr(torch, name)

    class TensorType(type):
        def __call__(cls, *args: Any, **options: Any) -> Any:
            place = device(options.pop("device", None))
            args = tuple(arg.cpu() if isinstance(arg, torch.Tensor) else arg for arg in args)
            return on_the_cpu(*args, **options).to(place)

        def __instancecheck__(cls, value: object) -> bool:
            is_tensor = isinstance(value, torch.Tensor)
            return is_tensor and value.type() == cls.__name__  # type: ignore[attr-defined]

    traits = {"dtype": on_the_cpu.dtype, "layout": torch.strided, "is_sparse": False}
    traits |= {"is_cuda": kind == "cuda", "__module__": f"torch.{kind}", "__qualname__": name}
    return TensorType(f"torch.{kind}.{name}", (), traits)  # Tensor.type() reads the whole name
