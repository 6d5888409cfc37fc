"""Whether "cuda" or "nccl" is only one of the names that the code chooses from."""

import ast

from ...calls.portability import PORTABLE
from ..reading.syntax import last_name, nested_statements, text_of, words_in
from . import spelling
from .file import File


def _offers_another(node: ast.AST | None) -> bool:
    """Whether it is, assigns or returns the name of another device or backend."""
    match node:
        case ast.Assign(value=inner) | ast.AnnAssign(value=inner) | ast.Return(inner):
            return _offers_another(inner)
        case ast.JoinedStr([inner, *_]):
            return _offers_another(inner)
        case ast.Call(_, [inner, *_]) if last_name(node) == "device":
            return _offers_another(inner)
        case ast.Expr(ast.Call(_, args, keywords)):
            given = *args, *(keyword.value for keyword in keywords)
            return any(spelling.OTHER_BACKEND.matches(text_of(n)) for n in given)
        case ast.If() | ast.IfExp():
            return any(map(_offers_another, ast.iter_child_nodes(node)))
        case ast.Subscript(_, key) | ast.Call(ast.Attribute(_, "get"), [key, *_]):
            return spelling.DEVICE.matches(last_name(key))  # a table, by the kind of device
        case ast.Attribute(_, name):
            return spelling.OTHER_BACKEND.matches(name.lower())
    return spelling.is_alternative(text_of(node).partition(":")[0])


def _targets(node: ast.AST) -> list[str] | None:
    if isinstance(node, (ast.Return, ast.Expr)):
        return [last_name(node.value) if isinstance(node, ast.Expr) else "return"]
    if isinstance(node, ast.Assign):
        return list(map(ast.unparse, node.targets))
    return [ast.unparse(node.target)] if isinstance(node, ast.AnnAssign) else None


def _is_open(choice: ast.IfExp, arm: ast.AST) -> bool:
    """Whether its other arm is free to be any device. In `d if d else "cuda"`, it is a default."""
    other = words_in([choice.orelse if arm is choice.body else choice.body])
    is_default = other <= words_in([choice.test]) or ast.unparse(choice.test).endswith(" None")
    return not is_default and not any(map(spelling.CUDA.matches, other))


def _is_last_resort(statement: ast.stmt, file: File) -> bool:
    """Whether it handles a failure to read the same variable off a tensor."""
    handler = file.parents[statement]
    attempts = getattr(file.parents.get(handler), "body", ())
    return isinstance(handler, ast.ExceptHandler) and any(
        _targets(attempt) == _targets(statement)
        and any(getattr(part, "attr", "") == "device" for part in ast.walk(attempt))
        for attempt in attempts
    )


def is_one_choice(node: ast.AST, file: File) -> bool:
    for parent, child in file.ancestry(node):
        if isinstance(parent, ast.IfExp) and child is node and _is_open(parent, child):
            return True
        if isinstance(parent, (ast.IfExp, ast.BoolOp, ast.Tuple, ast.List, ast.Set)):
            others = [other for other in ast.iter_child_nodes(parent) if other is not child]
            if any(map(_offers_another, others)):
                return True
        elif isinstance(parent, ast.With):
            return any(map(spelling.is_alternative, words_in(parent.items)))
        elif isinstance(parent, ast.stmt):
            # On another branch its function gives the same variable, or returns, another name.
            statements = nested_statements(getattr(file.scope_of(parent), "body", ()))
            beside = set(file.block_of(parent))
            return _is_last_resort(parent, file) or any(
                _offers_another(other) and _targets(other) == _targets(parent)
                for other in statements
                if other not in beside
            )
    return False


def is_for_an_old_torch(node: ast.AST, file: File) -> bool:
    """Whether it is in one arm of a choice whose other arm has the portable spelling."""
    for parent, child in file.ancestry(node):
        if isinstance(parent, (ast.If, ast.IfExp, ast.Try)):
            arms = (getattr(parent, field, []) for field in ("body", "orelse", "handlers"))
            blocks = (arm if isinstance(arm, list) else [arm] for arm in arms)
            nodes = (top for block in blocks if child not in block for top in block)
            return any(file.origin(n).startswith(PORTABLE) for top in nodes for n in ast.walk(top))
    return False
