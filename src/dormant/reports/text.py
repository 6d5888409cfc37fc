"""The report for people."""

import functools
import io
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import TextIO

from .. import source_files
from ..events.findings import Cell, Comparison, Finding, Report
from . import memory, words
from .chain import frame_groups
from .paths import brief_place, place, shorten
from .terminal import SEVERITY_STYLES, Line, write_lines

WIDTH = 100
COLUMN = 48  # the width of one rank's calls. Two stand side by side, and more go below


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


@functools.cache  # a static check says the same thing thousands of times
def _paragraph(label: str, style: str, text: str, indent: str = "") -> list[Line]:
    hang = " " * len(f"{indent}{label} ")
    wrapped = textwrap.wrap(text, WIDTH - len(hang), break_long_words=False, break_on_hyphens=False)
    return [
        [(hang, "") if number else (f"{indent}{label} ", style), (line, "")]
        for number, line in enumerate(wrapped)
    ]


def _chain(finding: Finding, all_frames: bool) -> Iterator[Line]:
    chain = frame_groups(finding)
    if sum(len(part.frames) for part in chain if all_frames or not part.is_library) < 2:
        return
    yield [("  How execution got there:", "bold")]
    for group in chain:
        if group.is_library and not all_frames:
            yield [(f"    ... {group}", "dim")]
            continue
        for frame in group.frames:
            marker = "  > " if frame == finding.frame else "    "
            head = f"{marker}{brief_place(frame)}  "
            code = _cut(source_files.line_at(frame).strip(), max(50, WIDTH - len(head)))
            yield [(head, "cyan"), (code, "")]


def _row(marker: str, cells: Sequence[Line]) -> Line:
    line = [(marker, "bold")]
    for cell in cells:
        line += [*cell, (" " * max(COLUMN - sum(len(text) for text, _ in cell), 2), "")]
    while line[1:] and not line[-1][0].strip():
        line.pop()
    return line


def _comparison(comparison: Comparison) -> Iterator[Line]:
    """Yield a table, in which the places go below the calls if they do not fit beside them."""

    def where(cell: Cell) -> str:
        return f"  {PurePath(str(cell.frame)).name}" if cell.frame else ""

    yield [("  The ranks' last collectives:", "bold")]
    fits = all(len(cell.text + where(cell)) < COLUMN - 1 for row in comparison.rows for cell in row)
    for start in range(0, len(comparison.headers), 2):
        yield _row("    ", [[(header, "dim")] for header in comparison.headers[start : start + 2]])
        for number, row in enumerate(comparison.rows):
            cells = row[start : start + 2] or (Cell("..."),)
            marker = "  > " if number == comparison.marked else "    "
            yield _row(marker, [[(c.text, ""), (where(c) if fits else "", "cyan")] for c in cells])
            if row and not fits:
                yield _row("    ", [[(where(cell), "cyan")] for cell in cells])


def _entry(findings: Sequence[Finding], all_frames: bool, said: set[str]) -> Iterator[Line]:
    """Yield the lines of the first finding, and the places of the others.

    `said` holds the explanations that were already printed, which are not repeated.
    """
    finding, *others = findings
    label = f"{finding.severity}[{finding.rule}]:"
    yield from _paragraph(label, SEVERITY_STYLES[finding.severity], words.headline(finding))
    yield [("  --> ", "blue"), (place(finding.frame), "")]
    if code := source_files.line_at(finding.frame).strip():
        yield [(f"  {finding.frame.line} | ", "blue"), (code, "bold")]
    yield from _chain(finding, all_frames)
    if finding.comparison:
        yield from _comparison(finding.comparison)
    for frame, note in finding.related:
        yield [("  note: ", "bold"), (brief_place(frame), "cyan"), (f": {note}", "")]
    if origins := words.origins(finding):
        yield from _paragraph("seen:", "bold", origins, "  ")
    if others:
        places = ", ".join(brief_place(other.frame) for other in others)
        count = words.plural(len(others), "more line")
        yield from _paragraph("also:", "bold", f"{count}: {places}", "  ")
    for label, style, text in (
        ("breaks:", "bold", finding.breaks),
        ("help:", "bold green", finding.help),
    ):
        yield from _paragraph(label, style, "as above" if text in said else text, "  ")
        said.add(text)
    yield []


def _problems(report: Report) -> Iterator[Line]:
    for problem in words.problems(report):
        yield from _paragraph("problem:", "bold red", problem)


def ending(report: Report, has_problems: bool = True) -> Iterator[Line]:
    """Yield the lines that follow the findings: memory, problems, limits and the verdict."""
    yield from memory.lines(report)
    if has_problems:
        yield from _problems(report)
    for limit in words.limits(report):
        yield from _paragraph("limit:", "dim", limit)
    if report.exit_status == 3:
        yield [(words.verdict(report), "bold red")]
    elif report.findings:
        worst = min(report.findings, key=lambda finding: finding.severity != "error")
        more = f" More: dormant explain {worst.rule}"
        yield [(words.verdict(report), "bold"), (more, "")]
    else:
        yield [(words.verdict(report), "bold green")]
    if fixable := words.fixable(report):
        yield [(fixable, "green")]


def _entries(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Group a dependency's warnings by rule, since the reader cannot fix them one by one."""
    entries: dict[object, list[Finding]] = {}
    for finding in findings:
        is_shared = finding.severity == "warning" and finding.frame.is_installed
        entries.setdefault(finding.rule if is_shared else finding.place, []).append(finding)
    return list(entries.values())


def _lines(report: Report, all_frames: bool) -> Iterator[Line]:
    by_package: dict[tuple[str, str], list[Finding]] = {}
    for finding in sorted(report.findings, key=lambda finding: finding.severity):
        frame = finding.frame
        owner = frame.package if frame.package and not frame.is_main else shorten(frame.path)
        by_package.setdefault((owner, finding.severity), []).append(finding)
    if report.is_dry:
        yield from ([(words.DRY_RUN, "bold")], [])
    if report.exit_status == 3:  # why there is no verdict matters more than any warning
        yield from _problems(report)
    said: set[str] = set()
    for (owner, severity), findings in by_package.items():
        yield [(f"{owner}: {words.plural(len(findings), severity)}", "bold underline")]
        yield []
        for entry in _entries(findings):
            yield from _entry(entry, all_frames, said)
    yield from ending(report, has_problems=report.exit_status != 3)


def describe(findings: Sequence[Finding]) -> str:
    """Return the findings alone, as plain text."""
    text, said = io.StringIO(), set[str]()
    write_lines((line for finding in findings for line in _entry([finding], False, said)), text)
    return text.getvalue().rstrip()


def write(report: Report, stream: TextIO, all_frames: bool = False) -> None:
    write_lines(_lines(report, all_frames), stream)
