"""What becomes of a value that names CUDA or NCCL, where it is read."""

import ast
from enum import Enum, auto

from ...calls.portability import (
    BUILT_ON_TORCH,
    NAMES_A_DEVICE,
    NAMES_NO_DEVICE,
    PLACES_DATA,
    SETS_PRECISION,
)
from ...calls.spellings import BACKEND_POSITIONS
from ..reading.syntax import FUNCTIONS, last_name, split_words, text_of, words_in
from . import spelling
from .file import File
from .spelling import Spelling

LOOK_UPS = ("get", "pop", "setdefault", "getattr", "getenv")  # a key, and then its default
PLUMBING = ("os", "dataclasses", "functools", "argparse", "click")  # they only hand a value on
BACKEND_PARAMETERS = {name.rpartition(".")[2]: at for name, at in BACKEND_POSITIONS.items()}
BACKEND_PARAMETERS |= {"init_distributed": 0, "Backend": 0}


class Use(Enum):
    FAILS = auto()  # a call of torch's takes it, and raises without CUDA
    MAPS = auto()  # as that, and the call is torch.load, which refuses "cpu:0"
    IGNORED = auto()  # a call of torch's takes it, and does nothing without CUDA
    NAMED = auto()  # it is given to something that is spelled as a device or a backend
    REPLACED = auto()  # the code tests for it, and puts something else in its place
    ASKED_ABOUT = auto()  # it is given to a function of torch.cuda
    SHARED = auto()  # it ends up in a global or an attribute, which other modules may read
    OTHER = auto()


def whole_value(node: ast.AST, file: File) -> ast.AST:
    """The largest expression that may still have this one's value, or starts with its text."""
    for parent, child in file.ancestry(node):
        match parent:
            case ast.JoinedStr([first, *_]) | ast.BinOp(first, ast.Add() | ast.Mod()):
                is_carried = first is child and not isinstance(child, (ast.Call, ast.Name))
            case ast.Attribute(_, "format" | "type") | ast.BoolOp(ast.Or()):
                is_carried = True
            case ast.Call(ast.Attribute(_, "format") as method):
                is_carried = method is child
            case ast.Call(function, [first, *_]):
                is_carried = first is child and file.origin(function) == "torch.device"
            case ast.IfExp(test):
                is_carried = test is not child
            case _:
                is_carried = False
        if not is_carried:
            break
        node = parent
    return node


def holder_of(value: ast.AST, file: File) -> str:
    """The name of the variable or the key that is given this value."""
    match file.parents.get(value):
        case ast.Assign([target, *_]) | ast.AnnAssign(target) | ast.NamedExpr(target):
            return text_of(target.slice) if isinstance(target, ast.Subscript) else last_name(target)
    return ""


def is_only_a_key(variable: str, near: ast.AST, file: File) -> bool:
    """Whether its function does nothing with it but look things up or file them under it."""
    parents = {type(file.parents[read]) for read in file.reads_in(file.unit_of(near), variable)}
    return parents - {ast.Compare} == {ast.Subscript}


def is_foreign(call: ast.Call, file: File) -> bool:
    """For a callee with no source: whether it is imported from a package that is not torch's."""
    package = file.origin(call.func).partition(".")[0]
    return package not in ("", "torch", *PLUMBING, file.module.package, *BUILT_ON_TORCH)


def _named(role: Spelling, *names: str) -> set[Use]:
    return {Use.NAMED if any(map(role.matches, names)) else Use.OTHER}


def _as_a_default(value: ast.AST, call: ast.Call, role: Spelling, file: File) -> set[Use] | None:
    """Of an option, a field or a look-up."""
    function, keyword = last_name(call), getattr(file.parents[value], "arg", "")
    if keyword == "default" and function in ("add_argument", "option"):
        options = {other.arg: other.value for other in call.keywords}
        offered = split_words(text_of(options.get("help")))
        if "choices" in options or any(map(spelling.is_alternative, offered)):
            return {Use.OTHER}
        return _named(role, *(text_of(flag).lstrip("-").replace("-", "_") for flag in call.args))
    if keyword == "default" and function.lower() == "field":
        return _named(role, holder_of(call, file))
    if function in LOOK_UPS and len(call.args) > 1 and call.args[-1] is value:
        is_last_resort = any(map(spelling.MODEL.matches, words_in(call.args[:-2])))
        return _named(role, "" if is_last_resort else text_of(call.args[-2]))
    return None


def as_an_argument(value: ast.AST, call: ast.Call, role: Spelling, file: File) -> set[Use]:
    """Of a function that is not followed."""
    if (default := _as_a_default(value, call, role, file)) is not None:
        return default
    function, origin = last_name(call), file.origin(call.func)
    keyword = getattr(file.parents[value], "arg", None) or ""
    position = next((index for index, given in enumerate(call.args) if given is value), -1)

    def takes_it(positions: dict[str, int]) -> bool:
        return function in positions and (positions[function] == position or role.matches(keyword))

    if is_foreign(call, file) or origin.startswith(NAMES_NO_DEVICE):
        return {Use.OTHER, Use.ASKED_ABOUT} if origin.startswith("torch.cuda.") else {Use.OTHER}
    is_torchs = origin.startswith("torch.")
    if role is spelling.BACKEND:
        if takes_it(BACKEND_PARAMETERS):
            return {Use.FAILS if origin in BACKEND_POSITIONS else Use.NAMED}
        return _named(role, "" if keyword == "backend" and function != "dict" else keyword)
    if takes_it(SETS_PRECISION):
        return {Use.IGNORED}
    if origin == "torch.load" and takes_it(PLACES_DATA):
        return {Use.FAILS, Use.MAPS}
    is_method = not origin and isinstance(call.func, ast.Attribute)
    if takes_it(PLACES_DATA):
        return {Use.FAILS if is_torchs or (is_method and function.startswith("to")) else Use.NAMED}
    if takes_it(NAMES_A_DEVICE):
        return {Use.NAMED}
    if keyword == "device" and (is_torchs or (is_method and function.startswith("new_"))):
        return {Use.FAILS}
    return _named(role, keyword)


def elsewhere_in_a_statement(value: ast.AST, role: Spelling, file: File) -> set[Use]:
    """Anywhere but as an argument. A variable counts only once it is known what it ends up as."""
    match parent := file.parents[value]:
        case ast.Assign([ast.Name() | ast.Attribute(), *_]) | ast.AnnAssign() | ast.arguments():
            return set()
        case ast.Compare(_, [ast.Is() | ast.IsNot()]):
            return set()
        case ast.Assign():
            return _named(role, holder_of(value, file))
        case ast.Return() if isinstance(function := file.scope_of(value), FUNCTIONS):
            return {Use.OTHER} | _named(role, function.name)
        case ast.Dict(keys, values) if isinstance(value, ast.expr) and value in values:
            is_map = "device_map" in (
                holder_of(parent, file),
                getattr(file.parents[parent], "arg", ""),
            )
            return _named(role, "device" if is_map else text_of(keys[values.index(value)]))
    return {Use.OTHER}
