"""Finds the calls that need CUDA: `.cuda()`, a bare index, and the functions of `torch.cuda`."""

import ast
import re

from ...calls.portability import AMP, EVERYWHERE, IDLE, NEARLY_EVERYWHERE, PORTABLE, RAISING
from ...rules import cuda_only_api, hardcoded_device
from ...source_files import last_name
from ...source_files.syntax import argument, inside, key_of, text_of, words_in
from .. import spelling
from ..effects import is_cuda_method
from ..fixes.edits import ACCELERATOR_DEVICE, ACCELERATOR_TYPE, TORCH, Edit, Fix, helper
from ..scope import Scope, Site
from ..summary import Use
from . import values

VERSION_WORDS = {"version", "hasattr"}  # those of a test for torch's release


def _method_fix(call: ast.Call, device: str, scope: Scope) -> Fix | None:
    source, index = scope.notes.source, argument(call, 0, "device")
    line, column = source.end(call.func)
    rename = Edit((line, column - len("cuda")), (line, column), "to")
    # A storage has `cuda()` too, but its `to()` takes other arguments.
    words = words_in([scope.assigned(getattr(call.func, "value", call))])
    words.update(getattr(parent, "arg", "") for parent in scope.ancestors(call))
    has_splat = "*" in ast.unparse(call).rpartition(".cuda")[2]
    if words & {"storage", "super", "map_location"} or call.args[1:] or has_splat:
        return None
    if (origin := scope.origin(call.func)).startswith("torch.") and "()" not in origin:
        return None  # it is called through its class
    if index is None:
        edit = source.open_call(call, rename.start, f"to({device}")
        return edit and Fix((edit,), assumes_torch=not origin.startswith("torch."))
    if (number := ast.unparse(index)).isdecimal():
        device = f'f"{{{ACCELERATOR_TYPE}}}:{number}"'
    elif scope.origin(getattr(index, "func", None)) == "torch.cuda.current_device":
        device = ACCELERATOR_DEVICE
    else:
        return Fix((rename,), is_safe=False)  # `.to(None)` moves nothing, and `.cuda(None)` does
    return Fix((rename, source.replace(index, device)), assumes_torch=True)


def _placement(site: Site, call: ast.Call) -> Use | None:
    scope, wording = site.scope, hardcoded_device.METHOD
    if is_cuda_method(call, scope):
        if tensor := values.other_operand(call, scope):
            wording = wording._replace(help=hardcoded_device.FOLLOW.format(tensor))
        device = f"{tensor}.device" if tensor else ACCELERATOR_TYPE
        return site.use(wording, _method_fix(call, device, scope))
    given = argument(call, 0 if last_name(call) == "to" else None, "device")
    value = scope.assigned(given) if given else None
    is_read = value and last_name(value) == "int" and "rank" in words_in([value])
    is_number = isinstance(given, ast.Constant) and ast.unparse(given).isdecimal()
    is_index = is_read or is_number or spelling.INDEX.fullmatch(last_name(value))
    is_placed = given and is_index and values.is_placed(given, scope)
    return site.use(hardcoded_device.INDEX) if is_placed else None


def _amp(site: Site, name: str, call: ast.AST) -> Use:
    """Return a use of torch.cuda.amp. Its fix is unsafe, as it changes the precision on a CPU."""
    (function, keyword), source, edit = AMP[name], site.scope.notes.source, None
    text = f"{TORCH}.{function}({keyword}{ACCELERATOR_TYPE}"
    given = {k.arg: ast.unparse(k.value) for k in getattr(call, "keywords", ())}
    if function == "autocast" and "dtype" not in given and given.get("enabled") != "False":
        text += f", dtype={TORCH}.float16"  # the old default; the new one depends on the context
    if not isinstance(call, ast.Call):
        edit = source.replace(site.node, f"{text})")
    elif call.func is site.node:
        edit = source.open_call(call, source.start(site.node), text)
    wording = hardcoded_device.OLD_AMP.format(name=name, function=function, keyword=keyword)
    return site.use(wording, edit and Fix((edit,), is_safe=False))


def _current_device(site: Site, call: ast.Call) -> Use | None:
    scope, value = site.scope, values.enclosing_value(call, site.scope)
    outer = scope.parents[parent := scope.parents[call]]
    around = outer if isinstance(parent, (ast.FormattedValue, ast.keyword, ast.List)) else parent
    if isinstance(around, (ast.Call, ast.JoinedStr, ast.keyword)):
        # What it serves is reported in its place, and device_ids works on every accelerator.
        start = ast.unparse(around).partition("current_device")[0].removesuffix("cuda.")
        if re.search(r"cuda\b|device_ids", start):
            return None
    text, wording = ACCELERATOR_DEVICE, hardcoded_device.CURRENT
    is_safe = values.is_sure_to_fail(value, scope)
    if not scope.is_function or isinstance(scope.parents[value], ast.arguments):
        text, wording = ACCELERATOR_TYPE, hardcoded_device.KEPT_INDEX
        is_safe = value is call and values.is_placed(call, scope)
    is_device = is_safe or spelling.DEVICE.fullmatch(values.assigned_name(value, scope))
    fix = Fix((scope.notes.source.replace(call, text),), is_safe)
    return site.use(wording, fix if is_device else None)


def _api(site: Site, call: ast.Call, function: str) -> Use | None:
    launches = (isinstance(getattr(n, "func", None), ast.Subscript) for n in site.scope.parents)
    if function in ("device", "get_device_properties") and any(launches):
        return None  # it picks or measures the device for `kernel[grid](...)`
    moves = (n for n in site.scope.parents if isinstance(n, (ast.Expr, ast.Assign)))
    before = (ast.unparse(move) for move in moves if move.lineno < call.lineno)
    if function == "empty_cache" and not any(map(spelling.OFFLOAD.search, before)):
        return None  # it only tidies up, unless it is to free what has been moved off the device
    text = helper("device_module", function)
    if call.keywords:  # which torch.accelerator's functions do not take
        text = f"{helper('device_module')}.{function}"
    is_safe = function in EVERYWHERE and "cuda" not in words_in([*call.args, *call.keywords])
    fix = Fix((site.scope.notes.source.replace(call.func, text),), is_safe)
    wording = cuda_only_api.RAISES if function in RAISING else cuda_only_api.IS_IDLE
    has_equivalent = function in EVERYWHERE | NEARLY_EVERYWHERE
    return site.use(wording.format(function=function), fix if has_equivalent else None)


def _is_for_an_old_torch(node: ast.AST, scope: Scope) -> bool:
    """Return True if it is in a choice between this spelling and the portable one."""
    choices = (
        parent
        for parent in scope.ancestors(node)
        if isinstance(parent, ast.Try)
        or (isinstance(parent, (ast.If, ast.IfExp)) and words_in([parent.test]) & VERSION_WORDS)
    )
    return any(scope.origin(other).startswith(PORTABLE) for other in inside(choices))


def find(site: Site) -> Use | None:
    node, scope = site.node, site.scope
    if isinstance(node, ast.Call):
        return _placement(site, node)
    name = text_of(node) or scope.origin(node)
    if not name.startswith("torch.cuda.") or _is_for_an_old_torch(node, scope):
        return None
    is_called = getattr(parent := scope.parents[node], "func", None) is node
    is_passed = isinstance(parent, ast.Call) and key_of(parent.func).endswith(("type", "partial"))
    if name.endswith("Tensor") and (is_called or is_passed):
        return site.use(hardcoded_device.OLD_TYPE.format(name=name))
    if name in AMP and (is_called or is_passed or node in getattr(parent, "decorator_list", ())):
        return _amp(site, name, parent)
    if not is_called or not isinstance(parent, ast.Call):
        return None
    if (function := name.removeprefix("torch.cuda.")) == "current_device":
        return _current_device(site, parent)
    return _api(site, parent, function) if function in RAISING | IDLE else None
