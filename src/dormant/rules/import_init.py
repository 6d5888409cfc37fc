"""The rule import-init."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from .. import source_files
from ..calls import CALLS, RUNTIMES
from ..calls.errors import CUDA_ERRORS, OUT_OF_MEMORY
from ..events.findings import Finding, Related
from ..events.frames import NOWHERE, Frame
from ..events.kinds import DeviceCall, Failure, Symptoms
from ..events.rule import Rule
from ..events.run import Process, Run, only
from .shared.blame import Blame
from .shared.naming import call_name, error_text, other_framework
from .shared.stacks import entry_call, is_framework
from .shared.visibility import Visibility

BREAKS = (
    "After this import, changes to {variable} are ignored, and forked children cannot use the "
    "device."
)
MOVE_CALL = "Move this into a function that runs when the answer is first needed."
MOVE_IMPORT = "Move this import into the function that needs it."
ASK_QUIETLY = (
    "To test for a GPU without starting the driver, use torch.cuda.device_count() > 0 or "
    "dormant.is_available()."
)
PLAIN_DECORATORS = ("staticmethod", "classmethod", "property")


class EarlyStart(NamedTuple):
    call: DeviceCall
    frame: Frame  # the statement to change
    earlier: Frame | None  # the one that had already started the driver


def _is_harmless_alone(call: DeviceCall) -> bool:
    """Return True if the call reached the driver only because that had already started."""
    entry = entry_call(call.stack)
    if entry is None and call.name == "cudaGetDevice" and call.stack:
        # A tensor's methods leave no frame, so only the source can name them.
        methods = re.findall(r"\.(\w+)\(", source_files.line_at(call.stack[-1]))
        entry = CALLS.get(f"torch.Tensor.{methods[-1]}") if methods else None
    return entry is not None and entry.is_harmless and entry.name.startswith("torch.")


def _decides(tester: Frame, frame: Frame) -> bool:
    """Return True if the test at `tester` encloses the line `frame`, or can return before it."""
    statement = next(reversed(source_files.statements_around(tester)), None)
    if statement is None or tester.line == frame.line:
        return tester.line == frame.line
    holds = statement.lineno <= frame.line <= (statement.end_lineno or 0)
    return holds or any(isinstance(node, ast.Return) for node in ast.walk(statement))


def _is_guarded(call: DeviceCall, test: DeviceCall) -> bool:
    """Return True if the call ran only because this `is_initialized()` returned True."""
    *outer, tester = test.stack or (NOWHERE,)
    if list(call.stack[: len(outer)]) != outer or len(call.stack) == len(outer):
        return False
    frame = call.stack[len(outer)]
    if (frame.path, frame.function) != (tester.path, tester.function):
        return False
    return is_framework(frame) or _decides(tester, frame)


def culprits(
    blame: Blame, process: Process, backend: str, only_imports: bool
) -> Iterator[EarlyStart]:
    """Yield each statement that starts the driver at import, or would if no earlier one had.

    `only_imports` says that the process does nothing else, so that every start counts.
    """
    tests: list[DeviceCall] = []
    first: Frame | None = None
    for call in only(DeviceCall, process.until_import_end):
        if call.backend != backend:
            continue
        if call.role == "tests":
            tests.append(call)
        if not call.initialises:
            continue
        if first and (_is_harmless_alone(call) or any(_is_guarded(call, test) for test in tests)):
            continue
        frame = blame.import_statement(call.own_frames)
        if frame is None and not only_imports:
            return  # the program has started the driver itself, so later imports change nothing
        if frame is None and first and not call.stack:
            continue
        frame = frame or blame.line(call)
        if blame.run.process_of(call) is process:
            yield EarlyStart(call, frame, first)
        first = first or frame


def check(run: Run) -> Iterator[Finding]:
    blame = Blame(run)
    for process, backend in run.each_backend():
        # A module may query the device in a child process, just so that its own driver does not
        # start.
        if not run.target or process is run.importer:
            for culprit in culprits(blame, process, backend, only_imports=bool(run.target)):
                yield _finding(blame, process, culprit)


def _help(call: DeviceCall, frame: Frame) -> str:
    if any(step == frame and after.is_importlib for step, after in pairwise(call.stack)):
        return MOVE_IMPORT
    advice = MOVE_CALL
    if other_framework(call):  # defer_init has answers only for torch
        if re.search(r"available|count|devices", call_name(call), re.IGNORECASE):
            advice += " dormant.device_count() counts the GPUs without starting anything."
        return advice
    if call_name(call).endswith("cuda.is_available()"):
        advice += f" {ASK_QUIETLY}"
    if frame.is_installed:
        advice += f" Until {frame.package} is fixed, import it under `with dormant.defer_init():`."
    return advice


def _consequence(process: Process, variable: str) -> str:
    text = BREAKS.format(variable=variable)
    tried = process.first(Symptoms)
    seen = []
    if tried and variable == "CUDA_VISIBLE_DEVICES":
        if tried.driver_count:
            seen.append(f"with {variable}={tried.mask!r} the driver still saw {tried.driver_count}")
        if tried.fork_error:
            seen.append(f'a forked child failed with "{tried.fork_error}"')
    return f"{text} Tried: {'; '.join(seen)}." if seen else text


def _may_keep_its_result(frame: Frame) -> bool:
    """Return True if the frame's function has a decorator, or stores outside its locals."""
    functions = [s for s in source_files.statements_around(frame) if isinstance(s, ast.FunctionDef)]
    nodes = list(ast.walk(functions[-1])) if functions else []
    local = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    for node in nodes:
        match node:
            case ast.Global() | ast.Nonlocal():
                return True
            case ast.Attribute(owner, ctx=ast.Store()) | ast.Subscript(owner, ctx=ast.Store()):
                if ast.unparse(owner) not in local:
                    return True
            case ast.FunctionDef(decorator_list=decorators):
                if any(source_files.last_name(d) not in PLAIN_DECORATORS for d in decorators):
                    return True
    return False


def _limit(culprit: EarlyStart) -> str:
    """Return a limit if a function on the stack may cache its result and hide other callers."""
    stack = culprit.call.stack
    below = stack[stack.index(culprit.frame) + 1 :] if culprit.frame in stack else ()
    for frame in below:
        if not (is_framework(frame) or frame.is_standard_library) and _may_keep_its_result(frame):
            return (
                f"{frame.function}() in {frame.module} may keep its answer, as with lru_cache. Its "
                "other callers then show only once the first is fixed, so run again after that"
            )
    return ""


def _failure_it_caused(
    process: Process, start: DeviceCall, visibility: Visibility
) -> Failure | None:
    """Return the first failure that came from a change of the visible devices after the start."""
    for failure in only(Failure, process.until_import_end):
        has_changed = visibility.view(failure.environ) != visibility.view(start.environ)
        is_full = failure.code == OUT_OF_MEMORY or CUDA_ERRORS[OUT_OF_MEMORY] in failure.message
        if failure.backend == start.backend and has_changed and not is_full:
            return failure
    return None


def _finding(blame: Blame, process: Process, culprit: EarlyStart) -> Finding:
    call, frame, earlier = culprit
    visibility = Visibility(blame.run, call.backend)
    runtime = RUNTIMES.get(call.backend)
    is_in_a_thread = call.in_native_thread or not call.is_at_import
    when = "from a thread, at import" if is_in_a_thread else "at import"
    related = []
    if earlier:
        breaks = (
            f"Once the earlier culprit is fixed, this one freezes {visibility.variable} "
            "and breaks forks in its place."
        )
        related.append(Related(earlier, "it had already been started here"))
    elif runtime:
        breaks = (
            "After this import its devices are fixed: CUDA_VISIBLE_DEVICES is ignored, its own "
            "device and cluster settings come too late, and forked children cannot use it."
        )
    else:
        breaks = _consequence(process, visibility.variable)
        failure = _failure_it_caused(process, call, visibility)
        if failure and (failure.is_native or failure.name.startswith("torch.")):
            caller = failure.name if failure.is_native else "torch"
            note = f"{caller} failed here with {error_text(failure)}"
            related.append(blame.related(failure, note))
    finding = blame.finding(
        IMPORT_INIT.name,
        call,
        frame=frame,
        message=f"{call_name(call)} starts {runtime or visibility.driver} {when}",
        breaks=breaks,
        help=_help(call, frame),
        related=related,
        severity="error" if blame.run.target else "warning",
    )
    return replace(finding, limit=_limit(culprit))


IMPORT_INIT = Rule(
    name="import-init",
    summary="A statement that runs at import starts the accelerator's driver.",
    why="""\
The driver starts once in a process. At that moment it reads `CUDA_VISIBLE_DEVICES` for the last
time, and every child forked later is unable to use the device. An import that starts it takes both
choices away from each program that depends on the module.

Module bodies, class bodies, default arguments and decorators all run at import. A statement is
reported even if an earlier one has already started the driver, and whatever `cuInit` returns.
This is an error in `dormant imports` and `dormant check`, and a warning in `dormant run`.""",
    fine=(
        "Queries that go through NVML, such as `torch.cuda.device_count()`.",
        "The top level of the script being run (`__main__`, `__mp_main__`).",
        "In `dormant check`, what a dependency's own import does.",
        "Imports after the program has itself started the driver.",
        "Calls behind `torch.cuda.is_initialized()`.",
    ),
    broken="""\
HAS_GPU = torch.cuda.is_available()""",
    repaired="""\
def has_gpu():
    return torch.cuda.device_count() > 0  # asks NVML, and only when called""",
    check=check,
)
