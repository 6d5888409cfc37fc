"""The part of the text report that a dry run adds."""

from collections.abc import Iterator, Sequence

from ..events.findings import Report
from ..events.memory import Peak, amount, main_lines, main_parts, margin
from .paths import brief_place
from .terminal import Line

HEADERS = ("", "allocated", "reserved", "GPU", "to spare", "peak at")
MOST_LINES = 5


def outcome(peak: Peak) -> str:
    return "ran out" if peak.ran_out else amount(margin(peak.usage))


def highest(peaks: Sequence[Peak]) -> Peak:
    """Return the peak that came nearest to its GPU's size."""
    return min(peaks, key=lambda peak: (not peak.ran_out, margin(peak.usage)))


def _table(peaks: Sequence[Peak]) -> Iterator[Line]:
    rows: list[tuple[str, ...]] = [HEADERS]
    for peak in peaks:
        sizes = peak.usage.allocated, peak.usage.reserved, peak.usage.capacity
        where = brief_place(peak.frame) if peak.frame else ""
        rows.append((peak.owner, *map(amount, sizes), outcome(peak), where))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        numbers = "".join(f"  {cell:>{w}}" for cell, w in zip(row[1:-1], widths[1:], strict=False))
        is_header = row is HEADERS
        yield [
            (f"  {row[0]:{widths[0]}}{numbers}", "dim" if is_header else ""),
            (f"  {row[-1]}".rstrip(), "dim" if is_header else "cyan"),
        ]


def lines(report: Report) -> Iterator[Line]:
    if report.stand_ins:
        yield [("Lines that stand-ins steered, which may go another way on hardware:", "bold")]
        for frame, message in report.stand_ins:
            yield [(f"  {brief_place(frame)}", "cyan"), (f": {message}", "")]
        yield []
    if not report.peaks:
        return
    yield [("Peak memory:", "bold")]
    yield from _table(report.peaks)
    peak = highest(report.peaks)
    yield [(f"At the peak of {peak.owner} ({peak.usage.name}):", "bold")]
    for kind, size in main_parts(peak.usage).items():
        yield [(f"  {amount(size):>10}  {kind}", "")]
    if holdings := main_lines(peak.usage)[:MOST_LINES]:
        yield [("The lines that hold the most:", "bold")]
    for each in holdings:
        place = brief_place(each.stack[-1])
        yield [(f"  {amount(each.size):>10}  ", ""), (place, "cyan"), (f"  {each.kind}", "")]
    yield []
