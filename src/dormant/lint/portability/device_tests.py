"""The rule cuda-only-test.

What the test means is read off its two arms. It stands for "is on the accelerator" if all that they
do about devices is move tensors between it and the CPU.
"""

import ast
from collections.abc import Iterator, Sequence

from ...rules.catalogue import CUDA_ONLY_TEST
from ..fixing.edits import ACCELERATOR_TYPE, Edit, Fix
from .file import File, Hit, last_name, text_of, words_in
from .guards import CUDA_WORD, OTHER_ACCELERATORS, Guards, block_of, leaves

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
        case ast.Compare(ast.Attribute(_, "type"), [ast.Eq() | ast.NotEq()], [right]):
            return text_of(right) == "cuda"
    return False


def _arms(
    node: ast.expr, file: File
) -> tuple[ast.If | ast.IfExp, Sequence[ast.AST], Sequence[ast.AST]] | None:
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
            if leaves(parent.body) and not no:
                field, earlier = block_of(file.parents[parent], parent)
                no = getattr(file.parents[parent], field)[len(earlier) + 1 :]
            return (parent, yes, no) if is_positive else (parent, no, yes)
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


def _means_the_accelerator(on_cuda: Sequence[ast.AST], elsewhere: Sequence[ast.AST]) -> bool:
    if any(map(CUDA_WORD.fullmatch, words_in(on_cuda))):
        return False
    cuda_calls, other_calls = _calls(on_cuda), _calls(elsewhere)
    if any(_is_move(call) and not _goes_to_cpu(call) for call in other_calls):
        others = {last_name(call) for call in other_calls} - MOVES - BYSTANDERS
        # Moving to the CPU and back is a way around a kernel that only CUDA has.
        return not others and not any(map(_goes_to_cpu, other_calls))
    names = set(map(last_name, cuda_calls))
    acts = any(map(_is_move, cuda_calls)) or not names.isdisjoint(COLLECTIVES)
    return acts and names <= MOVES | COLLECTIVES | BYSTANDERS


def _fix(node: ast.expr, file: File) -> Fix:
    if isinstance(node, ast.Compare):
        return Fix((file.replace(node.comparators[0], ACCELERATOR_TYPE),))
    line, column = end = file.end(node)
    start, parent = (line, column - len("is_cuda")), file.parents[node]
    if isinstance(parent, ast.UnaryOp) and file.spelling(parent) == f"not {file.spelling(node)}":
        denial = Edit(file.start(parent), file.start(node), "")
        return Fix((denial, Edit(start, end, f"device.type != {ACCELERATOR_TYPE}")))
    return Fix((Edit(start, end, f"device.type == {ACCELERATOR_TYPE}"),))


def cuda_only_tests(file: File, guards: Guards) -> Iterator[Hit]:
    for node in file.nodes:
        if not isinstance(node, ast.expr) or not _is_cuda_test(node):
            continue
        if isinstance(node, ast.Attribute) and last_name(node.value) == "self":
            continue  # a flag of the class's own, and not a tensor's
        if (arms := _arms(node, file)) is None:
            continue
        choice, on_cuda, elsewhere = arms
        if words_in([choice, *elsewhere]) & OTHER_ACCELERATORS or guards.covers(choice):
            continue
        if _means_the_accelerator(on_cuda, elsewhere):
            spelled = ".is_cuda" if isinstance(node, ast.Attribute) else 'a test of type "cuda"'
            yield file.hit(
                CUDA_ONLY_TEST,
                node,
                f'{spelled} stands for "is on the accelerator"',
                "A tensor on any other accelerator silently takes the branch meant for the CPU.",
                "Compare the device's type with dormant.accelerator_type().",
                _fix(node, file),
            )
