"""Remembers results, and breaks circles.

A result must not depend on what was traced before it, or a cached check could differ from a cold
one. One that was cut short by a circle does, so it is kept only until the statement ends.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ..reading.reads import Reads

Result = TypeVar("Result")
NEVER = 1 << 30


class Memory:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        # Each result comes with the node for what it was worked out from.
        self._lasting: dict[Hashable, tuple[Any, int]] = {}
        self._passing: dict[Hashable, tuple[Any, int, int, object]] = {}
        self._visits: list[object] = []  # a token for each depth
        self._depths: dict[Hashable, int] = {}  # of what is being worked out
        self._cut_at = NEVER  # the least depth to which a circle has led back

    @property
    def depth(self) -> int:
        return len(self._depths)

    def end_statement(self) -> None:
        self._passing.clear()

    def distrust(self) -> None:
        """All that is being worked out rests on something that will change."""
        self._cut_at = -1

    def recall(
        self,
        key: Hashable,
        work: Callable[[], Result],
        in_circle: Result,
        identity: Hashable = None,
    ) -> Result:
        """`identity` says what counts as a circle, if not the key. With no key, nothing is kept."""
        identity = identity or key
        if identity in self._depths:
            self._cut_at = min(self._cut_at, self._depths[identity])
            return in_circle
        result: Result
        if known := self._lasting.get(key):
            result, read = known
            self._reads.current.add(read)
            return result
        if key in self._passing:
            result, read, depth, visit = self._passing[key]
            # It holds only inside the circle that cut it short.
            if depth < 0 or self._visits[depth : depth + 1] == [visit]:
                self._cut_at = min(self._cut_at, depth)
                self._reads.current.add(read)
                return result
        outer, self._cut_at = self._cut_at, NEVER
        depth = self._depths[identity] = len(self._depths)
        self._visits.append(object())
        reader = self._reads.begin()
        try:
            result = work()
            read = self._reads.end(reader)
            if key is not None and self._cut_at >= depth:
                self._lasting[key] = result, read
            elif key is not None:
                self._passing[key] = result, read, self._cut_at, self._visits[self._cut_at]
        finally:
            del self._depths[identity], self._visits[-1]
            self._cut_at = min(outer, self._cut_at if self._cut_at < depth else NEVER)
        return result
