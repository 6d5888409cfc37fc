"""The rule unmapped-load."""

import ast
import re
from collections.abc import Iterator

from ...calls.spellings import RANKS
from ...rules.unmapped_load import UNMAPPED_LOAD
from ..fixing.edits import Edit, Fix
from ..outcome import Found
from ..reading.syntax import FUNCTIONS, dotted, last_name, split_words, text_of, words_in
from . import spelling
from .file import File
from .hits import Context
from .kept import TEST_FRAMEWORKS
from .uses import holder_of

# A file that calls one of these runs as one rank of several.
DISTRIBUTED = ("init_process_group", "DistributedDataParallel", "get_rank", "barrier")
STATE_DICTS = ("state_dict", "load_state_dict")


def _is_library_code(node: ast.AST, file: File) -> bool:
    module = file.module
    tests = (parent.test for parent, _ in file.ancestry(node) if isinstance(parent, ast.If))
    if module.source.cells or file.imports(TEST_FRAMEWORKS) or "main" in words_in(tests):
        return False
    return module.place.is_in_package or (file.only_defines and not file.runs_at_import(node))


def _sources(path: ast.expr, file: File) -> list[ast.AST]:
    """The nodes that its function works it out from."""
    nodes, seen = list(ast.walk(path)), set()
    for node in nodes:
        if isinstance(node, (ast.Name, ast.Attribute)) and dotted(node) not in seen:
            seen.add(dotted(node))
            values = file.values_of(node, or_global=True)
            nodes += (part for value in values if value is not node for part in ast.walk(value))
    return nodes


def _is_a_parameter(path: ast.expr, file: File) -> bool:
    functions = (d for d in file.definitions_around(path) if isinstance(d, FUNCTIONS))
    return any(p.arg == dotted(path) for f in functions for p in (*f.args.args, *f.args.kwonlyargs))


def _saves(node: ast.AST, file: File) -> list[ast.Call]:
    calls = (
        file.parents[name] for name in file.mentions("save") if file.origin(name) == "torch.save"
    )
    return [c for c in calls if isinstance(c, ast.Call) and c.args and file.is_in(c, node)]


def _is_saved_here(call: ast.Call, path: ast.expr, file: File) -> bool:
    """Whether this process saved it just before, so that it has the right device."""
    scope = file.scope_of(call)
    for save in _saves(scope, file):
        is_same = ast.dump(path) in map(ast.dump, save.args[1:2]) and save.lineno < call.lineno
        tests = (parent.test for parent, _ in file.ancestry(save) if isinstance(parent, ast.If))
        if is_same and not any(map(spelling.RANK.matches, words_in(tests))):
            return True
    return False


def _saves_only_counters(save: ast.Call, file: File) -> bool:
    """Whether it saves a dictionary that is spelled out, with nothing from a model in it."""
    saved = file.values_of(save.args[0])
    is_literal = all(isinstance(value, (ast.Dict, ast.DictComp)) for value in saved)
    return is_literal and not any(last_name(n) in STATE_DICTS for n in _sources(save.args[0], file))


def _holds_weights(call: ast.Call, path: ast.expr, file: File) -> bool:
    """Whether the file looks to be a checkpoint, which a GPU is likely to have saved."""
    name = holder_of(call, file)
    if any(map(spelling.ON_THE_CPU.matches, words_in([path]).union(split_words(name)))):
        return False
    uses = [call, *file.reads_in(file.unit_of(call), name)]
    if any(last_name(parent) in STATE_DICTS for use in uses for parent, _ in file.ancestry(use)):
        return True
    keys = (text_of(p.slice) for use in uses if isinstance(p := file.parents[use], ast.Subscript))
    if any(
        spelling.MODEL.is_in(key) or spelling.CHECKPOINT.is_in(key) or key in STATE_DICTS
        for key in keys
    ):
        return True
    classes = [d for d in file.definitions_around(call) if isinstance(d, ast.ClassDef)]
    if any(spelling.ON_THE_CPU.is_in(dotted(base)) for one in classes for base in one.bases):
        return False
    if saves := _saves(classes[0], file) if classes else []:
        return not all(_saves_only_counters(save, file) for save in saves)
    if spelling.CHECKPOINT.is_in(name) or any(map(spelling.CHECKPOINT.matches, words_in([path]))):
        return True
    # A class that keeps the data knows what it is. A function loads whatever its caller has.
    is_kept = ast.Attribute in map(type, getattr(file.parents[call], "targets", ()))
    is_an_array = any(last_name(file.parents[use]) == "numpy" for use in uses)  # as only a CPU's is
    return _is_a_parameter(path, file) and not is_kept and not is_an_array


def _is_published(path: ast.expr, file: File) -> bool:
    """Its publisher chose where its tensors are, and the source does not tell."""
    tests = (parent.test for parent, _ in file.ancestry(path) if isinstance(parent, ast.If))
    callees = [
        call.func
        for use in file.reads_in(file.unit_of(path), last_name(path))
        if (call := file.call_of(use))
    ]
    names = words_in([*_sources(path, file), *callees, *(tests if text_of(path) else ())])
    is_callers = any(
        _is_a_parameter(node, file) for node in ast.walk(path) if isinstance(node, ast.Name)
    )
    is_shipped = "__file__" in map(last_name, _sources(path, file))
    return not is_callers and (is_shipped or any(map(spelling.PUBLISHED.matches, names)))


def _is_per_rank(path: ast.expr, file: File) -> bool:
    sources = _sources(path, file)
    is_asked = any(file.origin(node) in RANKS for node in sources)
    return is_asked or any(map(spelling.RANK.matches, words_in(sources)))


def unmapped_loads(context: Context) -> Iterator[Found]:
    file = context.file
    for node in context.nodes:
        if not isinstance(node, ast.Call) or file.origin(node.func) != "torch.load":
            continue
        arguments: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
        is_mapped = node.args[1:] or any(
            k.arg in (None, "map_location") and ast.unparse(k.value) != "None"
            for k in node.keywords
        )
        if is_mapped or not arguments or isinstance(arguments[0], ast.Starred):
            continue
        path = node.args[0] if node.args else node.keywords[0].value
        if _is_per_rank(path, file) or _is_saved_here(node, path, file):
            continue
        if not _holds_weights(node, path, file) or _is_published(path, file):
            continue
        if any(map(file.mentions, DISTRIBUTED)):
            breaks = "Every rank loads onto the GPU that saved the tensors, which fills up."
        elif _is_library_code(node, file) and context.runs(node):
            breaks = "Tensors that were saved from a GPU cannot be loaded on any other machine."
        else:
            continue
        end = context.end(arguments[-1])
        is_plain = re.fullmatch(r"[\s,]*\)", context.text(end, context.end(node)))
        is_plain = is_plain if all(k.arg != "map_location" for k in node.keywords) else None
        yield context.hit(
            UNMAPPED_LOAD,
            node,
            "torch.load() has no map_location",
            breaks,
            'Pass map_location="cpu", and move the tensors to where they are needed.',
            Fix((Edit(end, end, ', map_location="cpu"'),), is_safe=False) if is_plain else None,
        )
