"""The rule stale-count."""

import ast
from collections.abc import Iterator

from .. import source_files
from ..events.findings import Finding
from ..events.frames import Frame
from ..events.kinds import CacheHit, DeviceCall, VariableWrite
from ..events.rule import Rule
from ..events.run import Process, Run
from .shared.blame import Blame
from .shared.naming import describe_write
from .shared.stacks import is_framework
from .shared.visibility import View, Visibility

BREAKS = "Code that trusts the count starts too many workers, or asks for a missing device."


def check(run: Run) -> Iterator[Finding]:
    for process, backend in run.each_backend():
        yield from _stale_answers(Blame(run), process, Visibility(run, backend))


def _stale_answers(blame: Blame, process: Process, visibility: Visibility) -> Iterator[Finding]:
    frozen: View | None = None  # what the driver took, once torch counts through it
    cached_call: DeviceCall | None = None  # the first call that gave the latest right count
    write: VariableWrite | None = None
    for index, event in enumerate(process.history):
        if isinstance(event, VariableWrite) and event.name in visibility.variables:
            write = event
        if not isinstance(event, (DeviceCall, CacheHit)) or event.backend != visibility.backend:
            continue
        is_own = index >= len(process.inherited)
        if event.count is None:
            if isinstance(event, CacheHit) and write and is_own:
                yield from _stale_properties(blame, visibility, event, write)
            elif isinstance(event, DeviceCall) and event.role == "starts" and frozen is None:
                frozen = visibility.view((process.driver_start(event.backend) or event).environ)
            continue
        right = visibility.right_count(event.counted_with)
        is_repeat = cached_call is not None and cached_call.count == event.count
        if right in (event.count, None):
            if isinstance(event, DeviceCall) and not is_repeat:
                cached_call = event
        elif write and is_own and not (frozen and frozen.count == event.count):
            if isinstance(event, CacheHit):
                yield _finding(blame, event, write, None, right)
            elif cached_call and is_repeat:
                yield _finding(blame, cached_call, write, event, right)


def _stale_properties(
    blame: Blame, visibility: Visibility, hit: CacheHit, write: VariableWrite
) -> Iterator[Finding]:
    kept = visibility.first_model(hit.filled_with)
    current = visibility.first_model(hit.counted_with)
    if kept and kept != current:
        wanted = f"the {current}" if current else "no device"
        yield blame.finding(
            STALE_COUNT.name,
            hit,
            message=f"{hit.name}() caches a device's properties here: after "
            f"{describe_write(write)} it still describes the {kept}, in place of {wanted}",
            breaks="Code picks kernels and sizes for a GPU that it does not mean to run on.",
            help=f"Set {write.name} before the first call to {hit.name}().",
            related=(blame.related(write, "the variable is changed here"),),
        )


def _finding(
    blame: Blame,
    cached_call: DeviceCall | CacheHit,
    write: VariableWrite,
    use: DeviceCall | None,
    right: int | None,
) -> Finding:
    related = []
    # The write and the recount that `dormant imports` tries have no place in the user's code.
    if any(not frame.is_standard_library for frame in write.stack):
        related.append(blame.related(write, "the variable is changed here"))
    if use and use.stack:
        related.append(blame.related(use, "the old count is given here"))
    if use:
        help = (
            "Set the variable before this line, or call "
            f"{cached_call.name}.cache_clear() after setting it. torch 2.14 keeps no such cache."
        )
    else:
        help = f"Remove the cache from {cached_call.name}(), or clear it when the variable changes."
    return blame.finding(
        STALE_COUNT.name,
        cached_call,
        message=f"{cached_call.name}() caches the device count here: after "
        f"{describe_write(write)} it answers {cached_call.count} where {right} is right",
        breaks=BREAKS,
        help=help,
        related=related,
    )


def _is_only_tested(frame: Frame, right: int | None) -> bool:
    """Return True if the line only branches on the count, or rightly compares it with 0."""
    if not (statements := source_files.statements_around(frame)):
        return False
    if isinstance(statement := statements[-1], (ast.If, ast.While, ast.Assert)):
        return not any(isinstance(node, ast.NamedExpr) for node in ast.walk(statement.test))
    nodes = list(ast.walk(statement))
    counts = {n for n in nodes if isinstance(n, ast.Call) and "count" in source_files.last_name(n)}
    comparisons = (node for node in nodes if isinstance(node, ast.Compare))
    with_zero = {node.left for node in comparisons if ast.unparse(node.comparators[0]) == "0"}
    return bool(counts and right) and not counts - with_zero


def limits(run: Run) -> Iterator[str]:
    """Yield a limit for a count taken before a change, since a variable may have kept it."""
    for process, backend in run.each_backend():
        visibility = Visibility(run, backend)
        counts: list[DeviceCall] = []
        for event in process.history:
            if isinstance(event, DeviceCall) and (event.role, event.backend) == ("counts", backend):
                if event.stack and not is_framework(event.stack[-1]):
                    counts.append(event)
            elif counts and isinstance(event, VariableWrite):
                right = visibility.view(event.environ).count
                if right in (None, counts[-1].count):
                    continue
                kept = (c for c in reversed(counts) if not _is_only_tested(c.stack[-1], right))
                if count := next(kept, None):
                    yield (
                        f"the count taken at {Blame(run).line(count)} is out of date once "
                        f"{event.name} changes, and dormant cannot see whether a variable keeps it"
                    )
                    break
                counts = []


STALE_COUNT = Rule(
    name="stale-count",
    summary="A cached count or property outlived a change of the visible devices.",
    why="""\
Counting through NVML leaves the driver asleep, so the devices can still change. A cache that was
filled before the change goes on giving the old number. `torch.cuda.device_count()` had such a cache
in torch 2.3, and `import torch._dynamo` filled it.

The finding points at what filled the cache. dormant sees torch's own cache, and a `functools`
cache of what torch said: the count, or the properties of a GPU that is no longer the first. A run
does not see a count that is kept in a variable, and says so under the limits. `dormant check` warns
of one that a script reads after the change.""",
    fine=("An answer that follows the variable.", "A cache that is cleared after the change."),
    broken="""\
@functools.cache
def gpu_count():
    return torch.cuda.device_count()""",
    repaired="""\
def gpu_count():
    return torch.cuda.device_count()""",
    check=check,
    limits=limits,
)
