"""What becomes of a value in the function that makes it."""

import ast

from ...calls.portability import PLACES_DATA
from ...calls.spellings import BACKEND_POSITIONS, FACTORIES
from ...source_files import last_name
from ...source_files.syntax import argument, defaults_of, key_of, text_of, words_in
from .. import spelling
from ..scope import Scope

LOOKUPS = "get", "pop", "getenv", "getattr", "setdefault"  # their last argument is a fallback
OPTIONS = "add_argument", "option", "Option", "field", "Field"  # they are given a default
CHOICES = {"literal", "cpu", "gloo"}  # the words by which an option lists other devices


def call_of(node: ast.AST, scope: Scope) -> ast.Call | None:
    """Return the call that is given this node as an argument."""
    parent = scope.parents.get(node)
    parent = scope.parents[parent] if isinstance(parent, ast.keyword) else parent
    return parent if isinstance(parent, ast.Call) and parent.func is not node else None


def enclosing_value(node: ast.expr, scope: Scope) -> ast.expr:
    """Return the outermost expression that can still be the device that this node names."""
    match parent := scope.parents.get(node):
        case ast.JoinedStr([first, *_]) | ast.BinOp(first) if first is node:
            return enclosing_value(parent, scope)
        case ast.IfExp() | ast.BoolOp(ast.Or()) if getattr(parent, "test", None) is not node:
            return enclosing_value(parent, scope)
        case ast.Attribute(_, "format") if isinstance(call := scope.parents[parent], ast.Call):
            return enclosing_value(call, scope)
        case ast.Call(function) if scope.origin(function) in ("torch.device", "builtins.str"):
            return enclosing_value(parent, scope)
        case ast.Call(function, [owner, *_, last]) if last is node and key_of(function) in LOOKUPS:
            # A model has a device of its own, so its fallback is never taken.
            if key_of(function) != "getattr" or spelling.SETTINGS.fullmatch(key_of(owner)):
                return enclosing_value(parent, scope)
    return node


def assigned_name(value: ast.expr, scope: Scope) -> str:
    """Return the name of the variable, parameter, option or key that is given the value."""
    call = call_of(value, scope)
    match parent := scope.parents.get(value):
        case ast.Assign([target, *_]) | ast.NamedExpr(target):
            return key_of(target)
        case ast.AnnAssign(target, annotation):
            return "" if words_in([annotation]) & CHOICES else key_of(target)
        case ast.arguments():
            parameter = next(p for p, default in defaults_of(parent) if default is value)
            return "" if words_in([parameter]) & CHOICES else parameter.arg
        case ast.keyword("default") if call and last_name(call) in OPTIONS:
            flag = max(map(text_of, call.args), key=len, default="").replace("-", "_")
            return "" if words_in([call]) & CHOICES else flag or assigned_name(call, scope)
        case ast.keyword(str(name)):
            return name
        case ast.Dict(keys, values) if value in values:
            if call_of(parent, scope):  # it is for another library to read
                return assigned_name(parent, scope)
            return text_of(keys[values.index(value)])
    return scope.name.rpartition(".")[2] if isinstance(parent, ast.Return) else ""


def variable_of(value: ast.expr, scope: Scope) -> str:
    """Return the name of the plain variable or parameter that is given the value."""
    match scope.parents.get(value):
        case ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name()) | ast.arguments():
            return "" if (name := assigned_name(value, scope)) in scope.globals else name
    return ""


def reads_of(value: ast.expr, scope: Scope) -> list[ast.expr]:
    """Return the expressions that read the variable which is given the value."""
    reads = scope.reads.get(variable_of(value, scope), ())
    return [enclosing_value(node, scope) for node, _ in reads]


def is_placed(value: ast.expr, scope: Scope) -> bool:
    """Return True if the value goes straight to a call of torch's that raises without CUDA."""
    if (call := call_of(value, scope)) is None:
        return False
    origin, name = scope.origin(call.func), last_name(call)
    if (connects := f"torch.distributed.{name}") in BACKEND_POSITIONS:
        return value is argument(call, BACKEND_POSITIONS[connects], "backend")
    if name in PLACES_DATA and (name.startswith("to") or origin.startswith("torch.")):
        return value is argument(call, PLACES_DATA[name], "device", "device_type", "map_location")
    is_factory = origin.startswith("torch.") and name.removesuffix("_like") in FACTORIES
    return (is_factory or name.startswith("new_")) and value is argument(call, None, "device")


def is_sure_to_fail(value: ast.expr, scope: Scope) -> bool:
    """Return True if all that is done with the value is to pass it to calls that need CUDA."""
    reads = reads_of(value, scope) if scope.is_function else []
    return all(is_placed(read, scope) for read in reads or [value])


def other_operand(call: ast.Call, scope: Scope) -> str:
    """Return the parameter that a call's tensor is combined with, as `x` is in `x + y.cuda()`.

    The two must be on one device, unless `x` is a scalar. So `x` has to be asked for a size.
    """
    name = variable_of(call, scope)
    made = scope.history.get(name, [])
    reads = (
        n for n, context in scope.reads.get(name, ()) if [b.context for b in made] == [context]
    )
    for node in (call, *reads) if last_name(call) in {"cuda", "to", *FACTORIES} else ():
        if isinstance(parent := scope.parents[node], ast.BinOp):
            other = parent.right if parent.left is node else parent.left
            name = other.id if isinstance(other, ast.Name) else ""
            sure = (n for n, context in scope.reads.get(name, ()) if not context.block)
            asked = (ast.unparse(scope.parents.get(scope.parents[n], n)) for n in sure)
            bindings = scope.history.get(name, [])
            if len(bindings) == 1 and bindings[0].is_from_parameter and not bindings[0].node:
                return name if any(spelling.SIZE.match(text, len(name)) for text in asked) else ""
    return ""
