"""Lays a timeline out, in pixels.

Left to right is the order of events, and not their time. An import takes seconds and the calls
that matter take microseconds, and in this way ranks that did the same thing line up.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from ...events.frames import Place
from ...events.timeline import Lane, Mark, Stage, Timeline, Trail
from ..terminal import printable

WIDTH = 970  # it is stretched to this, and scrolls if it needs more
GAP = 14
BADGE, MAX_BADGES = 18, 3  # a finding's number, in front of a label
CHARACTER = 6.7  # the width of one in a label
LONGEST_LABEL = 34
TALL, SHORT = 52, 15  # a lane that repeats the one above has no labels
ROOMY = 8  # up to so many lanes, each has its labels
MAX_LANES = 300


@dataclass
class Spot:
    """A mark's position and label in the chart."""

    mark: Mark
    label: str  # empty where the lane above has said it
    x: float = 0
    y: int = 0
    culprit_of: list[int] = field(default_factory=list)  # the findings' numbers
    step_of: list[int] = field(default_factory=list)

    @property
    def badges(self) -> list[tuple[int, int]]:
        """Return the offset and the number of each finding's badge."""
        return [(BADGE * i, number) for i, number in enumerate(self.culprit_of[:MAX_BADGES])]

    @property
    def indent(self) -> int:
        return BADGE * len(self.badges)

    @property
    def width(self) -> float:
        return self.indent + CHARACTER * len(self.label) + GAP


class Span(NamedTuple):
    stage: Stage
    left: float
    right: float


@dataclass
class Row:
    lane: Lane
    parent: "Row | None"
    fork: Spot | None  # in the parent's row
    y: int = 0
    is_repeat: bool = False
    spots: list[Spot] = field(default_factory=list)

    @property
    def left(self) -> float:
        return self.fork.x + GAP if self.fork else 0

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    @property
    def name(self) -> str:
        # A rank's own children, such as its data loaders, inherit its variables.
        inherits_rank = self.parent and self.parent.lane.rank == self.lane.rank
        return self.lane.program if inherits_rank else self.lane.name

    def spans(self, right: float) -> Iterator[Span]:
        stage, left = self.lane.stage, self.left
        for spot in self.spots:
            if spot.mark.stage != stage:
                yield Span(stage, left, spot.x)
                stage, left = spot.mark.stage, spot.x
        yield Span(stage, left, right)


class Arrow(NamedTuple):
    finding: int
    path: str


@dataclass
class Chart:
    rows: list[Row]
    arrows: list[Arrow]
    width: int
    height: int
    left_out: int  # lanes beyond MAX_LANES
    has_hosts: bool


def _label(mark: Mark, is_culprit: bool) -> str:
    is_brief = mark.label.endswith("()") and mark.kind != "write" and not is_culprit
    text = printable(mark.label.rpartition(".")[2] if is_brief else mark.label)
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}…"


def _chosen(timeline: Timeline, trails: list[Trail]) -> set[Lane]:
    """Return the lanes to draw: first those that a finding touches, each with its ancestors."""
    lanes = timeline.lanes
    steps = {step for trail in trails for step in trail.steps}
    parents = {child: lane for lane in lanes for child in lane.children}
    chosen: set[Lane] = set()
    for lane in sorted(lanes, key=lambda lane: steps.isdisjoint(lane.marks))[:MAX_LANES]:
        chosen.add(lane)
        while lane in parents:
            chosen.add(lane := parents[lane])
    return chosen


def _by_rank(lanes: list[Lane]) -> list[Lane]:
    return sorted(lanes, key=lambda lane: -1 if lane.rank is None else lane.rank)


def _spots(trails: list[Trail], numbers: Mapping[Place, int], lanes: set[Lane]) -> dict[Mark, Spot]:
    culprits = {trail.culprit for trail in trails}
    spots = {m: Spot(m, _label(m, m in culprits)) for lane in lanes for m in lane.marks}
    for trail in trails:
        for spot in filter(None, map(spots.get, trail.steps)):
            found = spot.culprit_of if spot.mark is trail.culprit else spot.step_of
            found[:] = sorted({*found, numbers[trail.finding]})
    return spots


def _repeats(row: Row, above: Row) -> bool:
    def shape(row: Row) -> object:
        spots = [(s.mark.kind, s.mark.frame, s.mark.stage, s.culprit_of) for s in row.spots]
        return row.lane.host, row.lane.program, row.lane.stage, spots

    return row.fork is above.fork and shape(row) == shape(above)


def _rows(timeline: Timeline, chosen: set[Lane], spots: Mapping[Mark, Spot]) -> list[Row]:
    """Return the rows of the process tree from the top down, with every spot placed."""
    rows: list[Row] = []
    waiting = [Row(lane, None, None) for lane in reversed(_by_rank(timeline.roots))]
    while waiting:
        row = waiting.pop()
        if row.lane not in chosen:
            continue
        row.spots = [spots[mark] for mark in row.lane.marks]
        row.is_repeat = len(chosen) > ROOMY and bool(rows) and _repeats(row, rows[-1])
        row.y = (rows[-1].y if rows else -16) + (SHORT if row.is_repeat else TALL)
        x = row.left + GAP
        for index, spot in enumerate(row.spots):
            spot.x, spot.y = x, row.y
            if row.is_repeat:
                spot.x, spot.label = rows[-1].spots[index].x, ""
            x += spot.width
            # The children of a later fork go on top, so that no line crosses a lane.
            waiting += [Row(child, row, spot) for child in reversed(_by_rank(spot.mark.children))]
        rows.append(row)
    return rows


def _fit(spots: Collection[Spot]) -> int:
    """Spread the spots over the page. Return the width that they then need."""
    scale = max(1.0, min([1.8, *((WIDTH - spot.width) / spot.x for spot in spots)]))
    for spot in spots:
        spot.x = int(spot.x * scale)
    return max([WIDTH, *(int(spot.x + spot.width) for spot in spots)])


def _path(start: Spot, end: Spot) -> str:
    """Return an SVG path that keeps below the bars, since the labels are above them."""
    x, y = start.x + 3, start.y + 10
    if start.y == end.y:
        return f"M{x},{y} C{x + 12},{y + 12} {end.x - 22},{y + 12} {end.x - 7},{y - 1}"
    low = end.y + 19
    return (
        f"M{start.x},{y} V{low - 12} q0,12 12,12 H{end.x - 34} "
        f"Q{end.x - 15},{low} {end.x - 8},{end.y + 9}"
    )


def draw(timeline: Timeline, numbers: Mapping[Place, int]) -> Chart:
    """Lay out a timeline. `numbers` maps each finding that is reported to its number."""
    trails = [trail for trail in timeline.trails if trail.finding in numbers]
    chosen = _chosen(timeline, trails)
    spots = _spots(trails, numbers, chosen)
    rows = _rows(timeline, chosen, spots)
    width = _fit(spots.values())
    # Above a repeated lane there is no room, so the last of the repeats has the arrows for all.
    crowded = {row.y for row, below in pairwise(rows) if below.is_repeat}
    arrows = [
        Arrow(numbers[trail.finding], _path(start, end))
        for trail in trails
        for start, end in pairwise(filter(None, map(spots.get, trail.steps)))
        if end.y not in crowded
    ]
    lanes = timeline.lanes
    has_hosts = len({lane.host for lane in lanes}) > 1
    height = rows[-1].y + 28
    left_out = len(lanes) - len(rows)
    return Chart(rows, list(dict.fromkeys(arrows)), width, height, left_out, has_hosts)
