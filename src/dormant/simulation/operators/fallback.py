"""Runs one of torch's operators on the CPU, for tensors on a simulated device."""

import re
from collections.abc import Iterator
from typing import Any

import torch

from ... import torch_compat
from ..gaps import refusal
from ..protocol import Backend
from . import host
from .randomness import next_draw

# The arguments that hardware too takes from the CPU. So it does any tensor of no dimensions.
MAY_BE_ON_THE_CPU = {
    "index": {"indices"},
    "_index_put_impl_": {"indices"},
    "_ctc_loss": {"input_lengths", "target_lengths"},
    "_ctc_loss_backward": {"input_lengths", "target_lengths"},
    "bernoulli_": {"p"},
}
# CUDA's kernels for these add up in float32, where the CPU's may round at every step. So do those
# of every backward operator.
ACCUMULATE = {"cumsum", "cumprod", "prod", "trace", "dot", "vdot", "addmv", "_embedding_bag"}
ACCUMULATE |= {"nll_loss_forward", "nll_loss2d_forward", "_adaptive_avg_pool2d", "avg_pool2d"}
ACCUMULATE |= {"grid_sampler_2d", "grid_sampler_3d"}
IN_FLOAT32_ALREADY = {"_scaled_dot_product_flash_attention_for_cpu_backward"}
NOT_RESIZABLE = "not resizable"
NO_HALF_KERNEL = re.compile(r"(not implemented|support).*\b(Half|BFloat16|ComplexHalf)\b")
WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.chalf: torch.cfloat}


def tensors_in(value: object) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def mixed_devices(first: object, second: object) -> RuntimeError:
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, "
        f"{first} and {second}!"
    )


class Operator:
    def __init__(self, name: str, backend: Backend) -> None:
        self.op = torch_compat.operator(name)
        self.backend = backend
        arguments = torch_compat.schema_of(self.op).arguments
        packet = name.partition("::")[2].partition(".")[0]
        self.names = [argument.name for argument in arguments]
        self.written = {a.name for a in arguments if a.alias_info and a.alias_info.is_write}
        self.from_the_cpu = MAY_BE_ON_THE_CPU.get(packet, set())
        is_exact = torch.Tag.pointwise in self.op.tags or packet in IN_FLOAT32_ALREADY
        self.accumulates = packet in ACCUMULATE or ("backward" in packet and not is_exact)
        self.draws = "generator" in self.names
        # A number that stands for a tensor, as in `x % 2`, comes here as the number. Only a few
        # operators take it back in that form.
        takes_numbers = torch_compat.takes_numbers_as_tensors(packet)
        self.tensors = [a.name for a in arguments if str(a.type) == "Tensor" and not takes_numbers]

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = dict(zip(self.names, args, strict=False), **kwargs)
        with torch_compat.without_torch_function(), torch_compat.without_autocast():
            device = self._device_of(given)
            self.backend.launch(device.index)
            self._wrap_numbers(given)
            if "device" in given:
                given["device"] = host.CPU
            if self.draws:
                generator = given.get("generator") or self.backend.default_generator(device.index)
                given["generator"] = next_draw(generator, device.type)
            try:
                result = self._run(given, device, may_grow=False)
                return self._rounded_once(result, given, device) if self.accumulates else result
            except RuntimeError as error:
                if not self.written and NO_HALF_KERNEL.search(str(error)):
                    return self._run_widened(given, device)
                if not self.written or NOT_RESIZABLE not in str(error):
                    raise
            return self._run(given, device, may_grow=True)

    def _device_of(self, given: dict[str, Any]) -> Any:
        device = on_the_cpu = None
        for name, value in given.items():
            for tensor in tensors_in(value):
                if tensor.is_cpu:
                    if name in self.written or (tensor.dim() and name not in self.from_the_cpu):
                        on_the_cpu = tensor.device
                elif device is None:
                    device = tensor.device
                elif device != tensor.device:
                    raise mixed_devices(device, tensor.device)
        if device is None:  # it makes a tensor from nothing
            return torch.empty(0, device=given["device"]).device
        if on_the_cpu:
            raise mixed_devices(device, on_the_cpu)
        return device

    def _wrap_numbers(self, given: dict[str, Any]) -> None:
        for name in self.tensors:
            if isinstance(number := given.get(name), (int, float, complex)):
                operands = [t for key in self.tensors for t in tensors_in(given.get(key))]
                operands = [t for t in operands if t.dtype is not torch.bool] or operands
                dtype = torch.result_type(operands[0], number) if operands else None
                given[name] = torch.tensor(number, device=host.CPU, dtype=dtype)

    def _rounded_once(self, result: Any, given: dict[str, Any], device: Any) -> Any:
        """Work a half-precision result out again in float32. The first gives only its types."""
        halves = {k: v for k, v in given.items() if getattr(v, "dtype", None) in WIDER}
        if not halves or self.written or self.draws:
            return result
        widened = {name: half.to(WIDER[half.dtype]) for name, half in halves.items()}
        widened |= {
            k: WIDER[v] for k, v in given.items() if isinstance(v, torch.dtype) and v in WIDER
        }
        exact = self._run(given | widened, device, may_grow=False)
        for rough, part in zip(tensors_in(result), tensors_in(exact), strict=True):
            if rough.dtype in WIDER and rough.layout is torch.strided:
                host.view(rough).copy_(host.view(part))
        return result

    def _run_widened(self, given: dict[str, Any], device: Any) -> Any:
        """Run in single precision and round, where the CPU lacks a half-precision kernel."""
        halves = {k: v for k, v in given.items() if getattr(v, "dtype", None) in WIDER}
        if not halves:
            raise refusal(f"the operator {self.op} in half precision")
        real = next(iter(halves.values())).dtype.to_real()
        narrower = {torch.float32: real, torch.cfloat: torch.chalf}
        widened = {name: half.to(WIDER[half.dtype]) for name, half in halves.items()}
        result = self._run(given | widened, device, may_grow=False)
        parts = [part.to(narrower.get(part.dtype, part.dtype)) for part in tensors_in(result)]
        return tuple(parts) if isinstance(result, tuple) else parts[0]

    def _run(self, given: dict[str, Any], device: Any, may_grow: bool) -> Any:
        views = host.Views(may_grow)
        result = self.op(**{k: views.of(value, k in self.written) for k, value in given.items()})
        return host.place(views.finish(result), device)
