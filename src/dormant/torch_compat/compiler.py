"""Holds the private names of torch.compile."""

from importlib import import_module
from typing import Any

from .names import Name, release

convert_frame = Name("_dynamo.convert_frame.CatchErrorsWrapper.__call__")
load_generated_code = Name("_inductor.graph.GraphLowering.compile_to_module")
compile_triton = Name("_inductor.async_compile.AsyncCompile.triton")
without_fake_tensors = Name("_subclasses.fake_tensor.unset_fake_temporarily")


def skip_with_callees() -> Any:
    """Return what tells Dynamo to leave a frame alone, with all that it calls."""
    if release() < (2, 7):  # as in the oldest of PyTorch's own tests
        return import_module("torch._C._dynamo.eval_frame").skip_code_recursive_flag
    types = import_module("torch._dynamo.types")
    skip = types.FrameAction.SKIP
    return types.ConvertFrameReturn(frame_exec_strategy=types.FrameExecStrategy(skip, skip))


def dense_flex_attention(*args: Any) -> Any:
    return import_module("torch._higher_order_ops.flex_attention").sdpa_dense(*args)


def dense_flex_attention_backward(*args: Any) -> Any:
    return import_module("torch._higher_order_ops.flex_attention").sdpa_dense_backward(*args)


def known(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that this release of Inductor has, and drop the others."""
    config = import_module("torch._inductor.config")
    return {name: value for name, value in settings.items() if hasattr(config, name)}


def decompositions() -> dict[Any, Any]:
    """Return a copy of the table by which Inductor takes operators apart."""
    return dict(import_module("torch._inductor.decomposition").select_decomp_table())


def size_hint(size: Any) -> int:
    """Return the size with which a graph was traced, or 0 if it depends on values."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def mark_boxed(function: Any) -> None:
    """Mark a compiled function as boxed, so that AOT autograd passes its arguments in one list."""
    function._boxed_call = True
