"""Whether "cuda" or "nccl" is only one of the names that the code chooses from."""

import ast

from ..reading.outline import nested_statements
from .file import File, last_name, text_of, words_in
from .guards import ALTERNATIVES, OTHER_BACKENDS, Guards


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
        case ast.Attribute(_, name):
            return name.lower() in OTHER_BACKENDS
    return text_of(node).partition(":")[0] in ALTERNATIVES


def _targets(node: ast.AST) -> list[str] | None:
    if isinstance(node, (ast.Return, ast.Expr)):
        return [type(node).__name__]
    if isinstance(node, ast.Assign):
        return list(map(ast.unparse, node.targets))
    return [ast.unparse(node.target)] if isinstance(node, ast.AnnAssign) else None


def is_one_choice(node: ast.AST, file: File) -> bool:
    for parent, child in file.ancestry(node):
        if isinstance(parent, (ast.IfExp, ast.Tuple, ast.List, ast.Set)):
            if any(_offers_another(n) for n in ast.iter_child_nodes(parent) if n is not child):
                return True
            if "accelerator" in words_in([parent]) - words_in([child]):
                return True  # the fallback for a torch that cannot be asked
        elif isinstance(parent, ast.With):
            return not ALTERNATIVES.isdisjoint(words_in(parent.items))
        elif isinstance(parent, ast.stmt):
            # Elsewhere its function gives the same variable, or returns, another name.
            others = nested_statements(getattr(file.scope_of(parent), "body", ()))
            targets = _targets(parent)
            return any(_offers_another(n) and _targets(n) == targets for n in others)
    return False


def is_replaced_without_cuda(name: str, scope: ast.AST, guards: Guards) -> bool:
    """As in `if device == "cuda" and not torch.cuda.is_available(): device = "cpu"`."""
    tests = (node for node in ast.walk(scope) if isinstance(node, (ast.If, ast.IfExp)))
    return any(
        words_in([node.test]) & {"available", "count"}
        and guards.outcomes(node.test)
        and name in map(last_name, ast.walk(node))
        and words_in([node]) & ALTERNATIVES
        for node in tests
    )
