"""What each result was worked out from, so that an edit redoes only the results that it bears on.

It is a graph. A leaf is one part of one file, and every other node lists the nodes that it read.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Part(NamedTuple):
    path: str
    name: str  # a global name, or one of those below


ANY_FILE = ""  # with a name, whether any file has begun or ceased to define it
WHOLE_FILE = "<file>"
HEADER = "<header>"  # what bears on every name: star imports, futures and lazy loading
DEFINED = "<defined>"  # which names it defines
PROMISED = "<promised>"  # which names a lazy package declares, and which modules it takes whole
IMPORTED = "<imported>"  # which names it imports
NEEDED = "<needed>"  # what it imports under no test
FRAMEWORK = "<framework>"  # whether it imports one
DEFERS = "<defers>"  # whether its functions may import another package
MENTIONS = "<mentions>"  # whether its text holds the word that follows
# Their digest is the list itself. One lookup can need thousands, so the cache keeps them.
LISTED = DEFINED, PROMISED


# A part and its digest. It is a plain tuple, as those are the quickest to unpickle.
Leaf = tuple[str, str, bytes]
Node = Leaf | frozenset[int]
Lists = dict[tuple[str, str], bytes]  # the digests of parts that are LISTED


class Reads:
    def __init__(self, digest: Callable[[Part], bytes]) -> None:
        self.nodes: list[Node] = []  # each comes after those that it read
        self.current: set[int] = set()
        self._numbers: dict[tuple[str, str] | frozenset[int], int] = {}
        self._digest = digest

    def note(self, path: str, name: str) -> None:
        if (number := self._numbers.get((path, name))) is None:
            leaf = path, name, self._digest(Part(path, name))
            number = self._numbers[path, name] = len(self.nodes)
            self.nodes.append(leaf)
        self.current.add(number)

    def begin(self) -> set[int]:
        outer, self.current = self.current, set()
        return outer

    def end(self, outer: set[int]) -> int:
        """The node for all that was read since `begin`, which counts as read by the outer work."""
        if len(self.current) == 1:
            number = self.current.pop()
        else:
            node = frozenset(self.current)
            number = self._numbers.setdefault(node, len(self.nodes))
            if number == len(self.nodes):
                self.nodes.append(node)
        outer.add(number)
        self.current = outer
        return number


def outdated(nodes: Sequence[Node], changed: set[Part]) -> set[int]:
    found: set[int] = set()
    for number, node in enumerate(nodes):
        if node[:2] in changed if isinstance(node, tuple) else not found.isdisjoint(node):
            found.add(number)
    return found
