"""`dormant run --keep-going --fix`: the fixes of `check`, for the lines that the run redirected."""

import argparse
import difflib
import os
from collections.abc import Iterator, Sequence

from .. import source_files
from ..events.findings import Finding
from ..events.frames import Frame
from ..events.kinds import Redirect
from ..events.run import Run
from ..reports.paths import shorten
from ..reports.words import plural
from ..rules.cuda_only_api import CUDA_ONLY_API
from ..rules.hardcoded_backend import HARDCODED_BACKEND
from ..rules.hardcoded_device import HARDCODED_DEVICE
from ..rules.shared.blame import Blame
from ..rules.shared.origins import origins
from . import check
from .options import announce

RULES = HARDCODED_DEVICE.name, HARDCODED_BACKEND.name, CUDA_ONLY_API.name

Line = tuple[str, int]  # a file's real path, and a line in it


def _lines_to_fix(run: Run, findings: Sequence[Finding]) -> dict[tuple[Frame, str], set[Frame]]:
    """Map each reported line and kind of redirect to the lines where a fix could mend it."""
    reported = {finding.frame for finding in findings if finding.rule in RULES}
    evidence: dict[tuple[Frame, str], set[Frame]] = {}
    for redirect in {(r.kind, r.stack): r for r in run.events(Redirect)}.values():
        if (line := Blame(run).line(redirect)) in reported:
            cures = evidence.setdefault((line, redirect.kind), {line})
            cures.update(origins(redirect, run.folder))
    return evidence


def _is_the_projects(frame: Frame, root: str) -> bool:
    is_inside = os.path.realpath(frame.path).startswith(os.path.join(os.path.realpath(root), ""))
    return is_inside and not frame.is_installed and os.path.isfile(frame.path)


def _line_of(frame: Frame) -> Line:
    return os.path.realpath(frame.path), frame.line


def _span(frame: Frame) -> Iterator[Line]:
    """Yield the lines of the frame's statement, since `check` may point at another of them."""
    statement = source_files.simple_statement(frame)
    first, last = (statement.lineno, statement.end_lineno) if statement else (frame.line, None)
    return ((os.path.realpath(frame.path), line) for line in range(first, (last or first) + 1))


def _kept_lines(path: str, before: list[str]) -> dict[Line, int]:
    """Return the new number of each line that has not changed."""
    matcher = difflib.SequenceMatcher(None, before, source_files.load(path).lines, autojunk=False)
    blocks = matcher.get_matching_blocks()
    return {(path, old + n + 1): new + n + 1 for old, new, size in blocks for n in range(size)}


def _make_fixes(lines: set[Line]) -> None:
    parser = argparse.ArgumentParser()
    check.configure(parser)
    parser.set_defaults(command_name="check")
    paths = sorted({path for path, _ in lines})
    flags = "--fix", "--unsafe-fixes", "--force-exclude", "--select", ",".join(RULES)
    job = check.Check(parser.parse_args([*flags, "--", *paths]), after_a_run=True)
    fixed = job.fix([one for one in job.run()[0] if _line_of(one.finding.frame) in lines])
    if any(one.finding.limit for one in fixed):
        announce("the changes need torch 2.6 or later, which the project does not yet require.")
    elif any(one.finding.fix == "unsafe" for one in fixed):
        announce("read the changes: `dormant check` would make some only with --unsafe-fixes.")
    job.request = job.request._replace(after_a_run=False)
    job.list_unported(fixed, job.run()[0])
    for message in (*job.gaps.problems, *job.gaps.limits):
        announce(shorten(message))


def fix(run: Run, findings: Sequence[Finding], root: str) -> None:
    """Change the files under `root`, and say which findings are left."""
    evidence = _lines_to_fix(run, findings)
    spans = {frame: set(_span(frame)) for frames in evidence.values() for frame in frames}
    before = {}
    for frame in (frame for frame in spans if _is_the_projects(frame, root)):
        before[os.path.realpath(frame.path)] = source_files.file_of(frame).lines
    for path in [path for path, lines in before.items() if source_files.load(path).lines != lines]:
        announce(f"not fixed, because it has changed since it ran: {shorten(path)}")
        del before[path]
    lines = {line for span in spans.values() for line in span if line[0] in before}
    if lines:
        _make_fixes(lines)
    kept = {key: new for path in before for key, new in _kept_lines(path, before[path]).items()}
    changed = lines - kept.keys()
    unmended = {finding.frame for finding in findings if finding.rule in RULES}
    unmended -= {line for line, _ in evidence}  # what remains failed, and was not redirected
    for (line, _), cures in evidence.items():
        if not any(spans[cure] & changed for cure in cures):
            unmended.add(line)
    left = sorted((frame.path, kept.get(_line_of(frame), frame.line)) for frame in unmended)
    if left:
        announce(f"there is no fix for {plural(len(left), 'line')}:")
        for path, number in left:
            announce(f"  {shorten(path)}:{number}")
    if changed:
        announce(
            "the report is of the code as it ran. Run again without --keep-going for a verdict."
        )
    elif not left:
        announce("there is nothing to fix.")
