"""Finds the line that is starting the driver now, or that started it earlier."""

import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from .. import source_files
from ..errors import DormantError
from ..events.frames import NOWHERE, Frame, Stack
from ..recording.journal import stack_from
from ..rules.shared import stacks

# The first line that started the driver while a guard was watching.
first_seen: "Culprit | None" = None


def _code_at(frame: Frame) -> str:
    return source_files.line_at(frame).strip()


class Culprit(NamedTuple):
    """The line that starts the driver, with its stack."""

    frame: Frame
    stack: Stack

    def explain(self) -> str:
        """Return the program's frames as text, with the line marked."""
        steps = [f for f in self.stack if not f.is_standard_library and not stacks.is_framework(f)]
        return "\n".join(
            f"{'>' if step == self.frame else ' '} {step}  {_code_at(step)}".rstrip()
            for step in steps or [self.frame]
        )


def caller_stack() -> Stack:
    frames = (Frame(*frame) for frame in reversed(stack_from(sys._getframe())))
    return tuple(frame for frame in frames if frame.package not in ("dormant", "_dormant"))


def find_culprit(depth: int = 0) -> Culprit:
    """Return the line to blame on the current stack, ignoring the outermost `depth` frames."""
    stack = caller_stack()[depth:]
    frame = stacks.import_statement(stack) or stacks.innermost(stack) or NOWHERE
    return Culprit(frame, stack)


def note_start() -> Culprit:
    """Return the line that is starting the driver, and remember it if it is the first."""
    global first_seen
    culprit = find_culprit()
    first_seen = first_seen or culprit
    return culprit


def _in_the_recording() -> Frame | None:
    from ..recording.reader import RUN_SUFFIX, read_run
    from ..rules.shared.blame import Blame

    run = read_run(Path(os.environ["DORMANT_RECORD"] + RUN_SUFFIX))
    process = next((p for p in reversed(run.processes) if p.pid == os.getpid()), None)
    start = process.driver_start() if process else None
    if start is None:
        return None
    return stacks.import_statement(start.stack) or Blame(run).line(start)


def known_start_line() -> Frame | None:
    """Return the line that started the driver, if `dormant run` or a guard saw it."""
    if os.environ.get("DORMANT_RECORD"):
        try:
            return _in_the_recording()
        except DormantError:
            pass
    return first_seen.frame if first_seen else None


def describe_driver_start() -> str:
    """Return a sentence that names the line that started the driver, or says how to find it."""
    if frame := known_start_line():
        return f"It was started at {frame}: {_code_at(frame)}".removesuffix(": ")
    command = shlex.join([os.path.basename(sys.executable), *sys.orig_argv[1:]])
    return f"To find the line that started it, run: dormant run -- {command}"
