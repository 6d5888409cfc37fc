"""torch.compile leaves the model as it is: the kernels that it would write could not run."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..notes import note


def _saying_so(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def eager(*args: Any, **kwargs: Any) -> Any:
        note("eager", aloud="torch.compile falls back to eager on a simulated machine")
        return function(*args, **kwargs)

    return eager


def _uncompiled(model: Any) -> Any:
    from torch import _dynamo

    if not isinstance(model, torch.nn.Module):
        return model if isinstance(model, type) else _saying_so(model)
    wrapper = _dynamo.disable(model)  # the same kind of module as torch.compile returns
    wrapper.forward = _saying_so(wrapper.forward)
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
