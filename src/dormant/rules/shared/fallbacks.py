"""Tells from source whether the program catches a failure and carries on."""

import ast
from collections.abc import Iterable, Iterator

from ... import source_files
from ...calls.errors import CATCH_ALL, DEVICE_ERRORS
from ...events.frames import NOWHERE, Frame, Stack
from ...events.kinds import Failure
from ...events.run import Run
from ...source_files import last_name
from .blame import Blame
from .stacks import innermost

EXITS = ("exit", "_exit", "abort")
EXPECTING = ("suppress", "raises", "assertRaises", "assertRaisesRegex")


def _class_names(nodes: Iterable[ast.expr | None], frame: Frame, hops: int = 3) -> Iterator[str]:
    """Yield the exception classes that expressions name, through tuples and variables."""
    bindings = source_files.file_of(frame).bindings
    for node in nodes:
        node = node.value if isinstance(node, ast.Starred) else node
        if isinstance(node, (ast.Tuple, ast.List)):
            yield from _class_names(node.elts, frame, hops)
        elif node and hops and (values := bindings.get(ast.unparse(node))):
            yield from _class_names(values, frame, hops - 1)
        elif not isinstance(node, ast.Constant):
            name = last_name(node)
            # A variable from elsewhere may hold any class, so it counts as a bare `except`.
            is_variable = name.isupper() or (isinstance(node, ast.Name) and name.islower())
            yield "" if is_variable else name


def _carries_on(statement: ast.stmt, frame: Frame, classes: frozenset[str]) -> bool:
    """Return True if the statement catches one of `classes`, and neither raises nor exits."""

    def catches(nodes: Iterable[ast.expr | None]) -> bool:
        return not classes.isdisjoint(_class_names(nodes, frame))

    if isinstance(statement, ast.Try) and frame.line <= (statement.body[-1].end_lineno or 0):
        for handler in statement.handlers:
            if catches([handler.type]):
                last = handler.body[-1]
                exits = last_name(getattr(last, "value", None)) in EXITS
                return not exits and not isinstance(last, ast.Raise)
    # `pytest.raises` and the like are context managers, or take the function to call.
    calls: list[ast.expr | None] = [getattr(statement, "value", None)]
    if isinstance(statement, ast.With):
        calls = [item.context_expr for item in statement.items]
    return any(
        catches(call.args if isinstance(statement, ast.With) else call.args[:1])
        for call in calls
        if isinstance(call, ast.Call) and last_name(call) in EXPECTING
    )


def is_caught_in(frames: Iterable[Frame], failure: Failure) -> bool:
    """Return True if one of the frames, outside the standard library, catches the failure."""
    # A recording may not name the class. torch raises ValueError for a backend that it lacks.
    usual = (*DEVICE_ERRORS, "ValueError") if "distributed" in failure.name else DEVICE_ERRORS
    classes = CATCH_ALL.union(failure.exception or usual)
    return any(
        _carries_on(statement, frame, classes)
        for frame in frames
        if not frame.is_standard_library
        for statement in source_files.statements_around(frame)
    )


def _is_handled(failure: Failure, line: Frame) -> bool:
    """Return True if the user's code, or the package of `line`, catches the failure.

    Other packages do not count, because a test runner or a worker's main loop catches every error.
    """
    frames = failure.own_frames
    below = frames[frames.index(line) :] if line in frames else ()
    above = [frame for frame in frames if frame.package == line.package or not frame.is_installed]
    return is_caught_in([*above, *below], failure)


def has_a_fallback(run: Run, failure: Failure) -> bool:
    """Return True if the program catches the failure and carries on."""
    return not failure.is_fatal and _is_handled(failure, Blame(run).line(failure))


def would_be_caught(stack: Stack, is_backend: bool) -> bool:
    """Return True if the program would catch this call's failure for lack of CUDA or NCCL."""
    failure = Failure(name="torch.distributed" if is_backend else "torch", stack=stack)
    return _is_handled(failure, innermost(stack) or NOWHERE)


def failures_without_cuda(run: Run) -> Iterator[Failure]:
    """Yield the uncaught failures of a run on a machine that has no CUDA.

    `dormant imports` gets none, because import-needs-device reports those.
    """
    has_cuda = any(device.kind == "cuda" for devices in run.devices.values() for device in devices)
    if not has_cuda and not run.target:
        failures = (failure for failure in run.events(Failure) if failure.message)
        yield from (failure for failure in failures if not has_a_fallback(run, failure))
