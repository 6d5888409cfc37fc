"""Whether "cuda" or "nccl" is only one of the names that the code chooses from."""

import ast

from ..reading.syntax import last_name, nested_statements, text_of, words_in
from .file import File
from .guards import Guards, block_of
from .questions import ALTERNATIVES, OTHER_BACKENDS, names_cuda

PORTABLE = ("torch.amp.", "torch.autocast", "torch.accelerator.", "torch.Stream", "torch.Event")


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
            return any(text_of(n) in OTHER_BACKENDS for n in (*args, *(k.value for k in keywords)))
        case ast.If() | ast.IfExp():
            return any(map(_offers_another, ast.iter_child_nodes(node)))
        case ast.Subscript(_, key) | ast.Call(ast.Attribute(_, "get"), [key, *_]):
            return last_name(key) == "device_type"  # a table, by the kind of device
        case ast.Attribute(_, name):
            return name.lower() in OTHER_BACKENDS
    return text_of(node).partition(":")[0] in ALTERNATIVES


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
    return not is_default and not names_cuda(other)


def _looks_for_one(nodes: list[ast.AST]) -> bool:
    words = words_in(nodes)
    return "accelerator" in words or {"available", "device"} <= words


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
            if isinstance(parent, (ast.IfExp, ast.BoolOp)) and _looks_for_one(others):
                return True  # the fallback for a torch that cannot be asked
        elif isinstance(parent, ast.With):
            return not ALTERNATIVES.isdisjoint(words_in(parent.items))
        elif isinstance(parent, ast.stmt):
            # On another branch its function gives the same variable, or returns, another name.
            statements = nested_statements(getattr(file.scope_of(parent), "body", ()))
            beside = getattr(file.parents[parent], block_of(file.parents[parent], parent)[0], ())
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
            own = block_of(parent, child)[0] or "handlers"
            arms = (getattr(parent, f, []) for f in {"body", "orelse", "handlers"} - {own})
            nodes = (top for arm in arms for top in (arm if isinstance(arm, list) else [arm]))
            return any(file.origin(n).startswith(PORTABLE) for top in nodes for n in ast.walk(top))
    return False


def _counts_devices(choice: ast.If | ast.IfExp) -> bool:
    """In its own test, or in one that is nested in it."""
    tests = (node.test for node in ast.walk(choice) if isinstance(node, (ast.If, ast.IfExp)))
    return bool(words_in(tests) & {"available", "count"})


def is_replaced_without_cuda(name: str, scope: ast.AST, guards: Guards) -> bool:
    """As in `if device == "cuda" and not torch.cuda.is_available(): device = "cpu"`."""
    tests = (node for node in ast.walk(scope) if isinstance(node, (ast.If, ast.IfExp)))
    return any(
        _counts_devices(node)
        and guards.outcomes(node.test)
        and name in map(last_name, ast.walk(node))
        and words_in([node]) & ALTERNATIVES
        for node in tests
    )


def has_to_be_cuda(name: str, scope: ast.AST, guards: Guards) -> bool:
    """As in `assert device.type == "cuda"`, by which the function refuses any other."""
    return any(name in map(last_name, ast.walk(node.test)) for node in guards.refusals_in(scope))
