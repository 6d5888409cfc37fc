"""The rule unmapped-load."""

import ast
import os
import re
from collections.abc import Iterator

from ...rules.unmapped_load import UNMAPPED_LOAD
from ..fixing.edits import Edit, Fix
from ..reading.syntax import FUNCTIONS, last_name, split_words, text_of, words_in
from .file import File, Hit
from .guards import Guards
from .roles import holder_of

DISTRIBUTED = re.compile(r"torch\.distributed|torch import distributed|LOCAL_RANK|DistributedData")
TENSOR_WORD = re.compile(r"state|model|module|net|tensor|weight|param|buffer|embed|mean|device")
# What is kept on the CPU: bookkeeping, prepared inputs, and weights that torch has quantised.
ON_THE_CPU = {"dataloader", "sampler", "scheduler", "rng", "statistics"}
ON_THE_CPU |= {"dataset", "examples", "features", "vocab", "config", "quantized"}
STATE = {"checkpoint", "ckpt", "resume", "state", "model", "weights", "optimizer", "pth"}
TEST_FILE = re.compile(r"test_.*|.*_test\.py|conftest\.py")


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


def _values_of(node: ast.expr, scope: ast.AST) -> list[ast.expr]:
    """What the scope assigns to it, or else itself."""
    assignments = (part for part in ast.walk(scope) if isinstance(part, ast.Assign))
    return [a.value for a in assignments if last_name(a.targets[0]) == last_name(node)] or [node]


def _holds_no_tensor(save: ast.Call, file: File) -> bool:
    """Whether it saves a dictionary that is spelled out, as of a scheduler's counters."""
    scope = file.scope_of(save)
    values = _values_of(save.args[0], scope)
    is_literal = all(isinstance(value, (ast.Dict, ast.DictComp)) for value in values)
    parts = (part for value in values for part in ast.walk(value))
    is_own = all(n.id == "self" for n in parts if isinstance(n, ast.Name))
    return is_literal and is_own and not any(map(TENSOR_WORD.match, words_in([scope])))


def _is_a_parameter(path: ast.expr, file: File) -> bool:
    parameters = (a for f in file.functions_around(path) for a in ast.walk(f.args))
    return any(isinstance(a, ast.arg) and a.arg == getattr(path, "id", "") for a in parameters)


def _is_published(path: ast.expr, file: File) -> bool:
    """Its publisher chose where its tensors are, and the source does not tell."""
    scope = file.scope_of(path)
    if _is_a_parameter(path, file) or not isinstance(scope, FUNCTIONS):
        return False
    calls = (node for node in ast.walk(scope) if isinstance(node, ast.Call))
    if any(re.search("download|url", last_name(call)) for call in calls):
        return True
    is_fixed = all(map(text_of, _values_of(path, scope)))
    return is_fixed and "pretrained" in words_in([scope]).union(split_words(scope.name))


def _may_be_a_checkpoint(call: ast.Call, path: ast.expr, file: File) -> bool:
    """A path that the code works out for itself is often a cache of its inputs."""
    name, target = holder_of(call, file)
    subject = words_in([path]).union(split_words(name))
    if subject & ON_THE_CPU:
        return False
    uses = [call, *(file.uses_of(target) if target else ())]
    users = (last_name(parent) for use in uses for parent, _ in file.ancestry(use))
    is_given = _is_a_parameter(path, file) or isinstance(path, ast.Constant)
    return is_given or not name or bool(subject & STATE) or "load_state_dict" in users


def _is_safe_to_load(call: ast.Call, file: File) -> bool:
    """A data set's files are saved from the CPU, and what this process saved has its device."""
    classes = [parent for parent, _ in file.ancestry(call) if isinstance(parent, ast.ClassDef)]
    names = (name for one in classes for name in (one.name, *map(last_name, one.bases)))
    if "datasets" in file.module.name.split(".") or any(n.endswith("Dataset") for n in names):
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
        path = node.args[0] if node.args else node.keywords[0].value
        if not _may_be_a_checkpoint(node, path, file) or _is_safe_to_load(node, file):
            continue
        if DISTRIBUTED.search(file.source):
            breaks = "Every rank loads onto the GPU that saved the tensors, which fills up."
        elif not _is_library_code(node, file) or guards.covers(node) or _is_published(path, file):
            continue
        else:
            breaks = "Tensors that were saved from a GPU cannot be loaded on any other machine."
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
