"""Finds tests for CUDA that send other accelerators down the CPU's branch, by their two arms."""

import ast
from collections.abc import Sequence

from ...calls.portability import GO_WITH_A_MOVE
from ...rules import cuda_only_test, cuda_or_cpu
from ...source_files import last_name
from ...source_files.syntax import inside, key_of, text_of, words_in
from .. import spelling
from ..conditions import conjuncts, shows_cuda
from ..fixes.edits import ACCELERATOR_TYPE, Edit, Fix
from ..scope import Scope, Site
from ..summary import Use

Arm = Sequence[ast.AST]


def _arms(choice: ast.AST, truth: bool, scope: Scope) -> tuple[Arm, Arm]:
    """Return what runs if the test has this truth value, and what runs if it has not."""
    yes, no = getattr(choice, "body", []), getattr(choice, "orelse", [])
    block = getattr(scope.parents[choice], "body", [])
    if isinstance(choice, ast.IfExp):
        yes, no = [yes], [no]
    elif not no and isinstance(yes[-1], (ast.Return, ast.Raise, ast.Continue)) and choice in block:
        no = block[block.index(choice) + 1 :]
    return (yes, no) if truth else (no, yes)


def _actions(arm: Arm) -> set[str]:
    """Return the names of an arm's calls. A `.to()` goes by where it moves a tensor, if it does."""
    names = set()
    for call in (node for node in inside(arm) if isinstance(node, ast.Call)):
        words = words_in([*call.args, *call.keywords]) if last_name(call) == "to" else set()
        name = "torch.device" if last_name(call) == "device" else last_name(call)
        names.add(min(words & {"cpu", "cuda", "device"}, default=name))
    return names


def _offers_others(nodes: Arm) -> bool:
    """Return True if the code names an accelerator other than CUDA."""
    return any(map(spelling.ACCELERATOR.fullmatch, words_in(nodes)))


def _only_moves(on_cuda: Arm, elsewhere: Arm) -> bool:
    """Return True if all that the arms do about devices is to move tensors to or from the CPU."""
    here, there = _actions(on_cuda) - GO_WITH_A_MOVE, _actions(elsewhere) - GO_WITH_A_MOVE
    if any(isinstance(getattr(node, "value", None), ast.Constant) for node in on_cuda):
        return False  # it sets a flag, for something that only CUDA needs
    if there & {"cuda", "device"}:
        # Following a tensor is harmless to repeat. To the CPU and back is a way around a kernel.
        follows = not on_cuda and any(getattr(n, "attr", "") == "device" for n in inside(elsewhere))
        return there <= {"cuda", "device"} and not follows
    return bool(here) and here <= {"cpu", "cuda", "device", "all_reduce", "all_gather", "broadcast"}


def _is_same_on_a_cpu(on_cuda: Arm, elsewhere: Arm) -> bool:
    """Return True if a CPU can take CUDA's arm: the two are alike, or its own raised."""
    match on_cuda, elsewhere:
        case ([ast.Assign([same], move)], []) | ([ast.Call() as move], [ast.expr() as same]):
            if ast.unparse(move) == f"{ast.unparse(same)}.cpu()":
                return True
    is_plain = not any(isinstance(n, (ast.If, ast.IfExp, ast.Try)) for n in inside(elsewhere[:1]))
    return is_plain and "cuda" in _actions(elsewhere[:1])


def _edits(part: ast.expr, scope: Scope) -> tuple[Edit, ...]:
    source, parent = scope.notes.source, scope.parents[part]
    if isinstance(part, ast.Compare):
        return (source.replace(max(part.left, part.comparators[0], key=text_of), ACCELERATOR_TYPE),)
    line, column = end = source.end(part)
    edit = Edit((line, column - len("is_cuda")), end, f"device.type == {ACCELERATOR_TYPE}")
    if isinstance(parent, ast.UnaryOp) and source.end(parent) == end:
        denial = Edit(source.start(parent), source.start(part), "")
        return denial, edit._replace(text=edit.text.replace("==", "!="))
    return (edit,)


def _is_of_a_tensor(part: ast.expr) -> bool:
    if isinstance(part, ast.Compare) and isinstance(part.ops[0], (ast.Eq, ast.NotEq)):
        sides = part.left, part.comparators[0]
        return {text_of(side) or getattr(side, "attr", "") for side in sides} == {"cuda", "type"}
    owner = key_of(getattr(part, "value", None))
    return getattr(part, "attr", "") == "is_cuda" and not spelling.SETTINGS.fullmatch(owner)


def means_any_accelerator(site: Site) -> Use | None:
    """Return a use if this test asks whether a tensor is on CUDA, and means any accelerator."""
    scope = site.scope
    for truth, (part, holds) in ((t, p) for t in (True, False) for p in conjuncts(site.node, t)):
        if not _is_of_a_tensor(part) or shows_cuda(part, holds, scope) is not True:
            continue
        on_cuda, elsewhere = _arms(scope.parents[site.node], truth, scope)
        origins = map(scope.origin, inside([site.node, *on_cuda]))
        is_meant = any(origin.startswith("torch.cuda.") for origin in origins)
        is_meant |= _offers_others([site.node, *elsewhere])
        if is_meant or not _only_moves(on_cuda, elsewhere):
            return None
        if "cuda" in _actions(on_cuda):  # so its arm has to change too
            return site._replace(node=part).use(cuda_only_test.MOVES_TO_CUDA)
        fix = Fix(_edits(part, scope), _is_same_on_a_cpu(on_cuda, elsewhere), is_used_at_once=False)
        return site._replace(node=part).use(cuda_only_test.MOVES, fix)
    return None


def falls_back(site: Site) -> Use | None:
    """Return a use if only CUDA gets a device or mixed precision by this test."""
    scope, choice = site.scope, site.scope.parents[site.node]
    for truth in (True, False):
        on_cuda, elsewhere = _arms(choice, truth, scope)
        if "autocast" in (actions := _actions(on_cuda)):
            wording, is_lost = cuda_or_cpu.PRECISION, "autocast" not in words_in(elsewhere)
        else:
            names_cuda = any(text_of(node).partition(":")[0] == "cuda" for node in inside(on_cuda))
            is_chosen = names_cuda and "cpu" in words_in(elsewhere)
            wording, is_lost = cuda_or_cpu.DEVICE, is_chosen or "cuda" in actions
        is_lost &= not any(isinstance(node, ast.Raise) for node in elsewhere)
        if is_lost and not _offers_others([scope.node if scope.is_function else choice]):
            return site.use(wording)._replace(only_if=shows_cuda(site.node, truth, scope))
    return None
