"""Reads a condition: whether it is a test for CUDA, and whether an import gets past it."""

import ast
import operator
import re
from collections.abc import Iterable, Iterator

from ..calls.spellings import BUILD_TESTS, CUDA_TESTS, WAIT_FOR_A_START
from ..source_files import last_name
from ..source_files.syntax import key_of, text_of, words_in
from . import spelling
from .scope import Binding, Scope, common_origin
from .summary import OWN, UNKNOWN, Branch, Context, Doubt, Guard, Joined, Named, Value

CUDA_TEXT = re.compile(r"(?i)(?:cuda|nccl)\b.*|gpu")
# These are true only if what they are given is.
TRANSPARENT = {"bool", "int", "len", "range", "list", "enumerate", "any", "all", "min"}
ORDERINGS = {ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Lt: operator.lt, ast.LtE: operator.le}
SAME, DIFFERENT = (ast.Eq, ast.Is, ast.In), (ast.NotEq, ast.IsNot, ast.NotIn)


def join(needs_all: bool, guards: Iterable[Guard]) -> Guard:
    """Return the `and` of the guards if `needs_all`, or else their `or`, simplified."""
    parts: dict[Guard, None] = {}
    for guard in guards:
        if guard is (not needs_all):
            return guard
        if isinstance(guard, Joined) and guard.needs_all == needs_all:
            parts |= dict.fromkeys(guard.parts)
        elif guard is not needs_all:
            parts[guard] = None
    return Joined(needs_all, tuple(parts)) if len(parts) > 1 else next(iter(parts), needs_all)


def any_of(*guards: Guard) -> Guard:
    return join(False, guards)


def _by_spelling(name: str, truth: bool) -> Guard:
    return Named(f"{UNKNOWN}.{name}", truth) if spelling.answer_on_cuda(name) == truth else False


def _by_text(text: str, is_equal: bool) -> Guard:
    """Judge a comparison with a device's name. It may tell what the user chose, as a flag does."""
    is_known = CUDA_TEXT.fullmatch(text) or spelling.ACCELERATOR.fullmatch(text.lower())
    return _by_spelling(re.split(r"\W", text)[0], is_equal) if is_known else False


def _by_origin(origin: str, truth: bool) -> Guard:
    if origin.startswith("torch."):
        return any_of(*(_by_text(part, False) for part in origin.split(".") if not truth))
    if origin.startswith((UNKNOWN, "builtins.")):
        return _by_spelling(origin.rpartition(".")[2], truth)
    return Named(origin, truth)


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr, truth: bool, scope: Scope) -> Guard:
    """Return whether a comparison has this truth value only where there is CUDA."""
    match right:
        case ast.Call(_, [first, *_]) if text_of(first):
            return _comparison(left, op, first, truth, scope)
        case ast.Tuple(items) | ast.List(items) | ast.Set(items) if any(map(text_of, items)):
            return join(True, (_comparison(left, op, item, truth, scope) for item in items))
        case ast.Constant(str(text)) | ast.Attribute(_, "CUDA" | "NCCL" | "GPU" | "NPU" as text):
            is_equal = isinstance(op, SAME) == truth
            is_device_type = text == "cuda" and key_of(left) == "type"
            return (is_equal and is_device_type) or _by_text(text, is_equal)
        case ast.Constant(int() | None as number):
            # With no device a count is 0, and an index is -1.
            absent = -1 if number == 0 and isinstance(op, (ast.GtE, ast.Lt)) else 0
            without = (absent == (number or 0)) == isinstance(op, SAME)
            if type(op) in ORDERINGS:
                without = ORDERINGS[type(op)](absent, number or 0)
            if truth != without or not number:
                return shows_cuda(left, truth != without, scope)
        case ast.UnaryOp(ast.USub()) if isinstance(op, (ast.Eq, ast.LtE)) != truth:
            return shows_cuda(left, True, scope)
        case _ if isinstance(left, ast.Constant) and not isinstance(right, ast.Constant):
            mirrored = {ast.Lt: ast.Gt(), ast.LtE: ast.GtE(), ast.Gt: ast.Lt(), ast.GtE: ast.LtE()}
            return _comparison(right, mirrored.get(type(op), op), left, truth, scope)
    return False


def shows_cuda(node: ast.expr, truth: bool, scope: Scope) -> Guard:
    """Return whether an expression has this truth value only where there is CUDA."""
    match node:
        case ast.Call(ast.Name(name), given) if name in TRANSPARENT:
            return any_of(*(shows_cuda(getattr(one, "elt", one), truth, scope) for one in given))
        case ast.Call(_, [first]) if last_name(node) in ("startswith", "is_available"):
            return _by_text(text_of(first), truth)
        case ast.Call(ast.Name("hasattr"), [_, name]) if not truth:
            return _by_text(text_of(name), False)
        case ast.Call() | ast.Subscript() if key := key_of(node):
            return _by_spelling(key, truth)
        case ast.Call(function):
            origin = scope.origin(function)
            return truth if origin in CUDA_TESTS else _by_origin(origin, truth)
        case ast.Name(name) if owner := scope.owner_of(name):
            if owner is scope or owner.parent:  # else it is a global, which may yet be assigned
                # It goes by a name of its own, or guards would double with each variable.
                value, name = merged(owner.bindings[name]), f"{node.lineno}:{node.col_offset}"
                if isinstance(guard := value.guard(truth), bool):
                    return guard
                scope.notes.summary.values[name] = value._replace(origin=UNKNOWN)
            return Named(f"{OWN}.{name}", truth)
        case ast.Name() | ast.Attribute():
            origin = scope.origin(node)
            is_sure = origin.endswith((".is_cuda", "torch.version.hip"))
            return truth if is_sure else _by_origin(origin, truth)
        case ast.UnaryOp(ast.Not(), operand):
            return shows_cuda(operand, not truth, scope)
        case ast.BoolOp(op, values):
            needs_all = isinstance(op, ast.Or) == truth
            return join(needs_all, (shows_cuda(value, truth, scope) for value in values))
        case ast.Compare(left, [comparison], [right]):
            return _comparison(left, comparison, right, truth, scope)
        case ast.IfExp(test, body, orelse) if _is_never(orelse, truth):
            return any_of(shows_cuda(test, True, scope), shows_cuda(body, truth, scope))
    return False


def _is_never(node: ast.expr | None, truth: bool) -> bool:
    """Return True if the node is a literal that has the other truth value."""
    if isinstance(node, (ast.List, ast.Tuple)):
        return bool(node.elts) != truth
    return isinstance(node, ast.Constant) and bool(node.value) != truth


def binding_of(name: str, node: ast.expr | None, context: Context, scope: Scope) -> Binding:
    """Return what a variable holds once it is given this expression, or an unknown one."""
    if_true, if_false = _by_spelling(name, True), _by_spelling(name, False)
    if node and (if_true or if_false) and "torch" in words_in([node]):
        if_true = if_false = False  # what torch is asked counts, whatever the answer is called
    if node and (context.guard or not isinstance(node, ast.Constant)):
        if_true = any_of(if_true, context.guard, shows_cuda(node, True, scope))
        if_false = any_of(if_false, context.guard, shows_cuda(node, False, scope))
    return Binding(Value(scope.origin(node), if_true, if_false), node, context)


def merged(bindings: list[Binding]) -> Value:
    """Return what a name holds after any one of these."""
    if len(bindings) == 1:
        return bindings[0].value
    sides = (
        [b.value.guard(t) for b in bindings if not _is_never(b.node, t)] for t in (True, False)
    )
    return Value(common_origin(bindings), *(bool(side) and join(True, side) for side in sides))


def conjuncts(node: ast.expr, truth: bool) -> Iterator[tuple[ast.expr, bool]]:
    """Yield the parts of a condition that must all have the truth value given with each."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from conjuncts(node.operand, not truth)
    elif isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) == truth:
        for value in node.values:
            yield from conjuncts(value, truth)
    else:
        yield node, truth


def _doubt(part: ast.expr, truth: bool, scope: Scope) -> tuple[Doubt, str]:
    """Return how far this part of a condition is from holding at import, and any option in it."""
    is_positive = truth != (isinstance(part, ast.Compare) and isinstance(part.ops[0], DIFFERENT))
    # A singleton or a cache tests a private attribute, which is unset the first time.
    is_unset = truth == isinstance(part, ast.Compare)
    if is_unset and getattr(getattr(part, "left", part), "attr", "").startswith("_"):
        return Doubt.TESTED, ""
    if _is_never(value := scope.assigned(part), truth) or scope.is_from_parameter(part):
        return Doubt.VALUES, ""
    nodes = scope.sources(value)
    if "__main__" in map(text_of, nodes):
        return Doubt.MAIN if is_positive else Doubt.CERTAIN, ""
    called = {scope.origin(node.func) for node in nodes if isinstance(node, ast.Call)}
    if is_positive and called & WAIT_FOR_A_START:
        return Doubt.NEVER, ""
    if is_positive and not {"environ", "getenv"}.isdisjoint(map(key_of, nodes)):
        return Doubt.OPTION, next(filter(str.isupper, map(text_of, nodes)), "the environment")
    is_of_the_build = truth and any(scope.origin(node) in BUILD_TESTS for node in nodes)
    return Doubt.CERTAIN if is_of_the_build and not called & CUDA_TESTS else Doubt.TESTED, ""


def enter(context: Context, branch: Branch, guard: Guard = False) -> Context:
    """Return the context inside a branch."""
    branches, block = (*context.branches, branch), (*context.block, branch)
    return context._replace(guard=any_of(context.guard, guard), branches=branches, block=block)


def assume(test: ast.expr, truth: bool, context: Context, scope: Scope) -> Context:
    """Return the context of what runs only if a condition has this truth value."""
    parts = list(conjuncts(test, truth))
    doubt, option = max(_doubt(part, holds, scope) for part, holds in parts)
    lacks_cuda = any_of(*(shows_cuda(part, not holds, scope) for part, holds in parts))
    branch = Branch((test.lineno, test.col_offset), truth, doubt, option, lacks_cuda)
    return enter(context, branch, shows_cuda(test, truth, scope))
