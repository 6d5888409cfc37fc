"""Imports many modules, each as the first in an interpreter, and runs what they begin with once.

When several modules would all run the same import next, a copy of the process makes it, and they go
on from there. So each module gets just the imports that it makes itself, in its own order.
"""

import gc
import marshal
import mmap
import os
import sys

from ..record import recorder
from . import snapshot
from .steps import Import, Step, Steps
from .worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..record.journal import Frame

Group = str | tuple[Import, dict[str, Step]]  # a module, or an import and those that make it next


class Lookout(str):
    """A key for sys.modules that notices when a name is looked up there, and never matches it."""

    name: str
    was_asked = False

    def __new__(cls, name: str) -> "Lookout":
        lookout = super().__new__(cls, "sys")  # for whoever goes through all the modules
        lookout.name = name
        return lookout

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        self.was_asked |= type(other) is str and other == self.name
        return self is other


def _import_and_watch(module: str, name: str, watched: set[str]) -> set[str]:
    """Make the import. Returns those of `watched` that it looked for in sys.modules."""
    lookouts = [Lookout(one) for one in watched if one not in sys.modules]
    sys.modules.update(dict.fromkeys(lookouts, sys))
    imported = __import__(module, fromlist=[name] if name else [])
    if name:
        getattr(imported, name)
    asked = {lookout.name for lookout in lookouts if lookout.was_asked}
    for lookout in lookouts:
        sys.modules.pop(lookout, None)
    return asked


class Batch:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.modules, plan = marshal.load(file)
        self.progress = f"{path}.progress"
        self.steps = Steps(plan)
        self.worker = Worker()
        self.refused: set[tuple[str, Import]] = set()  # what a module has to import for itself
        self.reached_from: dict[str, list[list[Frame]]] = {name: [] for name in self.modules}

    def _groups(self, modules: list[str]) -> list[Group]:
        """The modules, by the import that they would run next."""
        by_innermost: dict[object, dict[str, dict[Import, Step]]] = {}
        for module in modules:
            steps = self.steps.next_for(module)
            steps = {key: step for key, step in steps.items() if (module, key) not in self.refused}
            by_innermost.setdefault(next(reversed(steps), module), {})[module] = steps
        groups: list[Group] = []
        for members in by_innermost.values():
            first, *others = members.values()
            if others:  # the outermost that they have in common does the most at once
                key = next(key for key in first if all(key in steps for steps in others))
                groups.append((key, {module: steps[key] for module, steps in members.items()}))
            else:
                groups += members
        return groups[::-1]

    def _import_ahead(self, shared: Import, steps: dict[str, Step]) -> list[str]:
        """Make the import. Returns the modules for which that was as good as their own."""
        recorder.current.journal.write("sharing", name=next(iter(steps)), stack=())
        watched = {name for step in steps.values() for name in (*step.running, *step.postponed)}
        try:
            asked = _import_and_watch(*shared, watched)
        except BaseException:  # each module will meet it for itself, with its own traceback
            return []
        self.steps.done.add(shared)
        # It would have found these in sys.modules. Importing the standard library is no asking.
        missed = {name for name in asked if name not in sys.modules}
        served = [
            module
            for module, step in steps.items()
            if asked.isdisjoint(step.running) and missed.isdisjoint(step.postponed)
        ]
        for module in served:
            self.reached_from[module].append(steps[module].frames)
        if not snapshot.is_possible():
            return served[:1]
        self.worker.prepare_for_copies()
        snapshot.stop_thread_pools()
        gc.freeze()  # or each copy's collector would touch every page
        return served

    def _judge(self, module: str) -> None:
        """Ends the process."""
        with open(self.progress, "ab") as progress:
            progress.write(b".")
        self.worker.judge(module, self.reached_from[module])

    def run(self) -> None:
        """Ends the process. It is a loop, so that imports get no deeper a stack than usual."""
        groups = self._groups(self.modules)
        while groups:
            group = groups.pop()
            if isinstance(group, str):
                if not groups or (child := snapshot.fork()) == 0:  # the last needs no copy
                    self._judge(group)
                os.waitpid(child, 0)
                continue
            shared, steps = group
            is_served = mmap.mmap(-1, len(steps))  # shared with the copy
            if (child := snapshot.fork()) == 0:
                served = self._import_ahead(shared, steps)
                is_served[:] = bytes(module in served for module in steps)
                groups = self._groups(served)
                continue
            os.waitpid(child, 0)
            others = [module for index, module in enumerate(steps) if not is_served[index]]
            self.refused.update((module, shared) for module in others)
            groups += self._groups(others)
        os._exit(0)


def main() -> None:
    gc.set_threshold(100_000)  # imports make little garbage, and looking for it takes an eighth
    Batch(sys.argv.pop()).run()
