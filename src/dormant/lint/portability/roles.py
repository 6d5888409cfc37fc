"""What a value is used as: a device, a backend, or neither."""

import ast
import re
from typing import NamedTuple

from ..reading.syntax import FUNCTIONS, last_name, split_words, text_of, words_in
from .file import File
from .questions import names_cuda


class Role(NamedTuple):
    names: re.Pattern[str]  # of the parameters, variables and keys that hold one
    positions: dict[str, int]  # the functions that take one without a keyword


DEVICE = Role(
    re.compile(r"(?i)(?:.*_)?(?:device(?:_type|_name|_str|_map)?|dev|map_location)"),
    {
        **dict.fromkeys(("to", "to_empty", "device", "set_default_device", "Generator"), 0),
        **dict.fromkeys(("autocast", "GradScaler", "init_device_mesh", "DeviceMesh"), 0),
        **dict.fromkeys(("is_autocast_enabled", "get_autocast_dtype", "get_device_module"), 0),
        **dict.fromkeys(("load", "load_file"), 1),
    },
)
BACKEND = Role(
    re.compile(r"(?i)(?:.*_)?backend(?:_name)?"),
    {"init_process_group": 0, "init_distributed": 0, "Backend": 0, "new_group": 2},
)
# To these, "cuda" names a kernel or a platform of their own, and not torch's device.
OTHER_USES = re.compile(
    r"(?:^|[._])(?:register\w*|impl|custom_op|param|parametrize|fixture|assert\w*|skip\w*)$"
    r"|(?:fork_rng|export_memory_timeline)$"
    r"|^(?:xgboost|lightgbm|catboost|tvm|warp|paddle|cupy|jax|onnxruntime|ctranslate2"
    r"|faster_whisper|taichi|cv2|mxnet|torch\.cuda)\."
)
HAS_A_DEVICE = {"model", "module", "tensor", "weight", "param"}


def whole_value(node: ast.AST, file: File) -> ast.AST:
    """The largest expression that may still have this one's value, or starts with its text."""
    for parent, child in file.ancestry(node):
        match parent:
            case ast.JoinedStr([first, *_]) | ast.BinOp(first) if first is child:
                node = parent
            case ast.Attribute(_, "format") | ast.BoolOp(ast.Or()):
                node = parent
            case ast.Call(ast.Attribute(_, "format") as method) if method is child:
                node = parent
            case ast.IfExp(test) if test is not child:
                node = parent
            case _:
                break
    return node


def _lists_choices(parameter: ast.arg) -> bool:
    """As `device: Literal["cpu", "cuda"]` does. Its default may have to be one of them."""
    return last_name(getattr(parameter.annotation, "value", None)) == "Literal"


def holder_of(node: ast.AST, file: File) -> tuple[str, ast.expr | None]:
    """The name of the variable or parameter that is given this value, and the variable's node."""
    match file.parents.get(node):
        case ast.Assign([target, *_]) | ast.AnnAssign(target) | ast.NamedExpr(target):
            key = text_of(target.slice) if isinstance(target, ast.Subscript) else ""
            return key or last_name(target), None if key else target
        case ast.arguments() as signature:
            if getattr(file.parents[signature], "name", "").startswith("register"):
                return "", None  # the key of a table
            positional = [*signature.posonlyargs, *signature.args]
            pairs = [
                *zip(reversed(positional), reversed(signature.defaults), strict=False),
                *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
            ]
            names = (p.arg for p, default in pairs if default is node and not _lists_choices(p))
            return next(names, ""), None
    return "", None


def _parameter(call: ast.Call, index: int, file: File) -> str:
    """The name of a positional parameter, of a function in this file."""
    if not isinstance(call.func, ast.Name):
        return ""
    for function in file.module.binders.get(call.func.id, ()):
        if isinstance(node := file.module.outline.opened(function), ast.FunctionDef):
            parameters = node.args.args
            return parameters[index].arg if index < len(parameters) else ""
    return ""


def _is_other_use(call: ast.Call, file: File) -> bool:
    return OTHER_USES.search(file.origin(call.func) or last_name(call)) is not None


def is_passed_as(role: Role, node: ast.AST, file: File) -> bool:
    match parent := file.parents.get(node):
        case ast.keyword(name) if isinstance(call := file.parents[parent], ast.Call):
            if name == "default" and last_name(call) in ("add_argument", "option"):
                flags = (text_of(a).lstrip("-").replace("-", "_") for a in call.args)
                has_choices = any(keyword.arg == "choices" for keyword in call.keywords)
                return any(map(role.names.fullmatch, flags)) and not has_choices
            if name == "default" and last_name(call).lower() == "field":
                return bool(role.names.fullmatch(holder_of(call, file)[0]))
            return bool(role.names.fullmatch(name or "")) and not _is_other_use(call, file)
        case ast.Call(_, args) if isinstance(node, ast.expr) and node in args:
            index = args.index(node)
            if last_name(parent) == "getattr" and words_in(args[:1]) & HAS_A_DEVICE:
                return False  # a last resort
            if index and last_name(parent) in ("get", "pop", "setdefault", "getattr", "getenv"):
                return bool(role.names.fullmatch(text_of(args[index - 1])))
            if role.positions.get(last_name(parent)) == index:
                user = file.parents[parent]
                user = file.parents[user] if last_name(user) == "type" else user
                is_compared = isinstance(user, ast.Compare)
                return not is_compared and not _is_other_use(parent, file)
            return bool(role.names.fullmatch(_parameter(parent, index, file)))
        case ast.Dict(keys, values) if isinstance(node, ast.expr) and node in values:
            is_map = role is DEVICE and "device_map" in (
                holder_of(parent, file)[0],
                getattr(file.parents[parent], "arg", ""),
            )
            return is_map or bool(role.names.fullmatch(text_of(keys[values.index(node)])))
    return False


def serves_as(role: Role, node: ast.AST, file: File) -> bool:
    value = whole_value(node, file)
    if is_passed_as(role, value, file):
        return True
    if isinstance(file.parents.get(value), ast.Return):
        function = file.scope_of(value)
        return isinstance(function, FUNCTIONS) and bool(role.names.fullmatch(function.name))
    name, target = holder_of(value, file)
    # `NCCL_BACKEND = "nccl"` only gives the word a name.
    if role.names.fullmatch(name) and not (name.isupper() and names_cuda(split_words(name))):
        return True
    uses = file.uses_of(target) if name and target else ()
    return any(is_passed_as(role, whole_value(use, file), file) for use in uses)
