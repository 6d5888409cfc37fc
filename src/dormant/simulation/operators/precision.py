"""Calls the CPU's kernel for an operator, in the precision in which an accelerator computes."""

import re
from typing import Any

import torch

from ... import torch_compat
from ..gaps import refusal
from . import host
from .host import tensors_in

# CUDA's kernels for these add up in float32, where the CPU's may round at every step. So do those
# of every backward operator.
ACCUMULATE = {"cumsum", "cumprod", "prod", "trace", "dot", "vdot", "addmv", "_embedding_bag"}
ACCUMULATE |= {"nll_loss_forward", "nll_loss2d_forward", "_adaptive_avg_pool2d", "avg_pool2d"}
ACCUMULATE |= {"grid_sampler_2d", "grid_sampler_3d"}
IN_FLOAT32_ALREADY = {"_scaled_dot_product_flash_attention_for_cpu_backward"}
NOT_RESIZABLE = "not resizable"
NO_HALF_KERNEL = re.compile(r"(not implemented|support).*\b(Half|BFloat16|ComplexHalf)\b")
WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.chalf: torch.cfloat}


def _widened(given: dict[str, Any]) -> dict[str, Any]:
    """Return the half-precision tensors among the arguments, in single precision."""
    halves = {k: v for k, v in given.items() if getattr(v, "dtype", None) in WIDER}
    return {name: half.to(WIDER[half.dtype]) for name, half in halves.items()}


class Computation:
    """Called with an operator's arguments by name, and the device to put the results on."""

    def __init__(self, op: Any, packet: str, written: set[str]) -> None:
        self.op, self.written = op, written
        arguments = torch_compat.schema_of(op).arguments
        self.draws = any(argument.name == "generator" for argument in arguments)
        is_exact = torch.Tag.pointwise in self.op.tags or packet in IN_FLOAT32_ALREADY
        self.accumulates = packet in ACCUMULATE or ("backward" in packet and not is_exact)
        # A number that stands for a tensor, as in `x % 2`, comes here as the number. Only a few
        # operators take it back in that form.
        takes_numbers = torch_compat.takes_numbers_as_tensors(packet)
        self.tensors = [a.name for a in arguments if str(a.type) == "Tensor" and not takes_numbers]

    def __call__(self, given: dict[str, Any], device: Any) -> Any:
        self._wrap_numbers(given)
        if "device" in given:
            given["device"] = host.CPU
        try:
            result = self._run(given, device, may_grow=False)
            return self._rounded_once(result, given) if self.accumulates else result
        except RuntimeError as error:
            if not self.written and NO_HALF_KERNEL.search(str(error)):
                return self._run_widened(given, device)
            if not self.written or NOT_RESIZABLE not in str(error):
                raise
        return self._run(given, device, may_grow=True)

    def _wrap_numbers(self, given: dict[str, Any]) -> None:
        for name in self.tensors:
            if isinstance(number := given.get(name), (int, float, complex)):
                operands = [t for key in self.tensors for t in tensors_in(given.get(key))]
                operands = [t for t in operands if t.dtype is not torch.bool] or operands
                dtype = torch.result_type(operands[0], number) if operands else None
                given[name] = torch.tensor(number, device=host.CPU, dtype=dtype)

    def _rounded_once(self, result: Any, given: dict[str, Any]) -> Any:
        """Work a half-precision result out again in float32. The first gives only its types."""
        if self.written or self.draws or not (widened := _widened(given)):
            return result
        widened |= {k: WIDER[v] for k, v in given.items() if type(v) is torch.dtype and v in WIDER}
        exact = self._run(given | widened, host.CPU, may_grow=False)
        for rough, part in zip(tensors_in(result), tensors_in(exact), strict=True):
            if rough.dtype in WIDER and rough.layout is torch.strided:
                host.view(rough).copy_(part)
        return result

    def _run_widened(self, given: dict[str, Any], device: Any) -> Any:
        """Run in single precision and round, where the CPU lacks a half-precision kernel."""
        if not (widened := _widened(given)):
            raise refusal(f"the operator {self.op} in half precision")
        real = given[next(iter(widened))].dtype.to_real()
        narrower = {torch.float32: real, torch.cfloat: torch.chalf}
        result = self._run(given | widened, device, may_grow=False)
        parts = [part.to(narrower.get(part.dtype, part.dtype)) for part in tensors_in(result)]
        return tuple(parts) if isinstance(result, tuple) else parts[0]

    def _run(self, given: dict[str, Any], device: Any, may_grow: bool) -> Any:
        views = host.Views(may_grow)
        result = self.op(**{k: views.of(value, k in self.written) for k, value in given.items()})
        return host.place(views.finish(result), device)
