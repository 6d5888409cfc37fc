"""Keeps a model that is built or loaded on the CPU from taking the host's memory.

A large parameter gives up its pages when a module is given it, and reads as zeros from then on.
The operators that initialise, load, convert and merge weights leave it alone. A line that runs a
layer with it on the CPU is named in the report.
"""

from collections.abc import Iterable
from typing import Any

import torch

from ... import torch_compat
from ..gaps import refusal
from ..operators import dispatcher
from ..operators.numbers import NUMBERS, as_tensor
from . import values
from .values import MISSING, STAND_INS, Missing

IN_PLACE = (
    *("uniform_", "normal_", "fill_.Scalar", "zero_", "erfinv_", "clamp_", "copy_"),
    *("mul_.Tensor", "div_.Tensor", "add_.Tensor", "sub_.Tensor"),
)
MERGING = "aten::mm", "aten::mul.Tensor", "aten::add.Tensor"  # an adapter into its weight
LAYERS = (
    *("addmm", "addmv", "mv", "bmm", "index_select", "_embedding_bag", "mkldnn_rnn_layer"),
    *("_embedding_bag_forward_only", "mkldnn_convolution", "_slow_conv2d_forward"),
)


def _drop_values(module: Any, name: str, parameter: Any) -> None:
    if type(parameter) is torch.nn.Parameter and parameter.is_cpu:
        is_dense = parameter.layout is torch.strided and not parameter.is_nested
        if is_dense and values.is_large(parameter) and values.is_whole(parameter):
            values.set_state(parameter, MISSING)
            values.release_pages(parameter.data_ptr(), parameter.untyped_storage().nbytes())


def _unless_missing(name: str) -> dispatcher.Kernel:
    compiled, keys = torch.library.get_kernel(name, "CPU"), torch_compat.key_set("CPU")
    takes_a_tensor = name.endswith((".Tensor", "copy_"))

    def kernel(tensor: Any, *args: Any, **options: Any) -> Any:
        if takes_a_tensor and type(args[0]) in NUMBERS:
            args = as_tensor(args[0], [tensor]), *args[1:]
        if tensor.numel() > values.MOST_ELEMENTS:
            if isinstance(values.state_of(tensor), Missing):
                return tensor
            if name == "aten::copy_" and isinstance(values.state_of(args[0]), Missing):
                values.set_state(tensor, MISSING)
                values.clear_on_the_host(tensor)
                return tensor
        return compiled.call_boxed(keys, tensor, *args, **options)

    return kernel


def _note_zeros(operands: Iterable[Any]) -> None:
    if any(torch.is_tensor(x) and isinstance(values.state_of(x), Missing) for x in operands):
        values.note_use("zeros")


def _noting_zeros(name: str) -> dispatcher.Kernel:
    compiled, keys = torch.library.get_kernel(name, "CPU"), torch_compat.key_set("CPU")

    def kernel(*args: Any, **options: Any) -> Any:
        _note_zeros(args)
        return compiled.call_boxed(keys, *args, **options)

    return kernel


def _unless_made_up(name: str) -> dispatcher.Kernel:
    compiled, keys = torch.library.get_kernel(name, "CPU"), torch_compat.key_set("CPU")

    def kernel(first: Any, second: Any, **options: Any) -> Any:
        operands = [each for each in (first, second) if type(each) not in NUMBERS]
        pair = [as_tensor(x, operands) if type(x) in NUMBERS else x for x in (first, second)]
        if not any(map(values.state_of, operands)):
            return compiled.call_boxed(keys, *pair, **options)
        like = torch_compat.operator(name)(*(each.to("meta") for each in pair), **options)
        if not values.is_large(like):
            _note_zeros(operands)
            result = compiled.call_boxed(keys, *pair, **options)
            values.set_state(result, STAND_INS)
            return result
        result = torch.empty_like(like, device="cpu")
        values.set_state(result, MISSING)
        values.clear_on_the_host(result)
        return result

    return kernel


def install(module: object) -> None:
    if not hasattr(torch.library, "get_kernel"):
        raise refusal(f"a dry run with torch {torch.__version__}", "Install torch 2.12 or later.")
    torch.nn.modules.module.register_module_parameter_registration_hook(_drop_values)
    names = [f"aten::{name}" for name in IN_PLACE]
    dispatcher.register({name: _unless_missing(name) for name in names}, "CPU")
    dispatcher.register({name: _unless_made_up(name) for name in MERGING}, "CPU")
    layers = [f"aten::{name}" for name in LAYERS]
    dispatcher.register({name: _noting_zeros(name) for name in layers}, "CPU")
