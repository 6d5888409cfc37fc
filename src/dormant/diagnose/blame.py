"""Finds the line to change on a stack."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePath

from ..calls import CALLS, TITLES
from ..rules import source, stacks
from ..rules.findings import Finding, Frame, Related, Severity, Stack
from .recording import Event, Process, Run


def own_frames(event: Event) -> Stack:
    """The event's stack, less the frames that its process only inherited from a fork."""
    stack, inherited = event.stack or (), event.process.fork_stack
    shared = 0
    for frame, other in zip(stack, inherited, strict=False):
        if (frame.path, frame.function) != (other.path, other.function):
            break
        shared += 1
    return stack[shared:]


def is_importing(event: Event) -> bool:
    return any(frame.is_importlib for frame in own_frames(event))


def is_harmless_alone(event: Event) -> bool:
    """It reached the driver only because that was already up."""
    entry = stacks.entry_call(event.stack or ())
    if entry is None and event.name == "cudaGetDevice" and event.stack:
        # A tensor's methods leave no frame, so only the source can name them.
        methods = re.findall(r"\.(\w+)\(", source.line_at(event.stack[-1]))
        entry = CALLS.get(f"torch.Tensor.{methods[-1]}") if methods else None
    return entry is not None and entry.is_harmless and entry.name.startswith("torch.")


def _split(event: Event) -> tuple[list[Frame], list[Frame]]:
    """The program's frames, and those of the framework that it called."""
    frames = [frame for frame in event.stack or () if not frame.is_standard_library]
    inside = list(takewhile(lambda frame: frame.is_framework, reversed(frames)))[::-1]
    return frames[: len(frames) - len(inside)], inside


def other_framework(event: Event) -> str | None:
    """The name of the framework that the program called, unless that is torch."""
    _, inside = _split(event)
    return TITLES.get(inside[0].package if inside else event.name.partition(".")[0])


def _as_written(event: Event) -> str | None:
    """These frameworks define their functions far from where they publish them."""
    outside, inside = _split(event)
    line = source.line_at(outside[-1]) if outside else ""
    for function in (*(frame.function for frame in inside), event.name.rpartition(".")[2]):
        if found := re.search(rf"((?:\w+\.)*\b{re.escape(function)})([(.])", line):
            return f"{found[1]}()" if found[2] == "(" else found[1]
    return None


def call_name(event: Event) -> str:
    """What to call the event in a message: by a name that the reader finds on the line."""
    if framework := other_framework(event):
        return _as_written(event) or f"this use of {framework}"
    entry = stacks.entry_call(event.stack or ())
    if entry and "._" not in entry.name:
        return f"{entry.name}()"
    frames = [frame for frame in event.stack or () if not frame.is_standard_library]
    _, inside = _split(event)
    if event.name.endswith("._engine_run_backward"):
        return "backward()"
    if event.name.endswith(".__enter__"):
        return f"{event.name.removesuffix('.__enter__')}()"
    is_spelt = not event.is_native or not frames or event.name in source.line_at(frames[-1])
    if "._" in event.name.replace(".__config__", "") or not is_spelt:
        return f"this use of {event.backend.upper()}"
    return f"{inside[0].module}, through {event.name}()," if inside else f"{event.name}()"


def change(write: Event) -> str:
    value = write.fields.get("value")
    return f"unsetting {write.name}" if value is None else f"{write.name}={value!r}"


def has_committed(events: list[Event]) -> bool:
    """Whether the program itself, outside any import, has chosen a device or put data on one."""
    return any(
        event.kind == "call"
        and (event.fields.get("commits") or event.role in ("selects", "enters", "computes"))
        and not is_importing(event)
        for event in events
    )


@dataclass(frozen=True)
class Blame:
    run: Run

    def _with_no_source(self, process: Process) -> Frame:
        end = process.first("imported")
        origin = end.fields.get("origin") if end else None
        if origin:
            return Frame(origin, 1 if origin.endswith(".py") else 0, "", self.run.target or "")
        return Frame(process.program, 0)

    def innermost(self, stack: Stack | None, process: Process) -> Frame:
        return stacks.innermost(stack or (), self.run.target or "") or self._with_no_source(process)

    def line(self, event: Event) -> Frame:
        return self.innermost(event.stack, event.process)

    def import_statement(self, stack: Stack, trimmed: bool = False) -> Frame | None:
        return stacks.import_statement(stack, self.run.target or "", trimmed)

    def _is_users(self, frame: Frame) -> bool:
        if frame.is_installed or frame.is_standard_library:
            return False
        return frame.is_main or PurePath(frame.path).is_relative_to(self.run.folder)

    def related(self, event: Event, message: str) -> Related:
        return Related(self.line(event), message)

    def finding(
        self,
        rule: str,
        event: Event,
        *,
        message: str,
        breaks: str,
        help: str,
        frame: Frame | None = None,
        related: tuple[Related, ...] = (),
        severity: Severity = "error",
        victim: Process | None = None,
    ) -> Finding:
        frame = frame or self.line(event)
        whole = event.stack or ()
        way = whole[: whole.index(frame)] if frame in whole else ()
        users = [i for i, step in enumerate(way) if self._is_users(step)]
        if users and not self._is_users(frame):
            verb = "imports" if whole[users[-1] + 1].is_importlib else "reaches"
            related = (Related(way[users[-1]], f"your code {verb} it here"), *related)
        stack = tuple(step for step in whole if not step.is_importlib)
        # Under `imports` the processes are dormant's own, and their number says nothing.
        processes = frozenset([] if self.run.target else [victim or event.process])
        return Finding(rule, message, breaks, help, frame, stack, related, severity, processes)
