"""The rule cuda-only-test.

What the test means is read off its two arms. It stands for "is on the accelerator" if all that they
do about devices is move tensors between it and the CPU.
"""

import ast
from collections.abc import Iterator, Sequence

from ...rules.cuda_only_test import CUDA_ONLY_TEST
from ..fixing.edits import ACCELERATOR_TYPE, Edit, Fix
from ..outcome import Found
from ..reading.syntax import dotted, last_name, split_words, text_of, words_in
from . import spelling
from .file import File
from .hits import Context
from .uses import Use, holder_of

MOVES = {"cpu", "to", "cuda"}
COLLECTIVES = {"all_reduce", "all_gather", "all_gather_into_tensor", "broadcast", "reduce"}
COLLECTIVES |= {"reduce_scatter", "reduce_scatter_tensor", "barrier", "send", "recv"}
# These go with a move, and work the same on every device.
BYSTANDERS = {"detach", "clone", "contiguous", "numpy", "tolist", "item", "append", "float"}
BYSTANDERS |= {"device", "accelerator_type", "accelerator_device", "current_device"}


def _is_cuda_test(node: ast.AST) -> bool:
    match node:
        case ast.Attribute(_, "is_cuda", ast.Load()):
            return True
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            sides = {text_of(side) or f".{getattr(side, 'attr', '')}" for side in (left, right)}
            return sides == {"cuda", ".type"}
    return False


def _arms(
    node: ast.expr, file: File
) -> tuple[ast.AST, Sequence[ast.AST], Sequence[ast.AST]] | None:
    """The statement that the test decides, what runs on CUDA, and what runs elsewhere."""
    is_positive = not (isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.NotEq))
    for parent, child in file.ancestry(node):
        if isinstance(parent, ast.UnaryOp):
            is_positive = not is_positive
        elif isinstance(parent, ast.IfExp) and child is parent.test:
            yes: Sequence[ast.AST] = [parent.body]
            no: Sequence[ast.AST] = [parent.orelse]
            return (parent, yes, no) if is_positive else (parent, no, yes)
        elif isinstance(parent, ast.If) and child is parent.test:
            yes, no = parent.body, parent.orelse
            if isinstance(parent.body[-1], (ast.Return, ast.Raise, ast.Continue)) and not no:
                block = file.block_of(parent)
                no = block[block.index(parent) + 1 :]
            return (parent, yes, no) if is_positive else (parent, no, yes)
        elif isinstance(parent, ast.comprehension) and child is not parent.iter:
            whole = file.parents[parent]
            yes = [part for part in ast.iter_child_nodes(whole) if isinstance(part, ast.expr)]
            return (parent, yes, []) if is_positive else (parent, [], yes)
        elif not isinstance(parent, ast.BoolOp):
            break
    return None


def _calls(arm: Sequence[ast.AST]) -> list[ast.Call]:
    return [part for node in arm for part in ast.walk(node) if isinstance(part, ast.Call)]


def _is_move(call: ast.Call) -> bool:
    """`.to()` also casts."""
    words = words_in([*call.args, *call.keywords]) | {keyword.arg for keyword in call.keywords}
    is_cast = last_name(call) == "to" and words.isdisjoint({"device", "cpu", "cuda", "accelerator"})
    return last_name(call) in MOVES and not is_cast


def _goes_to_cpu(call: ast.Call) -> bool:
    return last_name(call) == "cpu" or "cpu" in words_in([*call.args, *call.keywords])


def _follows_a_tensor(call: ast.Call) -> bool:
    return any(getattr(argument, "attr", "") == "device" for argument in call.args[:1])


def _means_the_accelerator(on_cuda: Sequence[ast.AST], elsewhere: Sequence[ast.AST]) -> bool:
    parts = [part for node in on_cuda for part in ast.walk(node)]
    flags = [p for p in parts if isinstance(p, ast.Assign) and isinstance(p.value, ast.Constant)]
    moves = [call.func for call in _calls(on_cuda) if _is_move(call)]
    names = (getattr(part, "attr", "") or text_of(part) for part in parts if part not in moves)
    words = words_in(flags).union(*map(split_words, names))  # but not those of `gpu_batch`
    if any(map(spelling.CUDA.matches, words)):
        return False
    cuda_calls, other_calls = _calls(on_cuda), _calls(elsewhere)
    if any(_is_move(call) and not _goes_to_cpu(call) for call in other_calls):
        if not on_cuda and all(map(_follows_a_tensor, filter(_is_move, other_calls))):
            return False  # it only saves a move, which is harmless to repeat
        others = {last_name(call) for call in other_calls} - MOVES - BYSTANDERS
        # Moving to the CPU and back is a way around a kernel that only CUDA has.
        return not others and not any(map(_goes_to_cpu, other_calls))
    called = set(map(last_name, cuda_calls))
    acts = any(map(_is_move, cuda_calls)) or not called.isdisjoint(COLLECTIVES)
    return acts and called <= MOVES | COLLECTIVES | BYSTANDERS


def _is_named_for_the_accelerator(node: ast.expr, file: File) -> bool:
    """As in `on_device = x.is_cuda`, and in `def is_on_accelerator(x): return x.is_cuda`."""
    is_returned = isinstance(file.parents[node], ast.Return)
    name = getattr(file.scope_of(node), "name", "") if is_returned else holder_of(node, file)
    return spelling.ON_THE_ACCELERATOR.matches(name)


def _decides_a_move(node: ast.expr, file: File) -> bool:
    if (arms := _arms(node, file)) is None:
        return False
    choice, on_cuda, elsewhere = arms
    if any(map(spelling.ACCELERATOR.matches, words_in([choice, *elsewhere]))):
        return False
    test = getattr(choice, "test", choice)
    if any(file.origin(part).startswith("torch.cuda.") for part in ast.walk(test)):
        return False
    return _means_the_accelerator(on_cuda, elsewhere)


def _is_same_on_a_cpu(node: ast.expr, context: Context) -> bool:
    """Fixed, a CPU takes CUDA's arm. That is safe if its own arm raised, or the two are alike."""
    _, on_cuda, elsewhere = _arms(node, context.file) or (node, (), ())
    for step in elsewhere:
        call = getattr(step, "value", step)
        while isinstance(call, ast.Call):  # each link of a chain of methods
            given = (*call.args, *(keyword.value for keyword in call.keywords))
            if last_name(call) == "cuda" or any(Use.FAILS in context.uses_of(a) for a in given):
                return True
            call = getattr(call.func, "value", None)
    match on_cuda, elsewhere:
        case [ast.Assign([same], move)], []:
            pass
        case [ast.Call() as move], [ast.expr() as same]:
            pass
        case _:
            return False
    return ast.unparse(move) == f"{ast.unparse(same)}.cpu()"


def _edits(node: ast.expr, context: Context) -> tuple[Edit, ...]:
    if isinstance(node, ast.Compare):
        literal = node.left if text_of(node.left) else node.comparators[0]
        return (context.replace(literal, ACCELERATOR_TYPE),)
    line, column = end = context.end(node)
    start, parent = (line, column - len("is_cuda")), context.file.parents[node]
    if (
        isinstance(parent, ast.UnaryOp)
        and context.spelling(parent) == f"not {context.spelling(node)}"
    ):
        denial = Edit(context.start(parent), context.start(node), "")
        return denial, Edit(start, end, f"device.type != {ACCELERATOR_TYPE}")
    return (Edit(start, end, f"device.type == {ACCELERATOR_TYPE}"),)


def cuda_only_tests(context: Context) -> Iterator[Found]:
    file = context.file
    for node in context.nodes:
        if not isinstance(node, ast.expr) or not _is_cuda_test(node):
            continue
        if isinstance(node, ast.Attribute) and spelling.SETTINGS.matches(dotted(node.value)):
            continue
        is_named = _is_named_for_the_accelerator(node, file)
        if (is_named or _decides_a_move(node, file)) and context.runs(node):
            spelled = ".is_cuda" if isinstance(node, ast.Attribute) else 'a test of type "cuda"'
            _, on_cuda, _ = _arms(node, file) or (node, (), ())
            names_cuda = "cuda" in map(last_name, _calls(on_cuda))  # so its arm has to change too
            fix = Fix(_edits(node, context), _is_same_on_a_cpu(node, context), is_spent=False)
            yield context.hit(
                CUDA_ONLY_TEST,
                node,
                f'{spelled} stands for "is on the accelerator"',
                "A tensor on any other accelerator silently takes the branch meant for the CPU.",
                "Move it with .to(), to the device that is tested."
                if names_cuda
                else "Compare the device's type with dormant.accelerator_type().",
                None if names_cuda else fix,
            )
