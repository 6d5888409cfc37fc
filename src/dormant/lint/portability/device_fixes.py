"""The edits for hardcoded-device.

One is safe only if the old code is sure to raise without CUDA: no program that works is changed.
"""

import ast
import re

from ...calls.portability import AMP
from ..fixing.edits import ACCELERATOR_DEVICE, ACCELERATOR_TYPE, Edit, Fix, accelerator_device
from ..reading.syntax import last_name
from .answers import CURRENT_DEVICE
from .file import File
from .hits import Context
from .uses import Use


def _is_current_device(node: ast.AST | None, file: File) -> bool:
    return isinstance(node, ast.Call) and file.origin(node.func) == CURRENT_DEVICE


def _with_index(node: ast.Constant, file: File) -> tuple[ast.expr, ast.expr] | None:
    """The whole of `f"cuda:{index}"`, `torch.device("cuda", index)` or "cuda:0", and the index."""
    match parent := file.parents[node]:
        case ast.JoinedStr([_, ast.FormattedValue(index)]) if node.value == "cuda:":
            return parent, index
        case ast.Call(function, [_, index], []) if file.origin(function) == "torch.device":
            return parent, index
    number = str(node.value).partition(":")[2]
    return (node, ast.Name(number)) if number.isdecimal() else None


def _literal_edit(node: ast.Constant, uses: set[Use], context: Context) -> Edit | None:
    file = context.file
    whole, index = _with_index(node, file) or (node, None)
    if index and (_is_current_device(index, file) or Use.MAPS in uses):
        if _is_current_device(index, file) and file.runs_at_import(node):
            return None
        text = accelerator_device("" if _is_current_device(index, file) else ast.unparse(index))
        return context.replace(whole, text if isinstance(whole, ast.Call) else f"str({text})")
    parent = file.parents[node]
    if node.value == "cuda" and not isinstance(parent, ast.JoinedStr):
        return context.replace(node, ACCELERATOR_TYPE)
    literal = parent if isinstance(parent, ast.JoinedStr) else node
    match = re.fullmatch(r"[fF]?(['\"])cuda(:.*)", context.spelling(literal))
    if match is None or Use.MAPS in uses:
        return None
    quote, rest = match.groups()
    if literal is node and re.search("[%{]", rest):  # a template, which is filled in afterwards
        return context.replace(node, f"({ACCELERATOR_TYPE} + {quote}{rest})")
    return context.replace(literal, f"f{quote}{{{ACCELERATOR_TYPE}}}{rest}")


def is_sure_to_fail(uses: set[Use], context: Context) -> bool:
    """Whether all that is done with a literal is to pass it to calls that raise without CUDA."""
    is_in_sight = Use.SHARED not in uses or not context.file.module.place.is_in_package
    return Use.FAILS in uses and is_in_sight and not uses & {Use.IGNORED, Use.OTHER}


def for_literal(node: ast.Constant, uses: set[Use], context: Context) -> Fix | None:
    edit = _literal_edit(node, uses, context)
    return Fix((edit,), is_sure_to_fail(uses, context), context.is_spent(node)) if edit else None


def for_current_device(call: ast.Call, context: Context) -> Fix:
    """It raises without CUDA. What is in doubt is whether a device will do in place of a number."""
    uses, is_spent = context.uses_of(call), context.is_spent(call)
    if context.file.runs_at_import(call):
        return Fix((context.replace(call, ACCELERATOR_TYPE),), is_spent and Use.FAILS in uses)
    return Fix((context.replace(call, ACCELERATOR_DEVICE),), not uses & {Use.OTHER, Use.SHARED})


def _comma(call: ast.Call) -> str:
    """What has to follow an argument that is put before the call's keywords."""
    if not call.keywords:
        return ""
    return ", " if call.keywords[0].lineno == call.func.end_lineno else ","


def _is_storage(node: ast.expr, file: File) -> bool:
    """A storage has `cuda()` too, but its `to()` takes other arguments."""
    is_mapped = any(getattr(p, "arg", "") == "map_location" for p, _ in file.ancestry(node))
    names = map(last_name, (node, *file.values_of(node)))
    return is_mapped or any(name.lower().endswith("storage") for name in names)


def for_method(call: ast.Call, method: ast.Attribute, context: Context) -> Fix | None:
    file = context.file
    line, column = context.end(method)
    start = line, column - len("cuda")
    if context.lines[line - 1][column : column + 1] != "(" or len(call.args) > 1:
        return None
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    index = next(iter(call.args), keywords.get("device"))
    if None in keywords or isinstance(index, ast.Starred) or last_name(method.value) == "super":
        return None
    if _is_storage(method.value, file) or file.origin(method).startswith("torch."):
        return None
    assumes_torch = not file.origin(getattr(method.value, "func", None)).startswith("torch.")
    rename = Edit(start, (line, column), "to")
    edits: tuple[Edit, ...]
    if index is None:
        edits = (Edit(start, (line, column + 1), f"to({ACCELERATOR_TYPE}{_comma(call)}"),)
    elif isinstance(index, ast.Constant) and context.spelling(index).isdecimal():
        edits = (
            rename,
            context.replace(index, f'f"{{{ACCELERATOR_TYPE}}}:{context.spelling(index)}"'),
        )
    elif _is_current_device(index, file) and not file.runs_at_import(call):
        edits = rename, context.replace(index, ACCELERATOR_DEVICE)
    else:
        return Fix((rename,), is_safe=False)  # `.to(None)` moves nothing, and `.cuda(None)` does
    return Fix(edits, assumes_torch=assumes_torch)


def for_amp(node: ast.expr, context: Context) -> Fix | None:
    """Never safe: on a CPU the old call does nothing, and the new one changes the precision."""
    function, keyword = AMP[context.file.origin(node)]
    torch, call = context.torch_name(node), context.file.parents[node]
    text = f"{torch}.{function}({keyword}{ACCELERATOR_TYPE}"
    if not torch:
        return None
    if not isinstance(call, ast.Call):
        return Fix((context.replace(node, f"{text})"),), is_safe=False)
    line, column = context.end(node)
    if call.args or context.lines[line - 1][column : column + 1] != "(":
        return None
    given = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    if function == "autocast" and "dtype" not in given and given.get("enabled") != "False":
        text += f", dtype={torch}.float16"  # the old default; the new one depends on the context
    return Fix((Edit(context.start(node), (line, column + 1), text + _comma(call)),), is_safe=False)
