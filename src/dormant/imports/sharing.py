"""Imports many modules, each as if in a fresh interpreter, but runs shared imports only once.

When several modules would all run the same import next, a copy of the process makes it, and they go
on from there. So each module gets just the imports that it makes itself, in its own order.
"""

import gc
import marshal
import mmap
import os
import sys

from ..recording import recorder
from . import snapshot
from .steps import Import, ImportChain, Steps
from .worker import Importer

# A module alone, or an import with the modules that would all make it next.
Group = str | tuple[Import, dict[str, ImportChain]]


class WatchedKey(str):
    """A key for sys.modules that notices when a name is looked up there, and never matches it."""

    name: str
    was_asked = False

    def __new__(cls, name: str) -> "WatchedKey":
        key = super().__new__(cls, "sys")  # a valid name, for code that iterates over sys.modules
        key.name = name
        return key

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        self.was_asked |= type(other) is str and other == self.name
        return self is other


def _import_and_watch(shared: Import, watched: set[str]) -> tuple[BaseException | None, set[str]]:
    """Run an import. Return its error, and the names in `watched` that it sought in sys.modules."""
    module, name = shared
    keys = [WatchedKey(one) for one in watched]
    sys.modules.update(dict.fromkeys(keys, sys))
    error, pid = None, os.getpid()
    try:
        exec(f"from {module} import {name}" if name else f"__import__({module!r})", {**globals()})
    except BaseException as raised:
        error = raised
    if os.getpid() != pid:  # the import has forked, and this is its child
        os._exit(0)
    asked = {key.name for key in keys if key.was_asked}
    for key in keys:
        sys.modules.pop(key, None)
    return error, asked


class Batch:
    def __init__(self, path: str, only_outcome: bool) -> None:
        with open(path, "rb") as file:
            self.modules, plan = marshal.load(file)
        self.progress = f"{path}.progress"
        self.steps = Steps(plan)
        self.importer = Importer(only_outcome)
        self.unshared: set[tuple[str, Import]] = set()  # what a module has to import for itself
        self.reached_from: dict[str, list[ImportChain]] = {name: [] for name in self.modules}
        self.error: BaseException | None = None  # of the latest shared import

    def _groups(self, modules: list[str]) -> list[Group]:
        """Group the modules by the import that each would run next."""
        by_innermost: dict[object, dict[str, dict[Import, ImportChain]]] = {}
        for module in modules:
            steps = self.steps.next_for(module)
            steps = {key: step for key, step in steps.items() if (module, key) not in self.unshared}
            by_innermost.setdefault(next(reversed(steps), module), {})[module] = steps
        groups: list[Group] = []
        for members in by_innermost.values():
            first, *others = members.values()
            if others:  # the outermost import that they have in common saves the most work
                key = next(key for key in first if all(key in steps for steps in others))
                groups.append((key, {module: steps[key] for module, steps in members.items()}))
            else:
                groups += members
        return groups[::-1]

    def _import_ahead(self, shared: Import, chains: dict[str, ImportChain]) -> list[str]:
        """Run a shared import, and return the modules that can use it in place of their own."""
        os.utime(self.progress)  # the launcher's time limit starts again
        recorder.current.journal.write("sharing", name=next(iter(chains)), stack=())
        # In their own imports, these would be in sys.modules by now.
        importers = {module: {frame[3] for frame in chain} for module, chain in chains.items()}
        self.error, asked = _import_and_watch(shared, set().union(*importers.values()))
        self.steps.done.add(shared)
        sharers = [module for module in chains if asked.isdisjoint(importers[module])]
        for module in sharers:
            self.reached_from[module].append(chains[module])
        if not snapshot.is_possible():
            return sharers[:1]
        if self.error is None:
            self.importer.prepare_for_copies()
        snapshot.stop_thread_pools()
        gc.freeze()  # or each copy's collector would touch every page
        return sharers

    def _judge(self, module: str) -> None:
        """Import and judge one module, and then end the process."""
        with open(self.progress, "ab") as progress:
            progress.write(b".")
        self.importer.judge(module, self.reached_from[module], self.error)

    def run(self) -> None:
        """Judge every module, and then end the process.

        It loops instead of recursing, so that imports get no deeper a stack than usual.
        """
        groups = self._groups(self.modules)
        while groups:
            group = groups.pop()
            if isinstance(group, str):
                if not groups or (child := snapshot.fork()) == 0:  # the last needs no copy
                    self._judge(group)
                os.waitpid(child, 0)
                continue
            shared, chains = group
            does_share = mmap.mmap(-1, len(chains))  # shared with the copy
            if (child := snapshot.fork()) == 0:
                sharers = self._import_ahead(shared, chains)
                does_share[:] = bytes(module in sharers for module in chains)
                groups = [*sharers] if self.error else self._groups(sharers)
                continue
            os.waitpid(child, 0)
            others = [module for index, module in enumerate(chains) if not does_share[index]]
            self.unshared.update((module, shared) for module in others)
            groups += self._groups(others)
        os._exit(0)


def main(only_outcome: bool) -> None:
    # Imports make little garbage, and collecting it takes an eighth of their time.
    gc.set_threshold(100_000)
    Batch(sys.argv.pop(), only_outcome).run()
