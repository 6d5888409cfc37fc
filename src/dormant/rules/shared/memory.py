"""The peaks of a dry run, and the lines at which it rested on stand-ins."""

import ast
from collections.abc import Iterator

from ... import source_files
from ...events.findings import Related
from ...events.frames import Frame
from ...events.kinds import MemoryPeak, OutOfMemory, StandIn
from ...events.memory import Peak
from ...events.run import Run, only
from .blame import Blame
from .fatal import fatal_failures

BRANCH = "a branch rested on a stand-in"
SIZE = "a size rested on a stand-in"
COUNT = "an integer that may be a size or steer a branch was a stand-in"
ZEROS = "a layer ran on the CPU with zeros in place of a large tensor's values"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef)


def survived(run: Run) -> list[OutOfMemory]:
    """Return each time that memory ran out, in the processes that did not die of it."""
    dead = {run.process_of(each) for each in fatal_failures(run, "out-of-memory")}
    return [each for each in run.events(OutOfMemory) if run.process_of(each) not in dead]


def peaks(run: Run) -> Iterator[Peak]:
    """Yield the last account of each GPU in each process."""
    fatal = [each for each in fatal_failures(run, "out-of-memory") if isinstance(each, OutOfMemory)]
    exhausted = {(run.process_of(each), each.usage.device) for each in fatal}
    for process in sorted(run.processes, key=lambda each: each.rank or 0):
        lasts = {event.usage.device: event for event in only(MemoryPeak, process.events)}
        for device, event in sorted(lasts.items()):
            frame = event.stack[-1] if event.stack else None
            yield Peak(process.origin, event, frame, (process, device) in exhausted)


def _tests(node: ast.AST) -> Iterator[ast.expr]:
    for each in ast.walk(node):
        if isinstance(each, (ast.If, ast.While, ast.IfExp, ast.Assert)):
            yield each.test


def _is_a_test(frame: Frame) -> bool:
    tests = (test for each in source_files.statements_around(frame)[-1:] for test in _tests(each))
    return any(test.lineno <= frame.line <= (test.end_lineno or 0) for test in tests)


def _is_tested_later(frame: Frame) -> bool:
    """Return whether a line sets a variable that a condition in the same function reads."""
    if not (around := source_files.statements_around(frame)):
        return False
    statement = around[-1]
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    names = {ast.unparse(target) for target in targets if target and not hasattr(statement, "body")}
    scope = next(
        (s for s in reversed(around) if isinstance(s, SCOPES)), source_files.file_of(frame).tree
    )
    tested = (part for test in _tests(scope) for part in ast.walk(test))
    return any(ast.unparse(p) in names for p in tested if isinstance(p, (ast.Name, ast.Attribute)))


def _is_only_shown(frame: Frame) -> bool:
    statement = source_files.simple_statement(frame)
    return isinstance(statement, ast.Expr) and source_files.last_name(statement.value) == "print"


def stand_ins(run: Run) -> list[Related]:
    """Return each line that a stand-in steered, and not those that only log one."""
    found: dict[Frame, str] = {}
    for event in run.events(StandIn):
        line = Blame(run).line(event)
        if event.kind == "size":
            found[line] = SIZE
        elif event.kind == "zeros":
            found.setdefault(line, ZEROS)
        elif _is_only_shown(line) or (event.stack and event.stack[-1].module == "torch.nn.init"):
            continue
        elif (
            event.kind == "flag" or _is_tested_later(line) or any(map(_is_a_test, event.stack[-1:]))
        ):
            found.setdefault(line, BRANCH)
        elif event.kind == "count":
            found.setdefault(line, COUNT)
    return [Related(frame, message) for frame, message in found.items()]
