"""The part of hardcoded-device that is about a number as a device."""

import ast
from collections.abc import Iterator

from ...calls.spellings import FACTORIES, RANKS
from ...rules.hardcoded_device import HARDCODED_DEVICE
from ..outcome import Found
from ..reading.syntax import last_name, text_of
from ..tracing.expressions import RANK_NAMES
from . import spelling
from .file import File
from .hits import Context


def _is_a_number(value: ast.expr, file: File) -> bool:
    match value:
        case ast.Constant(int(number)):
            return number >= 0 and number is not True and number is not False
        case ast.Call(ast.Name("int"), [given]):
            return any(text_of(part) in RANK_NAMES for part in ast.walk(given))
        case ast.Call(function):
            return file.origin(function) in RANKS
        case ast.BinOp(left, ast.Mod()):
            return _is_an_index(left, file)
    return False


def _is_an_index(node: ast.expr, file: File) -> bool:
    """By all that its function gives it or, if that is nothing, by its name."""
    values = file.values_of(node)
    return all(
        _is_a_number(value, file)
        if not isinstance(value, (ast.Name, ast.Attribute))
        else spelling.INDEX.matches(last_name(value))
        for value in values
        if not (isinstance(value, ast.BinOp) and node in ast.walk(value))
    )


def _device_of(call: ast.Call, file: File) -> ast.expr | None:
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    origin, first = file.origin(call.func), next(iter(call.args), keywords.get("device"))
    if last_name(call) in ("DistributedDataParallel", "DDP") or origin.endswith("DataParallel"):
        listed = keywords.get("device_ids")
        is_distributed = isinstance(listed, ast.List) and not origin.endswith(".DataParallel")
        return (
            listed.elts[0]
            if isinstance(listed, ast.List) and is_distributed and listed.elts
            else None
        )
    if origin.removeprefix("torch.") in FACTORIES:
        return keywords.get("device")
    is_move = isinstance(call.func, ast.Attribute) and call.func.attr == "to" and not origin
    return first if is_move or origin == "torch.device" else None


def bare_indices(context: Context) -> Iterator[Found]:
    file = context.file
    for node in context.nodes:
        device = _device_of(node, file) if isinstance(node, ast.Call) else None
        if (
            device
            and file.imports(["torch"])
            and _is_an_index(device, file)
            and context.runs(device)
        ):
            is_list = isinstance(file.parents[device], ast.List)
            yield context.hit(
                HARDCODED_DEVICE,
                device,
                "a bare index is used as the device",
                "An index stands for an accelerator, so this fails on a CPU.",
                "Leave device_ids out: it then follows the model's parameters."
                if is_list
                else "Use dormant.accelerator_device(index), which can also be the CPU.",
                None,
            )
