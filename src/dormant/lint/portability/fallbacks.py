"""The rule cuda-or-cpu."""

import ast
from collections.abc import Iterator, Sequence

from ...rules.cuda_or_cpu import CUDA_OR_CPU
from ..outcome import Found
from ..reading.syntax import last_name, text_of, words_in
from ..tracing.machine import ASKED, COMPARED
from . import spelling
from .answers import CUDA_NAME
from .hits import Context
from .reach import PRECISION


def _parts(arm: Sequence[ast.AST]) -> list[ast.AST]:
    return [part for node in arm for part in ast.walk(node)]


def _sets_precision(parts: Sequence[ast.AST]) -> bool:
    return any(isinstance(part, ast.Call) and last_name(part) in PRECISION for part in parts)


def _places_data(part: ast.AST, context: Context) -> bool:
    if isinstance(part, ast.Call):
        return isinstance(part.func, ast.Attribute) and part.func.attr == "cuda"
    is_compared = isinstance(context.file.parents.get(part), ast.Compare)
    return CUDA_NAME.fullmatch(text_of(part)) is not None and not is_compared


def _arms(test: ast.AST, is_true: bool, context: Context) -> tuple[list[ast.AST], list[ast.AST]]:
    """What CUDA does after the test, and what every other machine does."""
    match choice := context.file.parents[test]:
        case ast.IfExp(_, yes, no):
            arms = _parts([yes]), _parts([no])
        case ast.If(_, body, orelse):
            block = context.file.block_of(choice)
            rest = block[block.index(choice) + 1 :] if isinstance(body[-1], ast.Return) else []
            arms = _parts(body), _parts(orelse or rest)
        case ast.keyword("enabled"):
            arms = [context.file.parents[choice]], []
        case _:
            arms = [], []
    return (arms[1], arms[0]) if is_true else arms


def _may_choose(test: ast.AST, context: Context) -> bool:
    parts = [part for arm in _arms(test, False, context) for part in arm]
    return _sets_precision(parts) or any(_places_data(part, context) for part in parts)


def cuda_or_cpu(context: Context) -> Iterator[Found]:
    file = context.file
    for node in context.nodes:
        test = getattr(node, "test", None) if isinstance(node, (ast.If, ast.IfExp)) else None
        test = node.value if isinstance(node, ast.keyword) and node.arg == "enabled" else test
        if test is None or not _may_choose(test, context):
            continue
        context.callers.reach.study(context.study, file.unit_of(node))
        known = context.study.tests.get(test)
        if known is None or known.unless not in (ASKED, COMPARED):
            continue
        on_cuda, elsewhere = _arms(test, known.value, context)
        if _sets_precision(on_cuda) and not _sets_precision(elsewhere):
            message = "mixed precision is used only with CUDA"
            breaks = "On an NPU, an Intel GPU or a Mac the model quietly runs in full precision."
            help = "Test that the type is not the CPU's, or ask torch.amp.is_autocast_available()."
        elif known.unless == ASKED and any(_places_data(part, context) for part in on_cuda):
            message = "without CUDA this falls back on the CPU"
            breaks = "On an NPU, an Intel GPU or a Mac the program quietly runs on the CPU."
            help = "Use dormant.accelerator_type(), which is the CPU only where there is no other."
        else:
            continue
        around = [file.scope_of(node)] if not file.runs_at_import(node) else [node]
        offers_others = any(map(spelling.ACCELERATOR.matches, words_in(around)))
        refuses = any(isinstance(part, ast.Raise) for part in elsewhere)
        anchor = file.parents[node] if isinstance(node, ast.keyword) else node
        if not offers_others and not refuses and context.runs(anchor):
            yield context.hit(CUDA_OR_CPU, test, message, breaks, help, None)
