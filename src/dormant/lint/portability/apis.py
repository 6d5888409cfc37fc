"""The rule cuda-only-api."""

import ast
from collections.abc import Iterator

from ...rules.cuda_only_api import CUDA_ONLY_API
from ..fixing.edits import ACCELERATOR_TYPE, Fix
from ..reading.syntax import last_name, text_of
from .choosers import is_for_an_old_torch
from .file import File, Hit
from .guards import Guards
from .hardcoded import CURRENT_DEVICE, is_used_as_device

# The functions of torch.cuda that other accelerators have too, by what they do without CUDA.
RAISING = {
    *("synchronize", "set_device", "current_device", "device", "init", "ipc_collect"),
    *("Stream", "Event", "stream", "current_stream", "default_stream", "set_stream"),
    *("get_device_name", "get_device_properties", "mem_get_info", "memory_summary"),
    *("get_rng_state", "reset_peak_memory_stats", "reset_max_memory_allocated"),
    "set_per_process_memory_fraction",
}
IDLE = {
    *("empty_cache", "memory_stats", "memory_allocated", "max_memory_allocated"),
    *("memory_reserved", "max_memory_reserved", "get_rng_state_all", "set_rng_state"),
}
# Even torch.cpu has these.
EVERYWHERE = {"synchronize", "set_device"}
# It has these too, but with fewer arguments and methods.
NEARLY_EVERYWHERE = {"Stream", "stream", "current_stream", "current_device"}


def _is_index_of_a_device(call: ast.Call, file: File) -> bool:
    """Whether hardcoded-device reports it, alone or with the "cuda" that it follows."""
    parent = file.parents[call]
    if isinstance(parent, ast.FormattedValue):
        return text_of(getattr(file.parents[parent], "values", [None])[0]) == "cuda:"
    first = parent.args[0] if isinstance(parent, ast.Call) and parent.args else None
    return "cuda" in (last_name(parent), text_of(first)) or is_used_as_device(call, file)


def _serves_a_kernel(call: ast.Call, file: File) -> bool:
    """Whether it picks or measures the device for a launch, `kernel[grid](...)`."""
    if last_name(call) not in ("device", "get_device_properties") or file.runs_at_import(call):
        return False
    calls = (node for node in ast.walk(file.scope_of(call)) if isinstance(node, ast.Call))
    return "triton" in file.source and any(isinstance(c.func, ast.Subscript) for c in calls)


def _api_fix(call: ast.Call, function: str, file: File) -> Fix | None:
    torch = file.torch_name(call.func)
    if function not in EVERYWHERE | NEARLY_EVERYWHERE or not torch:
        return None
    text = f"{torch}.get_device_module({ACCELERATOR_TYPE}).{function}"
    return Fix((file.replace(call.func, text),), is_safe=function in EVERYWHERE)


def cuda_only_apis(file: File, guards: Guards) -> Iterator[Hit]:
    for node in file.nodes:
        name = file.origin(node.func) if isinstance(node, ast.Call) else ""
        function = name.rpartition(".")[2]
        if not name.startswith("torch.cuda.") or function not in RAISING | IDLE:
            continue
        assert isinstance(node, ast.Call)
        if name == CURRENT_DEVICE and _is_index_of_a_device(node, file):
            continue
        if guards.covers(node) or is_for_an_old_torch(node, file) or _serves_a_kernel(node, file):
            continue
        help = f"Use torch.get_device_module(dormant.accelerator_type()).{function}()"
        yield file.hit(
            CUDA_ONLY_API,
            node,
            f"{name}() works only with CUDA",
            "On any other machine it raises."
            if function in RAISING
            else "On any other accelerator it does nothing, and says nothing.",
            help + ("." if function in EVERYWHERE else ", where that module has it."),
            _api_fix(node, function, file),
        )
