"""Saves the copy of a large result to the device, by having the operator's `out=` form write it."""

from typing import Any

import torch

from ... import torch_compat

# The layout of these operators' result follows from their arguments' layouts, as that of a
# pointwise operator's does.
KNOWN_BY_LAYOUT = {"mm", "addmm", "bmm", "baddbmm"}
KNOWN_BY_LAYOUT |= {f"_{k}softmax{way}" for k in ("", "log_") for way in ("", "_backward_data")}
LARGE = 1 << 18  # bytes. A smaller result is quicker to copy than to look up


def _parameters(op: Any) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in torch_compat.schema_of(op).arguments]


def _layout(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        is_dense = value.layout is torch.strided and not value.is_nested
        return (value.shape, value.stride(), value.dtype) if is_dense else object()
    return type(value) if isinstance(value, (int, float, complex)) else value


def _key(given: dict[str, Any]) -> object:
    return torch.get_default_dtype(), *given, *map(_layout, given.values())


class OutForm:
    """An operator's `out=` form, with the layouts of the results that the operator has given."""

    def __init__(self, op: Any, argument: str) -> None:
        self.op, self.argument = op, argument
        self._layouts: dict[object, Any] = {}

    def empty_result(self, given: dict[str, Any], device: Any) -> Any:
        """Return None unless an earlier call with such arguments gave a large result."""
        if self._layouts and (known := self._layouts.get(_key(given))):
            shape, strides, dtype = known
            return torch.empty_strided(shape, strides, dtype=dtype, device=device)
        return None

    def remember(self, given: dict[str, Any], result: Any) -> None:
        if result.layout is torch.strided and result.nbytes >= LARGE:
            self._layouts[_key(given)] = _layout(result)


def out_form(op: Any, name: str) -> OutForm | None:
    if name not in KNOWN_BY_LAYOUT and torch.Tag.pointwise not in op.tags:
        return None
    for other in (getattr(op.overloadpacket, each) for each in op.overloadpacket.overloads()):
        parameters = _parameters(other)
        if parameters[:-1] == _parameters(op) and torch_compat.has_kernel(other.name(), "CPU"):
            last = torch_compat.schema_of(other).arguments[-1]
            if last.is_out:
                return OutForm(other, last.name)
    return None
