"""The rules hardcoded-device and hardcoded-backend."""

import ast
import re
from collections.abc import Iterator

from ...calls.portability import AMP, BUILT_ON_TORCH
from ...rules.hardcoded_backend import HARDCODED_BACKEND
from ...rules.hardcoded_device import HARDCODED_DEVICE
from ..fixing.edits import DISTRIBUTED_BACKEND, Fix
from ..outcome import Found
from ..reading.syntax import last_name, text_of
from . import device_fixes
from .answers import CUDA_NAME, CURRENT_DEVICE, is_literal
from .choosers import is_for_an_old_torch, is_one_choice
from .device_fixes import is_sure_to_fail
from .file import File
from .hits import Context
from .uses import Use, is_foreign

METHOD_KEYWORDS = {"device", "non_blocking", "memory_format", None}  # those of `.cuda()`
METHODS = ("torch.Tensor.cuda", "torch.nn.Module.cuda")
MAPS = ("map", "tree_map", "apply", "_apply")  # they call the function that they are given first
NAMES_CUDA = ".cuda() names CUDA as the device"
USE_TO = "Use .to(dormant.accelerator_type()), or the device of a tensor that is at hand."
OLD_SPELLING = re.compile("|".join([*AMP, r"torch\.cuda\.\w+Tensor"]))
FAILS = (
    'On an NPU, an Intel GPU, a Mac or a CPU this fails: "Torch not compiled with CUDA enabled".'
)
IS_IGNORED = "On any other accelerator this is ignored, so the precision is not what was meant."
HARMFUL = {Use.FAILS, Use.IGNORED, Use.NAMED}


def _harmful_uses(node: ast.expr, context: Context) -> set[Use]:
    """Those of a literal that is used as it stands, where there may be no CUDA. Else none."""
    uses = context.uses_of(node)
    if not uses & HARMFUL or Use.REPLACED in uses or is_one_choice(node, context.file):
        return set()
    return uses if context.runs(node) and not context.is_unused_default(node) else set()


def _literal(node: ast.Constant, uses: set[Use], context: Context) -> Found:
    whole = context.file.parents[node]
    return context.hit(
        HARDCODED_DEVICE,
        whole if isinstance(whole, ast.JoinedStr) else node,
        '"cuda" is hard-coded as the device',
        IS_IGNORED if uses & HARMFUL == {Use.IGNORED} else FAILS,
        "Use dormant.accelerator_type(), or the device of a tensor that is at hand.",
        device_fixes.for_literal(node, uses, context),
    )


def is_used_as_device(call: ast.Call, context: Context) -> bool:
    """For a call of `current_device()`, whose result may also serve as a plain number."""
    uses = context.uses_of(call)
    return Use.FAILS in uses or (Use.NAMED in uses and Use.ASKED_ABOUT not in uses)


def _current_device(call: ast.Call, context: Context) -> Found:
    help = "Use dormant.accelerator_device()."
    if context.file.runs_at_import(call):  # an index that is kept would outlive `set_device`
        help = "Use dormant.accelerator_type(). It has no index, so it follows set_device()."
    message = "torch.cuda.current_device() is used as the device"
    fix = device_fixes.for_current_device(call, context)
    return context.hit(HARDCODED_DEVICE, call, message, FAILS, help, fix)


def _is_applied(node: ast.AST, file: File) -> bool:
    parent = file.parents[node]
    is_cast = isinstance(parent, ast.Call) and last_name(parent).endswith("type")
    is_called = getattr(parent, "func", None) is node
    return is_cast or is_called or node in getattr(parent, "decorator_list", ())


def _is_torchs_method(call: ast.Call, context: Context) -> bool:
    """And no function of that name in another library's module, as in `tvm.target.cuda()`."""
    if any(keyword.arg not in METHOD_KEYWORDS for keyword in call.keywords):
        return False
    package = context.file.origin(call.func).partition(".")[0]
    return not is_foreign(call, context.file) and package not in BUILT_ON_TORCH


def _method(call: ast.Call, method: ast.Attribute, context: Context) -> Found:
    fix = device_fixes.for_method(call, method, context)
    return context.hit(HARDCODED_DEVICE, call, NAMES_CUDA, FAILS, USE_TO, fix)


def _old_spelling(node: ast.expr, name: str, context: Context) -> Found:
    message = f"{name} has CUDA built into its name"
    if name not in AMP:
        help = "Use torch.tensor() or torch.empty(), with device=dormant.accelerator_type()."
        return context.hit(HARDCODED_DEVICE, node, message, FAILS, help, None)
    function, keyword = AMP[name]
    help = f"Use torch.{function}({keyword}dormant.accelerator_type())."
    fix = device_fixes.for_amp(node, context)
    return context.hit(HARDCODED_DEVICE, node, message, IS_IGNORED, help, fix)


def hardcoded_devices(context: Context) -> Iterator[Found]:
    file = context.file
    for node in context.nodes:
        match node:
            case ast.Constant(str(text)) if CUDA_NAME.fullmatch(text):
                if uses := _harmful_uses(node, context):
                    yield _literal(node, uses, context)
            case ast.Constant(str(name)) if OLD_SPELLING.fullmatch(name):
                if _is_applied(node, file) and context.runs(node):
                    yield _old_spelling(node, name, context)
            case ast.Call(ast.Attribute(_, "cuda") as method):
                if _is_torchs_method(node, context) and context.runs(node):
                    yield _method(node, method, context)
            case ast.Call(function) if file.origin(function) == CURRENT_DEVICE:
                if is_used_as_device(node, context) and _harmful_uses(node, context):
                    yield _current_device(node, context)
            case ast.Call(_, [ast.Attribute(_, "cuda") as method, *_]) if last_name(node) in MAPS:
                if file.origin(method) in METHODS and context.runs(method):
                    yield context.hit(HARDCODED_DEVICE, method, NAMES_CUDA, FAILS, USE_TO, None)
            case ast.Attribute() | ast.Name() if OLD_SPELLING.fullmatch(name := file.origin(node)):
                is_used = _is_applied(node, file) and not is_for_an_old_torch(node, file)
                if is_used and context.runs(node):
                    yield _old_spelling(node, name, context)


def hardcoded_backends(context: Context) -> Iterator[Found]:
    for node in context.nodes:
        is_nccl = is_literal(node) and (text_of(node) or last_name(node)).lower() == "nccl"
        if is_nccl and isinstance(node, ast.expr) and (uses := _harmful_uses(node, context)):
            is_part = (
                isinstance(context.file.parents[node], ast.JoinedStr) or text_of(node) == "NCCL"
            )
            edit = context.replace(node, DISTRIBUTED_BACKEND)
            yield context.hit(
                HARDCODED_BACKEND,
                node,
                "NCCL is hard-coded as the backend",
                "NCCL needs CUDA, so the process group cannot be made on any other machine.",
                "Use dormant.distributed_backend().",
                None
                if is_part
                else Fix((edit,), is_sure_to_fail(uses, context), context.is_spent(node)),
            )
