"""The rule import-init."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise

from ..calls import RUNTIMES
from ..rules import sentences, source
from ..rules.catalogue import IMPORT_INIT
from ..rules.findings import Finding, Frame, Related
from ..rules.stacks import NOWHERE
from .blame import Blame, call_name, is_harmless_alone, is_importing, other_framework, own_frames
from .failures import describe_failure
from .recording import Event, Process
from .visibility import Visibility


def _is_guarded(event: Event, tests: list[Event]) -> bool:
    """Whether it ran only because `is_initialized()` said that the driver was already up."""
    stack = event.stack or ()
    for test in tests:
        *outer, tester = test.stack or (NOWHERE,)
        if list(stack[: len(outer)]) != outer or len(stack) == len(outer):
            continue
        frame = stack[len(outer)]
        if (frame.path, frame.function) != (tester.path, tester.function):
            continue
        if frame.is_framework or _decides(tester, frame):
            return True
    return False


def _decides(tester: Frame, frame: Frame) -> bool:
    """Whether a test at one line holds, or can return before, another line of the same code."""
    statement = next(reversed(source.statements_around(tester)), None)
    if statement is None or tester.line == frame.line:
        return tester.line == frame.line
    holds = statement.lineno <= frame.line <= (statement.end_lineno or 0)
    return holds or any(isinstance(node, ast.Return) for node in ast.walk(statement))


def _help(event: Event, frame: Frame) -> str:
    stack = event.stack or ()
    if any(step == frame and after.is_importlib for step, after in pairwise(stack)):
        return sentences.MOVE_IMPORT
    advice = sentences.MOVE_CALL
    if other_framework(event):  # defer_init has answers only for torch
        if re.search(r"available|count|devices", call_name(event), re.IGNORECASE):
            advice += " dormant.device_count() counts the GPUs without starting anything."
        return advice
    if call_name(event).endswith("cuda.is_available()"):
        advice += f" {sentences.ASK_QUIETLY}"
    if frame.is_installed:
        advice += f" Until {frame.package} is fixed, import it under `with dormant.defer_init():`."
    return advice


def _consequence(process: Process, visibility: Visibility) -> str:
    text = sentences.FROZEN.format(variable=visibility.variable)
    tried = process.first("symptoms")
    seen = []
    if tried and visibility.variable == "CUDA_VISIBLE_DEVICES":
        if count := tried.fields.get("driver_count"):
            seen.append(
                f"with {visibility.variable}={tried.fields['mask']!r} the driver still saw {count}"
            )
        if error := tried.fields.get("fork_error"):
            seen.append(f'a forked child failed with "{error}"')
    return f"{text} Tried: {'; '.join(seen)}." if seen else text


def _before_trials(process: Process, backend: str) -> Iterator[Event]:
    """The history, up to the point where the probe itself starts to use the device."""
    for event in process.history:
        if event.kind == "imported":
            return
        if event.backend == backend:
            yield event


def import_init(blame: Blame, process: Process, backend: str) -> Iterator[Finding]:
    is_probe = process is blame.run.probe
    if blame.run.target and not is_probe:
        return  # asking a child process is a good way to leave one's own driver asleep
    visibility = Visibility(blame.run, backend)
    events = list(_before_trials(process, backend))
    tests: list[Event] = []
    first: Frame | None = None
    for event in events:
        if event.role == "tests":
            tests.append(event)
        if not event.initialises or (
            first and (is_harmless_alone(event) or _is_guarded(event, tests))
        ):
            continue
        frame = blame.import_statement(own_frames(event))
        if frame is None and not is_probe:
            return  # the program has started the driver itself, so later imports change nothing
        if frame is None and first and not event.stack:
            continue
        frame = frame or blame.line(event)
        if event.process is process:
            yield _finding(blame, event, frame, first, events, visibility)
        first = first or frame


def _finding(
    blame: Blame,
    event: Event,
    frame: Frame,
    first: Frame | None,
    events: list[Event],
    visibility: Visibility,
) -> Finding:
    where = "from a thread, " * (bool(event.fields.get("borrowed")) or not is_importing(event))
    runtime = RUNTIMES.get(event.backend)
    message = f"{call_name(event)} starts {runtime or visibility.driver} {where}at import"
    related: tuple[Related, ...] = ()
    if first:
        breaks = (
            f"Once the earlier culprit is fixed, this one freezes {visibility.variable} "
            "and spoils forks in its place."
        )
        related = (Related(first, "it had already been started here"),)
    elif runtime:
        breaks = (
            "After this import its devices are fixed: CUDA_VISIBLE_DEVICES is ignored, its own "
            "device and cluster settings come too late, and forked children cannot use it."
        )
    else:
        breaks = _consequence(event.process, visibility)
        failure = next((e for e in events if e.kind == "failure"), None)
        if failure and (failure.is_native or failure.name.startswith("torch.")):
            related = (blame.related(failure, describe_failure(failure)),)
    return blame.finding(
        IMPORT_INIT.name,
        event,
        frame=frame,
        message=message,
        breaks=breaks,
        help=_help(event, frame),
        related=related,
        severity="error" if blame.run.target else "warning",
    )
