"""torch.compile leaves the model as it is: the kernels that it would write could not run."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import torch_compat
from .gaps import record_gap


def _with_notice(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def eager(*args: Any, **kwargs: Any) -> Any:
        record_gap("eager", aloud="torch.compile falls back to eager on a simulated machine")
        return function(*args, **kwargs)

    return eager


def _uncompiled(model: Any) -> Any:
    if not isinstance(model, torch.nn.Module):
        return model if isinstance(model, type) else _with_notice(model)
    wrapper = torch_compat.disable_compiler(model)  # the kind of module that torch.compile returns
    wrapper.forward = _with_notice(wrapper.forward)
    return wrapper


def install() -> None:
    original = torch.compile

    @functools.wraps(original)
    def compile(model: Any = None, **options: Any) -> Any:
        # Operators such as torch.cond trace their arguments through it, and write no kernel.
        by_torch = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.")
        only_traces = by_torch and options.get("backend") not in (None, "inductor")
        if only_traces or options.get("disable") or not (model is None or callable(model)):
            return original(model, **options)
        return _uncompiled if model is None else _uncompiled(model)

    torch.compile = compile
