"""The rules hardcoded-device and hardcoded-backend."""

import ast
import re
from collections.abc import Iterator

from ...rules.hardcoded_backend import HARDCODED_BACKEND
from ...rules.hardcoded_device import HARDCODED_DEVICE
from ..fixing.edits import ACCELERATOR_DEVICE, ACCELERATOR_TYPE, DISTRIBUTED_BACKEND, Edit, Fix
from ..reading.syntax import FUNCTIONS, last_name, text_of
from . import roles
from .choosers import has_to_be_cuda, is_for_an_old_torch, is_one_choice, is_replaced_without_cuda
from .file import File, Hit
from .guards import Guards
from .roles import BACKEND, DEVICE

CUDA_NAME = re.compile(r"cuda(?::(?:\d*|%[dsi]|\{\w*\}))?")
CURRENT_DEVICE = "torch.cuda.current_device"
# The old spellings, with "cuda" built in, and what takes a device type in their place.
AMP = {
    "torch.cuda.amp.autocast": ("autocast", ""),
    "torch.cuda.amp.GradScaler": ("amp.GradScaler", ""),
    "torch.cuda.amp.custom_fwd": ("amp.custom_fwd", "device_type="),
    "torch.cuda.amp.custom_bwd": ("amp.custom_bwd", "device_type="),
}
METHOD_KEYWORDS = {"device", "non_blocking", "memory_format", None}  # those of `.cuda()`
FACTORY = re.compile(r"torch\.[a-z_]+(?<!device)")  # it makes a tensor, and keeps no device
OLD_SPELLING = re.compile("|".join([*AMP, r"torch\.cuda\.\w+Tensor"]))
FAILS = (
    'On an NPU, an Intel GPU, a Mac or a CPU this fails: "Torch not compiled with CUDA enabled".'
)
IS_IGNORED = "On any other accelerator this is ignored, so the precision is not what was meant."


def _has_fallback(node: ast.AST, file: File, guards: Guards) -> bool:
    if guards.covers(node) or is_one_choice(node, file):
        return True
    value = roles.whole_value(node, file)
    if last_name(parent := file.parents.get(value)) == "device" and parent:
        value = roles.whole_value(parent, file)
    name = roles.holder_of(value, file)[0]
    scopes = (p for p, _ in file.ancestry(value) if isinstance(p, (*FUNCTIONS, ast.Module)))
    scope = next(scopes)
    return bool(name) and (
        is_replaced_without_cuda(name, scope, guards) or has_to_be_cuda(name, scope, guards)
    )


def _is_current_device(node: ast.AST | None, file: File) -> bool:
    return isinstance(node, ast.Call) and file.origin(node.func) == CURRENT_DEVICE


def _with_current_index(node: ast.Constant, file: File) -> ast.expr | None:
    """`f"cuda:{current_device()}"` or `torch.device("cuda", current_device())` around a literal."""
    match parent := file.parents[node]:
        case ast.JoinedStr([_, ast.FormattedValue(index)]) | ast.Call(_, [_, index], []):
            is_whole = isinstance(parent, ast.JoinedStr) or last_name(parent) == "device"
            return parent if is_whole and _is_current_device(index, file) else None
    return None


def _literal_fix(node: ast.Constant, file: File) -> Fix | None:
    parent = file.parents[node]
    if whole := _with_current_index(node, file):
        text = (
            f"str({ACCELERATOR_DEVICE})" if isinstance(whole, ast.JoinedStr) else ACCELERATOR_DEVICE
        )
        return None if file.runs_at_import(node) else Fix((file.replace(whole, text),))
    if node.value == "cuda" and not isinstance(parent, ast.JoinedStr):
        return Fix((file.replace(node, ACCELERATOR_TYPE),))
    literal = parent if isinstance(parent, ast.JoinedStr) else node
    match = re.fullmatch(r"[fF]?(['\"])cuda(:.*)", file.spelling(literal))
    if match is None:
        return None
    quote, rest = match.groups()
    if literal is node and re.search("[%{]", rest):  # a template, which is filled in afterwards
        return Fix((file.replace(node, f"({ACCELERATOR_TYPE} + {quote}{rest})"),))
    return Fix((file.replace(literal, f"f{quote}{{{ACCELERATOR_TYPE}}}{rest}"),))


def _literal(node: ast.Constant, file: File) -> Hit:
    call = _callee(roles.whole_value(node, file), file)
    fix = _literal_fix(node, file)
    if fix and not file.imports_torch and last_name(call) != "to":
        fix = fix._replace(is_safe=False)  # it may be some other library's name for the device
    is_amp = last_name(call) in ("autocast", "GradScaler", "custom_fwd", "custom_bwd")
    whole = file.parents[node]
    return file.hit(
        HARDCODED_DEVICE,
        whole if isinstance(whole, ast.JoinedStr) else node,
        '"cuda" is hard-coded as the device',
        IS_IGNORED if is_amp else FAILS,
        "Use dormant.accelerator_type(), or the device of a tensor that is at hand.",
        fix,
    )


def _comma(call: ast.Call) -> str:
    """What has to follow an argument that is put before the call's keywords."""
    if not call.keywords:
        return ""
    return ", " if call.keywords[0].lineno == call.func.end_lineno else ","


def _is_storage(node: ast.expr, file: File) -> bool:
    """A storage has `cuda()` too, but its `to()` takes other arguments."""
    is_mapped = any(getattr(p, "arg", "") == "map_location" for p, _ in file.ancestry(node))
    return is_mapped or last_name(node).lower().endswith("storage")


def _method_fix(call: ast.Call, method: ast.Attribute, file: File) -> Fix | None:
    line, column = file.end(method)
    start = line, column - len("cuda")
    if file.module.lines[line - 1][column : column + 1] != "(" or len(call.args) > 1:
        return None
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    index = next(iter(call.args), keywords.get("device"))
    if None in keywords or isinstance(index, ast.Starred) or last_name(method.value) == "super":
        return None
    if _is_storage(method.value, file):
        return None
    assumes_torch = not file.origin(getattr(method.value, "func", None)).startswith("torch.")
    if index is None:
        text = f"to({ACCELERATOR_TYPE}{_comma(call)}"
        return Fix((Edit(start, (line, column + 1), text),), True, assumes_torch)
    rename = Edit(start, (line, column), "to")
    if isinstance(index, ast.Constant) and type(index.value) is int:
        device = file.replace(index, f'f"{{{ACCELERATOR_TYPE}}}:{index.value}"')
        return Fix((rename, device), True, assumes_torch)
    if _is_current_device(index, file) and not file.runs_at_import(call):
        return Fix((rename, file.replace(index, ACCELERATOR_DEVICE)), True, assumes_torch)
    return Fix((rename,), is_safe=False)  # `.to(None)` moves nothing, and `.cuda(None)` does


def _amp_fix(node: ast.expr, file: File) -> Fix | None:
    function, keyword = AMP[file.origin(node)]
    torch, call = file.torch_name(node), file.parents[node]
    text = f"{torch}.{function}({keyword}{ACCELERATOR_TYPE}"
    if not torch:
        return None
    # Only torch.autocast is as old as the name that it replaces.
    if not isinstance(call, ast.Call):
        return Fix((file.replace(node, f"{text})"),), is_safe=False)
    line, column = file.end(node)
    if call.args or file.module.lines[line - 1][column : column + 1] != "(":
        return None
    given = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    if function == "autocast" and "dtype" not in given and given.get("enabled") != "False":
        text += f", dtype={torch}.float16"  # the old default; the new one depends on the context
    edit = Edit(file.start(node), (line, column + 1), text + _comma(call))
    return Fix((edit,), is_safe=function == "autocast" and None not in given)


def is_used_as_device(call: ast.Call, file: File) -> bool:
    """For a call of `current_device()`, whose result may also serve as a plain number."""
    if not roles.serves_as(DEVICE, call, file) or isinstance(file.parents[call], ast.BinOp):
        return False
    target = roles.holder_of(call, file)[1]
    uses = file.uses_of(target) if isinstance(target, ast.Name) else []
    callees = [file.origin(_callee(use, file)) for use in uses]
    return not callees or not all(callee.startswith("torch.cuda.") for callee in callees)


def _callee(value: ast.AST, file: File) -> ast.expr | None:
    """The function that it is passed to."""
    parent = file.parents[value]
    call = file.parents[parent] if isinstance(parent, ast.keyword) else parent
    return call.func if isinstance(call, ast.Call) else None


def _takes_any_device(node: ast.AST, file: File, hops: int = 2) -> bool:
    """Whether a torch.device will do in place of this number."""
    value = roles.whole_value(node, file)
    match file.parents[value]:
        case ast.Compare(_, [ast.Is() | ast.IsNot()]):
            return True
        case ast.Dict():
            return False
    if isinstance(value, ast.BinOp) or not roles.is_passed_as(DEVICE, value, file):
        return False
    # A function or a class of the file's own may count on the number, as in f"cuda:{device}".
    callee = last_name(_callee(value, file))
    return not hops or all(
        _takes_any_device(name, file, hops - 1)
        for name in file.around("dev")
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Load)
        if DEVICE.names.fullmatch(name.id)
        if any(getattr(parent, "name", None) == callee for parent, _ in file.ancestry(name))
    )


def _is_only_a_device(call: ast.Call, file: File) -> bool:
    target = roles.holder_of(roles.whole_value(call, file), file)[1]
    if not isinstance(target, ast.Name):
        return _takes_any_device(call, file)
    is_global = f"global {target.id}" in file.source
    return not is_global and all(_takes_any_device(use, file) for use in file.uses_of(target))


def _current_device(call: ast.Call, file: File) -> Hit:
    if file.runs_at_import(call):  # an index that is kept would outlive `set_device`
        callee = _callee(call, file)
        is_spent = last_name(callee) == "to" or FACTORY.fullmatch(file.origin(callee)) is not None
        fix = Fix((file.replace(call, ACCELERATOR_TYPE),), is_safe=is_spent)
        help = "Use dormant.accelerator_type(). It has no index, so it follows set_device()."
    else:
        fix = Fix((file.replace(call, ACCELERATOR_DEVICE),), _is_only_a_device(call, file))
        help = "Use dormant.accelerator_device()."
    message = "torch.cuda.current_device() is used as the device"
    return file.hit(HARDCODED_DEVICE, call, message, FAILS, help, fix)


def _is_applied(node: ast.AST, file: File) -> bool:
    parent = file.parents[node]
    is_cast = isinstance(parent, ast.Call) and last_name(parent).endswith("type")
    is_called = getattr(parent, "func", None) is node
    return is_cast or is_called or node in getattr(parent, "decorator_list", ())


def _method(call: ast.Call, method: ast.Attribute, file: File) -> Hit:
    message = ".cuda() names CUDA as the device"
    help = "Use .to(dormant.accelerator_type()), or the device of a tensor that is at hand."
    return file.hit(HARDCODED_DEVICE, call, message, FAILS, help, _method_fix(call, method, file))


def hardcoded_devices(file: File, guards: Guards) -> Iterator[Hit]:
    for node in file.nodes:
        match node:
            case ast.Constant(str(text)) if CUDA_NAME.fullmatch(text):
                if roles.serves_as(DEVICE, node, file) and not _has_fallback(node, file, guards):
                    yield _literal(node, file)
            case ast.Call(ast.Attribute(owner, "cuda") as method):
                is_module = file.origin(owner) in ("tvm", "taichi", "mxnet")
                is_torch = not is_module and all(k.arg in METHOD_KEYWORDS for k in node.keywords)
                if is_torch and not guards.covers(node):
                    yield _method(node, method, file)
            case ast.Call() if _is_current_device(node, file):
                if is_used_as_device(node, file) and not guards.covers(node):
                    yield _current_device(node, file)
            case ast.Attribute() | ast.Name() if OLD_SPELLING.fullmatch(name := file.origin(node)):
                is_used = _is_applied(node, file) and not is_for_an_old_torch(node, file)
                if is_used and not guards.covers(node):
                    yield _old_spelling(node, name, file)


def _old_spelling(node: ast.expr, name: str, file: File) -> Hit:
    message = f"{name} has CUDA built into its name"
    if name not in AMP:
        help = "Use torch.tensor() or torch.empty(), with device=dormant.accelerator_type()."
        return file.hit(HARDCODED_DEVICE, node, message, FAILS, help, None)
    function, keyword = AMP[name]
    help = f"Use torch.{function}({keyword}dormant.accelerator_type())."
    return file.hit(HARDCODED_DEVICE, node, message, IS_IGNORED, help, _amp_fix(node, file))


def hardcoded_backends(file: File, guards: Guards) -> Iterator[Hit]:
    for node in file.nodes:
        is_nccl = text_of(node).lower() == "nccl" or file.origin(node).endswith(".Backend.NCCL")
        if not is_nccl or not isinstance(node, ast.expr):
            continue
        if roles.serves_as(BACKEND, node, file) and not _has_fallback(node, file, guards):
            is_part = isinstance(file.parents[node], ast.JoinedStr) or text_of(node) == "NCCL"
            # A file with no torch may be a configuration, which its reader allows no import.
            is_safe = file.imports_torch or last_name(_callee(node, file)) in BACKEND.positions
            yield file.hit(
                HARDCODED_BACKEND,
                node,
                "NCCL is hard-coded as the backend",
                "NCCL needs CUDA, so the process group cannot be made on any other machine.",
                "Use dormant.distributed_backend().",
                None if is_part else Fix((file.replace(node, DISTRIBUTED_BACKEND),), is_safe),
            )
