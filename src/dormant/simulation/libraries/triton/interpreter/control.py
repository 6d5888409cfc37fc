"""Runs operations in order, with their branches, loops and calls.

A group of programs runs in step. Where they disagree about a condition, the group is split, and
joined again afterwards.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from . import accesses, arithmetic, blocks, dtypes, libdevice, ptx, reductions
from .dtypes import Array
from .programs import Programs, Running, merged, rows_of
from .ttir import Operation, Region, entry, function_name

# These compute from their operands alone.
OPERATIONS = {
    **arithmetic.OPERATIONS,
    **blocks.OPERATIONS,
    **libdevice.OPERATIONS,
    **ptx.OPERATIONS,
    **accesses.OPERATIONS,
}
# They end a region, and their operands are its results.
ENDS = {"scf.yield", "scf.condition", "tt.return"}
ENDS |= {f"{name}.return" for name in reductions.OPERATIONS}
# These are for the compiler, or order the threads of one program.
HINTS = {"llvm.intr.assume", "gpu.barrier", "ttg.barrier", "ttg.local_barrier"}
HINTS |= {"tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"}
POLLS = 64  # how many times an atomic_poll that has a timeout looks before it gives up


class InterpreterError(Exception):
    """An operation could not be run. The cause says why."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation


class AssertionFailure(Exception):
    """A kernel's `tl.device_assert` has failed."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation


def _branch(
    programs: Programs, condition: Array, run: Callable[[Programs, bool], Running]
) -> Running:
    if condition.all() or not condition.any():
        return (yield from run(programs, bool(condition[0])))
    parts = []
    for way in (True, False):
        rows = np.flatnonzero(condition == way)
        parts.append((rows, (yield from run(programs.only(rows), way))))
    return merged(len(programs.numbers), parts)


def _if(programs: Programs, operation: Operation, condition: Array) -> Running:
    def run(group: Programs, way: bool) -> Running:
        if not way and len(operation.regions) == 1:
            return []
        return (yield from run_region(group, operation.regions[not way], []))

    return _branch(programs, condition, run)


Step = Callable[[Programs, list[Array]], Running]


def _loop(programs: Programs, carried: list[Array], test: Step, body: Step) -> Running:
    """Run until each program has left. `test` gives a condition, and then the carried values."""
    group, rows = programs, np.arange(len(programs.numbers))
    parts: list[tuple[Array, list[Array]]] = []
    while True:
        condition, *carried = yield from test(group, carried)
        if not condition.any():
            return merged(len(programs.numbers), [*parts, (rows, carried)]) if parts else carried
        if not condition.all():
            parts.append((rows[~condition], [rows_of(x, ~condition) for x in carried]))
            rows, carried = rows[condition], [rows_of(x, condition) for x in carried]
            group = programs.only(rows)
        carried = yield from body(group, carried)


def _for(programs: Programs, operation: Operation, *operands: Array) -> Running:
    start, _, _, *initial = operands
    _, end, step = operation.operands[:3]
    read = dtypes.unsigned if operation.keyword == "unsigned" else dtypes.signed

    def test(group: Programs, carried: list[Array]) -> Running:
        yield from ()
        return [read(carried[0]) < read(group[end]), *carried]

    def body(group: Programs, carried: list[Array]) -> Running:
        results = yield from run_region(group, operation.regions[0], carried)
        return [carried[0] + group[step], *results]

    return (yield from _loop(programs, [start, *initial], test, body))[1:]


def _while(programs: Programs, operation: Operation, *initial: Array) -> Running:
    def test(group: Programs, carried: list[Array]) -> Running:
        return run_region(group, operation.regions[0], carried)

    def body(group: Programs, carried: list[Array]) -> Running:
        results = yield from run_region(group, operation.regions[1], carried)
        yield
        return results

    return _loop(programs, list(initial), test, body)


def _poll(programs: Programs, operation: Operation, *operands: Array) -> Running:
    pointers, expected, *timeout = operands
    has_matched, tries = np.False_, 0
    while True:
        has_matched = has_matched | (accesses.load(programs, operation, pointers) == expected)
        tries += 1
        if has_matched.all() or (timeout and tries > POLLS):
            return [has_matched]
        yield


def _call(programs: Programs, operation: Operation, *arguments: Array) -> Running:
    function = programs.launch.functions[function_name(operation)]
    return run_region(Programs(programs.launch, programs.numbers), function.regions[0], arguments)


def _assert(programs: Programs, operation: Operation, condition: Array) -> None:
    if not condition.all():
        raise AssertionFailure(operation)


def _print(programs: Programs, operation: Operation, *values: Array) -> None:
    for row, number in enumerate(programs.numbers):
        ids = tuple(map(int, np.unravel_index(number, programs.launch.grid, order="F")))
        pairs = zip(values, operation.types, strict=True)
        shown = [np.broadcast_to(x[min(row, len(x) - 1)], kind.shape) for x, kind in pairs]
        print(f"pid {ids}{operation.strings[0].rstrip()}", *shown)


def _to_the_end(programs: Programs, region: Region, arguments: list[Array]) -> list[Array]:
    running = run_region(programs, region, arguments)
    while True:
        try:
            next(running)
        except StopIteration as end:
            return list(end.value)


def _axis(operation: Operation) -> int:
    return "xyz".index(operation.keyword)


FLOWS: dict[str, Callable[..., Running]] = {
    "scf.if": _if,
    "scf.for": _for,
    "scf.while": _while,
    "tt.call": _call,
    "tt.atomic_poll": _poll,
}
EFFECTS: dict[str, Callable[..., Any]] = {
    **accesses.EFFECTS,
    **{name: functools.partial(run, _to_the_end) for name, run in reductions.OPERATIONS.items()},
    **dict.fromkeys(HINTS, lambda *arguments: None),
    "tt.get_program_id": lambda programs, operation: programs.ids(_axis(operation)),
    "tt.get_num_programs": lambda programs, operation: programs.count(_axis(operation)),
    "tt.assert": _assert,
    "tt.print": _print,
}


def _jump(programs: Programs, region: Region, operation: Operation) -> Running:
    """Run the rest of a function from a branch, as an early `return` makes."""

    def run(group: Programs, way: bool) -> Running:
        label, names = operation.successors[not way]
        return run_region(group, region, [group[name] for name in names], label)

    if operation.name == "cf.br":
        return run(programs, True)
    return _branch(programs, programs[operation.operands[0]], run)


def run_region(programs: Programs, region: Region, arguments: Any, label: str = "") -> Running:
    block = region[label] if label else entry(region)
    programs.update(zip(block.parameters, arguments, strict=True))
    for operation in block.operations:
        name = operation.name
        try:
            operands = [programs[operand] for operand in operation.operands]
            if name in OPERATIONS:
                operation.compute = operation.compute or OPERATIONS[name](operation)
                results = operation.compute(*operands)
            elif name in EFFECTS:
                results = EFFECTS[name](programs, operation, *operands)
            elif name in FLOWS:
                results = yield from FLOWS[name](programs, operation, *operands)
            elif name in ENDS:
                return operands
            elif name in ("cf.br", "cf.cond_br"):
                return (yield from _jump(programs, region, operation))
            else:
                raise NotImplementedError(f"operation {name}")
            if isinstance(results, list):
                programs.update(zip(operation.results, results, strict=True))
            elif results is not None:
                programs[operation.results[0]] = results
        except (InterpreterError, AssertionFailure):
            raise
        except Exception as error:
            raise InterpreterError(operation) from error
    return []
