"""The rule cuda-only-api."""

import ast
from collections.abc import Iterator

from ...calls.portability import EVERYWHERE, IDLE, NEARLY_EVERYWHERE, RAISING
from ...rules.cuda_only_api import CUDA_ONLY_API
from ..fixing.edits import ACCELERATOR_TYPE, Fix
from ..outcome import Found
from ..reading.syntax import last_name, text_of
from .answers import CURRENT_DEVICE
from .choosers import is_for_an_old_torch
from .file import File
from .hardcoded import is_used_as_device
from .hits import Context


def _is_index_of_a_device(call: ast.Call, context: Context) -> bool:
    """Whether hardcoded-device reports it, alone or with the "cuda" that it follows."""
    parents = context.file.parents
    parent = parents[call]
    if isinstance(parent, ast.FormattedValue):
        return text_of(getattr(parents[parent], "values", [None])[0]) == "cuda:"
    first = parent.args[0] if isinstance(parent, ast.Call) and parent.args else None
    return "cuda" in (last_name(parent), text_of(first)) or is_used_as_device(call, context)


def _serves_a_kernel(call: ast.Call, file: File) -> bool:
    """Whether it picks or measures the device for a launch, `kernel[grid](...)`."""
    if last_name(call) not in ("device", "get_device_properties") or file.runs_at_import(call):
        return False
    calls = (node for node in ast.walk(file.scope_of(call)) if isinstance(node, ast.Call))
    grids = [c.func.slice for c in calls if isinstance(c.func, ast.Subscript)]
    return any(isinstance(grid, ast.Tuple) or file.imports(["triton"]) for grid in grids)


def _fix(call: ast.Call, function: str, context: Context) -> Fix | None:
    torch = context.torch_name(call.func)
    if function not in EVERYWHERE | NEARLY_EVERYWHERE or not torch:
        return None
    text = f"{torch}.get_device_module({ACCELERATOR_TYPE}).{function}"
    return Fix((context.replace(call.func, text),), is_safe=function in EVERYWHERE)


def cuda_only_apis(context: Context) -> Iterator[Found]:
    for node in context.nodes:
        name = context.file.origin(node.func) if isinstance(node, ast.Call) else ""
        function = name.rpartition(".")[2]
        if not name.startswith("torch.cuda.") or function not in RAISING | IDLE:
            continue
        assert isinstance(node, ast.Call)
        if name == CURRENT_DEVICE and _is_index_of_a_device(node, context):
            continue
        is_excused = is_for_an_old_torch(node, context.file) or _serves_a_kernel(node, context.file)
        if is_excused or not context.runs(node):
            continue
        help = f"Use torch.get_device_module(dormant.accelerator_type()).{function}()"
        yield context.hit(
            CUDA_ONLY_API,
            node,
            f"{name}() works only with CUDA",
            "On any other machine it raises."
            if function in RAISING
            else "On any other accelerator it does nothing, and says nothing.",
            help + ("." if function in EVERYWHERE else ", where that module has it."),
            _fix(node, function, context),
        )
