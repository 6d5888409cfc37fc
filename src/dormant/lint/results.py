"""What one check leaves for the next, so that an edit redoes only what it bears on."""

import functools
import pickle
from collections.abc import Mapping

from .reading.finder import Finder, Layout
from .reading.library import Library
from .reading.reads import ANY_FILE, DEFINED, LISTED, Lists, Node, Part, outdated
from .summary import Summary, Task


class Results:
    """An edit changes few summaries, so the bulk of them is saved again as it was pickled."""

    def __init__(self, packed: bytes = b"") -> None:
        self._pickled: bytes
        self._graphs: dict[str, bytes]
        self.lists: Lists
        self._pickled, changes, self._graphs, self.lists = (
            pickle.loads(packed) if packed else (pickle.dumps({}), {}, {}, {})
        )
        self._bulk: dict[Task, Summary] = pickle.loads(self._pickled)
        self.summaries = {task: s for task, s in (self._bulk | changes).items() if s}

    def forget(self, edited: set[str], layout: Layout) -> None:
        """Keep only what rests on nothing that has changed."""
        digest = functools.cache(Library(Finder(layout.roots)).digest)

        def stale_in(nodes: list[Node]) -> set[int]:
            leaves = {Part(*n[:2]): n[2] for n in nodes if type(n) is tuple and n[0] in edited}
            changed = {part for part, old in leaves.items() if digest(part) != old}
            names = {
                name.decode()
                for part in changed
                if part.name == DEFINED
                for name in set(leaves[part].split()) ^ set(digest(part).split())
            }
            return outdated(nodes, changed | {Part(ANY_FILE, n) for n in names})

        stale = {name: stale_in(pickle.loads(graph)) for name, graph in self._graphs.items()}
        summaries = self.summaries.items()
        self.summaries = {task: s for task, s in summaries if s.read[1] not in stale[s.read[0]]}
        self.lists = {part: words for part, words in self.lists.items() if part[0] not in edited}

    def packed(self, summaries: dict[Task, Summary], new: Mapping[str, list[Node]]) -> bytes:
        """With this check's summaries in place of the old, and its graphs of reads."""
        leaves = (node for nodes in new.values() for node in nodes if type(node) is tuple)
        lists = self.lists | {(path, name): words for path, name, words in leaves if name in LISTED}
        graphs = self._graphs | {name: pickle.dumps(nodes) for name, nodes in new.items()}
        graphs = {name: graphs[name] for name in {s.read[0] for s in summaries.values()}}
        tasks = summaries.keys() | self._bulk.keys()
        changes = {t: summaries.get(t) for t in tasks if summaries.get(t) is not self._bulk.get(t)}
        if len(changes) > len(summaries) / 2:
            return pickle.dumps((pickle.dumps(summaries), {}, graphs, lists))
        return pickle.dumps((self._pickled, changes, graphs, lists))
