"""The report for people."""

import re
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePath
from typing import TextIO

from ..rules import source
from ..rules.findings import Finding, Frame, Report
from .paths import shorten

WIDTH = 100
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow"}
NOT_INSTALLED = re.compile(r"not judged: (\S+) is not installed")
# Source lines and variables are other people's text, and must not steer the terminal.
CONTROL = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))} | {9: "    "}

Line = list[tuple[str, str]]  # pieces of text, each with its style


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'es' if noun.endswith('s') else 's'}" if count != 1 else f"1 {noun}"


def _place(frame: Frame, brief: bool = True) -> str:
    path = shorten(frame.path)
    parts = PurePath(frame.path).parts
    depth = frame.module.count(".") + 1 + (parts[-1:] == ("__init__.py",))
    if brief and len(parts) > depth and PurePath(parts[-depth]).stem == frame.package:
        path = str(PurePath(*parts[-depth:]))  # from the package down
    return f"{path}:{frame.line}" if frame.line else path


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _paragraph(label: str, style: str, text: str, indent: str = "") -> Iterator[Line]:
    hang = " " * len(f"{indent}{label} ")
    wrapped = textwrap.wrap(text, WIDTH - len(hang), break_long_words=False, break_on_hyphens=False)
    for number, line in enumerate(wrapped):
        yield [(hang, "") if number else (f"{indent}{label} ", style), (line, "")]


def _chain(finding: Finding) -> Iterator[Line]:
    def is_plumbing(frame: Frame) -> bool:
        is_foreign = frame.is_framework and frame.package != finding.frame.package
        return frame != finding.frame and (frame.is_standard_library or is_foreign)

    if sum(not is_plumbing(frame) for frame in finding.stack) < 2:
        return
    yield [("  How execution got there:", "bold")]
    for folded, group in groupby(finding.stack, is_plumbing):
        frames = list(group)
        if folded:
            packages = ", ".join(dict.fromkeys(frame.package for frame in frames))
            yield [(f"    ... {_plural(len(frames), 'frame')} in {packages}", "dim")]
            continue
        for frame in frames:
            marker = "  > " if frame == finding.frame else "    "
            head = f"{marker}{_place(frame)}  "
            code = _cut(source.line_at(frame).strip(), max(50, WIDTH - len(head)))
            yield [(head, "cyan"), (code, "")]


def _finding(finding: Finding) -> Iterator[Line]:
    count = len(finding.processes)
    message = finding.message + (f" (in {count} processes)" if count > 1 else "")
    label = f"{finding.severity}[{finding.rule}]:"
    yield from _paragraph(label, SEVERITY_STYLES[finding.severity], message)
    yield [("  --> ", "blue"), (_place(finding.frame, brief=False), "")]
    if code := source.line_at(finding.frame).strip():
        yield [(f"  {finding.frame.line} | ", "blue"), (code, "bold")]
    yield from _chain(finding)
    for frame, note in finding.related:
        yield [("  note: ", "bold"), (_place(frame), "cyan"), (f": {note}", "")]
    yield from _paragraph("breaks:", "bold", finding.breaks, "  ")
    yield from _paragraph("help:", "bold green", finding.help, "  ")
    yield []


def _limits(report: Report) -> list[str]:
    missing = [match[1] for limit in report.limits if (match := NOT_INSTALLED.fullmatch(limit))]
    if len(missing) < 2:
        return report.limits
    others = [limit for limit in report.limits if not NOT_INSTALLED.fullmatch(limit)]
    return [f"not judged, because they are not installed: {', '.join(missing)}", *others]


def _summary(report: Report) -> Line:
    severities = [finding.severity for finding in report.findings]
    counts = [_plural(severities.count(s), s) for s in SEVERITY_STYLES if s in severities]
    machine = {"real": "this machine", "cpu": "a machine with no accelerator"}.get(
        report.machine, f"a simulated {report.machine}"
    )
    if report.exit_status == 3:
        return [(f"No verdict on {machine}" + "".join(f", {c}" for c in counts) + ".", "bold red")]
    if not counts:
        return [(f"No findings on {machine}.", "bold green")]
    rule = report.findings[0].rule
    return [
        (f"{' and '.join(counts)} on {machine}.", "bold"),
        (f" More: dormant explain {rule}", ""),
    ]


def _lines(report: Report) -> Iterator[Line]:
    by_package: dict[str, list[Finding]] = {}
    for finding in report.findings:
        frame = finding.frame
        owner = frame.package if frame.package and not frame.is_main else shorten(frame.path)
        by_package.setdefault(owner, []).append(finding)
    for owner, findings in by_package.items():
        yield [(f"{owner}: {_plural(len(findings), 'finding')}", "bold underline")]
        yield []
        for finding in findings:
            yield from _finding(finding)
    for problem in report.problems:
        yield from _paragraph("problem:", "bold red", shorten(problem))
    for limit in _limits(report):
        yield from _paragraph("limit:", "dim", shorten(limit))
    yield _summary(report)


def _printable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "utf-8"
    return text.translate(CONTROL).encode(encoding, "backslashreplace").decode(encoding)


def write(report: Report, stream: TextIO) -> None:
    lines = [[(_printable(text, stream), style) for text, style in line] for line in _lines(report)]
    if not stream.isatty():  # rich takes as long to import as the rest of dormant
        stream.writelines("".join(text for text, _ in line).rstrip() + "\n" for line in lines)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    for line in lines:
        console.print(Text.assemble(*line))
