"""The rules cuda-only-api and unmapped-load."""

import ast
import os
import re
from collections.abc import Iterator

from ...rules.catalogue import CUDA_ONLY_API, UNMAPPED_LOAD
from ..fixing.edits import ACCELERATOR_TYPE, Edit, Fix
from .choosers import is_for_an_old_torch
from .file import File, Hit, last_name, split_words, text_of, words_in
from .guards import Guards
from .hardcoded import CURRENT_DEVICE, is_used_as_device
from .roles import holder_of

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

DISTRIBUTED = re.compile(r"torch\.distributed|torch import distributed|LOCAL_RANK|DistributedData")
TENSOR_WORD = re.compile(r"state|model|module|net|tensor|weight|param|buffer|embed|mean|device")
# What is kept on the CPU: bookkeeping, prepared inputs, and weights that torch has quantised.
ON_THE_CPU = {"dataloader", "sampler", "scheduler", "rng", "statistics"}
ON_THE_CPU |= {"dataset", "examples", "features", "vocab", "quantized"}
TEST_FILE = re.compile(r"test_.*|.*_test\.py|conftest\.py")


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


def _is_library_code(node: ast.AST, file: File) -> bool:
    module = file.module
    if TEST_FILE.fullmatch(os.path.basename(module.path)) or module.source.cells:
        return False
    if module.place.is_in_package and not module.name.endswith("__main__"):
        tests = (parent.test for parent, _ in file.ancestry(node) if isinstance(parent, ast.If))
        is_test = not {"test", "tests"}.isdisjoint(module.name.split("."))
        return not is_test and not any("__main__" in ast.unparse(test) for test in tests)
    # A lone file is a library if all that it does is define things.
    acts = any(isinstance(n, ast.Expr) and isinstance(n.value, ast.Call) for n in module.body)
    return not (file.runs_at_import(node) or acts or "__main__" in module.source.text)


def _saves(scope: ast.AST, file: File) -> list[ast.Call]:
    calls = (node for node in file.around("save") if isinstance(node, ast.Call))
    saves = (call for call in calls if file.origin(call.func) == "torch.save" and call.args)
    return [save for save in saves if any(parent is scope for parent, _ in file.ancestry(save))]


def _holds_no_tensor(save: ast.Call, file: File) -> bool:
    """Whether it saves a dictionary that is spelled out, as of a scheduler's counters."""
    scope, saved = file.scope_of(save), save.args[0]
    assignments = (node for node in ast.walk(scope) if isinstance(node, ast.Assign))
    values = [n.value for n in assignments if last_name(n.targets[0]) == last_name(saved)]
    is_literal = all(isinstance(value, (ast.Dict, ast.DictComp)) for value in values or [saved])
    parts = (part for value in values or [saved] for part in ast.walk(value))
    is_own = all(n.id == "self" for n in parts if isinstance(n, ast.Name))
    return is_literal and is_own and not any(map(TENSOR_WORD.match, words_in([scope])))


def _is_downloaded(call: ast.Call, file: File) -> bool:
    """Its publisher chose where its tensors are, and the source does not tell."""
    path = next(iter(call.args), call)
    steps = (node for node in ast.walk(file.scope_of(call)) if isinstance(node, ast.Assign))
    values = [step.value for step in steps if last_name(step.targets[0]) == last_name(path)]
    fetches = [{"download", "url"} & set(split_words(last_name(v))) for v in values or [path]]
    return all(fetches) and not DISTRIBUTED.search(file.source)


def _is_safe_to_load(call: ast.Call, file: File) -> bool:
    """A data set's files are saved from the CPU, and what this process saved has its device."""
    classes = [parent for parent, _ in file.ancestry(call) if isinstance(parent, ast.ClassDef)]
    names = (name for one in classes for name in (one.name, *map(last_name, one.bases)))
    if "datasets" in file.module.name.split(".") or any(n.endswith("Dataset") for n in names):
        return True
    subject = words_in(call.args[:1]).union(split_words(holder_of(call, file)[0]))
    if subject & ON_THE_CPU or _is_downloaded(call, file):
        return True
    saves = _saves(classes[0], file) if classes else []
    if saves and all(_holds_no_tensor(save, file) for save in saves):
        return True
    scope = file.scope_of(call)
    earlier = (save for save in _saves(scope, file) if save.lineno < call.lineno)
    saved = [ast.dump(path) for save in earlier for path in save.args[1:2]]
    is_own = not file.runs_at_import(call) and any(ast.dump(a) in saved for a in call.args[:1])
    return is_own and words_in([scope]).isdisjoint({"rank", "barrier", "broadcast"})


def unmapped_loads(file: File, guards: Guards) -> Iterator[Hit]:
    for node in file.nodes:
        if not isinstance(node, ast.Call) or file.origin(node.func) != "torch.load":
            continue
        is_mapped = len(node.args) > 1 or any(
            k.arg in (None, "map_location") for k in node.keywords
        )
        arguments: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
        if is_mapped or not arguments or isinstance(arguments[0], ast.Starred):
            continue
        if _is_safe_to_load(node, file):
            continue
        if DISTRIBUTED.search(file.source):
            breaks = "Every rank loads onto the GPU that saved the tensors, which fills up."
        elif _is_library_code(node, file) and not guards.covers(node):
            breaks = "Tensors that were saved from a GPU cannot be loaded on any other machine."
        else:
            continue
        end = file.end(arguments[-1])
        is_plain = re.fullmatch(r"[\s,]*\)", file.text(end, file.end(node)))
        yield file.hit(
            UNMAPPED_LOAD,
            node,
            "torch.load() has no map_location",
            breaks,
            'Pass map_location="cpu", and move the tensors to where they are needed.',
            Fix((Edit(end, end, ', map_location="cpu"'),), is_safe=False) if is_plain else None,
        )
