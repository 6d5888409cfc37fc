"""As much of Transformer Engine as Megatron needs to build a dense model that never computes.

The real one cannot be built without a GPU toolkit. Importing this module installs the stand-in.
"""

import contextlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import torch


def parameter(*shape, device=None, params_dtype=None, **options):
    """NaN, so that a weight which is never loaded cannot pass for a right one."""
    filled = torch.full(shape, torch.nan, device=device or "cuda", dtype=params_dtype)
    return torch.nn.Parameter(filled)


class Unused(torch.nn.Module):
    def __init__(self, *args, **options):
        super().__init__()


class RMSNorm(Unused):
    def __init__(self, hidden_size, **options):
        super().__init__()
        self.weight = parameter(hidden_size, **options)


class Linear(Unused):
    def __init__(self, in_features, out_features, *, tp_size, parallel_mode, bias, **options):
        super().__init__()
        rows = out_features // (tp_size if parallel_mode == "column" else 1)
        columns = in_features // (tp_size if parallel_mode == "row" else 1)
        self.parallel_mode, self.tp_size, self.use_bias = parallel_mode, tp_size, bias
        self.weight = parameter(rows, columns, **options)
        self.bias = parameter(rows, **options) if bias else torch.empty(0)


class LayerNormLinear(Linear):
    def __init__(self, in_features, out_features, **options):
        super().__init__(in_features, out_features, **options)
        self.layer_norm_weight = parameter(in_features, **options)


def unused(*names):
    return {name: type(name, (Unused,), {}) for name in names}


MODULES = {
    "": {"__version__": "1.12.0"},
    ".common": {},
    ".common.recipe": unused("DelayedScaling"),
    ".pytorch": {
        **{kind.__name__: kind for kind in (Linear, LayerNormLinear, RMSNorm)},
        **unused("LayerNorm", "GroupedLinear", "DotProductAttention"),
        "fp8_model_init": lambda enabled: contextlib.nullcontext(),
    },
    ".pytorch.attention": unused("apply_rotary_pos_emb", "_SplitAlongDim"),
    ".pytorch.cpp_extensions": unused("cast_to_fp8"),
    ".pytorch.distributed": unused("CudaRNGStatesTracker", "activation_recompute_forward"),
    ".pytorch.float8_tensor": unused("Float8Tensor"),
    ".pytorch.fp8": unused("FP8GlobalStateManager", "fp8_autocast"),
}
for path, members in MODULES.items():
    name = f"transformer_engine{path}"
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members, __spec__=ModuleSpec(name, None))
    if path:
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, module)
