"""The rules hardcoded-device and hardcoded-backend."""

import ast
import re
from collections.abc import Iterator

from ...rules.catalogue import HARDCODED_BACKEND, HARDCODED_DEVICE
from ..fixing.edits import ACCELERATOR_DEVICE, ACCELERATOR_TYPE, DISTRIBUTED_BACKEND, Edit, Fix
from . import roles
from .choosers import is_one_choice, is_replaced_without_cuda
from .file import FUNCTIONS, File, Hit, last_name, text_of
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
    return bool(name) and is_replaced_without_cuda(name, next(scopes), guards)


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
    parent = file.parents[roles.whole_value(node, file)]
    call = file.parents[parent] if isinstance(parent, ast.keyword) else parent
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


def _method_fix(call: ast.Call, method: ast.Attribute, file: File) -> Fix | None:
    line, column = file.end(method)
    start = line, column - len("cuda")
    if file.module.lines[line - 1][column : column + 1] != "(" or len(call.args) > 1:
        return None
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    index = next(iter(call.args), keywords.get("device"))
    if None in keywords or isinstance(index, ast.Starred) or last_name(method.value) == "super":
        return None
    assumes_torch = not file.origin(getattr(method.value, "func", None)).startswith("torch.")
    if index is None:
        text = f"to({ACCELERATOR_TYPE}" + ", " * bool(keywords)
        if file.module.lines[line - 1][column + 1 :].strip() == "":
            text = text.rstrip()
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
    text = f"{file.torch_name}.{function}({keyword}{ACCELERATOR_TYPE}"
    call = file.parents[node]
    if not file.torch_name:
        return None
    # Only torch.autocast is as old as the name that it replaces.
    if not isinstance(call, ast.Call):
        return Fix((file.replace(node, f"{text})"),), is_safe=False)
    line, column = file.end(node)
    if call.args or file.module.lines[line - 1][column : column + 1] != "(":
        return None
    edit = Edit(file.start(node), (line, column + 1), text + ", " * bool(call.keywords))
    return Fix((edit,), is_safe=function == "autocast")


def is_used_as_device(call: ast.Call, file: File) -> bool:
    """For a call of `current_device()`, whose result may also serve as a plain number."""
    return roles.serves_as(DEVICE, call, file) and not isinstance(file.parents[call], ast.BinOp)


def _is_only_a_device(node: ast.AST, file: File) -> bool:
    """Whether a torch.device will do wherever this number goes."""
    value = roles.whole_value(node, file)
    if roles.is_passed_as(DEVICE, value, file):
        return not isinstance(file.parents[value], ast.Dict)
    target = roles.holder_of(value, file)[1]
    if not isinstance(target, ast.Name):
        return False
    uses = (roles.whole_value(use, file) for use in file.uses_of(target))
    return all(
        roles.is_passed_as(DEVICE, use, file) and not isinstance(use, ast.BinOp) for use in uses
    )


def _current_device(call: ast.Call, file: File) -> Hit:
    if file.runs_at_import(call):  # an index that is kept would outlive `set_device`
        fix = Fix((file.replace(call, ACCELERATOR_TYPE),), is_safe=False)
        help = "Use dormant.accelerator_type(). It has no index, so it follows set_device()."
    else:
        fix = Fix((file.replace(call, ACCELERATOR_DEVICE),), _is_only_a_device(call, file))
        help = "Use dormant.accelerator_device()."
    message = "torch.cuda.current_device() is used as the device"
    return file.hit(HARDCODED_DEVICE, call, message, FAILS, help, fix)


def _is_for_an_old_torch(node: ast.AST, file: File) -> bool:
    """Whether it is in one arm of a choice whose other arm has the new spelling."""
    choices = (p for p, _ in file.ancestry(node) if isinstance(p, (ast.If, ast.IfExp, ast.Try)))
    parts = ast.walk(next(choices, node))
    return any(file.origin(part).startswith(("torch.amp.", "torch.autocast")) for part in parts)


def _is_applied(node: ast.AST, file: File) -> bool:
    parent = file.parents[node]
    return getattr(parent, "func", None) is node or node in getattr(parent, "decorator_list", ())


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
                if not is_module and not guards.covers(node):
                    yield _method(node, method, file)
            case ast.Call() if _is_current_device(node, file):
                if is_used_as_device(node, file) and not guards.covers(node):
                    yield _current_device(node, file)
            case ast.Attribute() | ast.Name() if OLD_SPELLING.fullmatch(name := file.origin(node)):
                is_used = _is_applied(node, file) and not _is_for_an_old_torch(node, file)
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
            yield file.hit(
                HARDCODED_BACKEND,
                node,
                "NCCL is hard-coded as the backend",
                "NCCL needs CUDA, so the process group cannot be made on any other machine.",
                "Use dormant.distributed_backend().",
                None if is_part else Fix((file.replace(node, DISTRIBUTED_BACKEND),)),
            )
