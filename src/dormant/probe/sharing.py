"""Chooses what to import ahead for several modules, by what each is sure to need."""

import sys
from collections import Counter
from itertools import takewhile

from .plan import BARRIER, QUESTION

ALWAYS_AHEAD = "torch"  # takes the longest, and nothing that comes before it changes its import
FEW = 3

Shared = tuple[str, list[str]]  # a need, and the modules that have it


def _parent(need: str) -> str:
    return need.rpartition(":" if ":" in need else ".")[0]


def _package(need: str) -> str:
    return need.partition(":")[0].partition(".")[0]


def _is_met(need: str) -> bool:
    module, _, name = need.partition(":")
    if _package(need) in sys.stdlib_module_names:  # too quick to be worth a fork
        return True
    return module in sys.modules and (
        not name or name in getattr(sys.modules[module], "__dict__", ())
    )


def _is_worth_a_fork(need: str, users: list[str]) -> bool:
    """What takes long is mostly a dependency, and seldom a module that a few siblings share."""
    return len(users) > (FEW if _package(need) == _package(users[0]) else 1)


class Sharing:
    def __init__(self, needs: dict[str, list[str]]) -> None:
        self.needs = needs
        self.met: set[str] = set()
        self.unfit: set[str] = set()
        self._all: dict[str, set[str]] = {}

    def _ahead_of(self, module: str) -> dict[str, None]:
        """What can be imported in advance, in the module's own order."""
        found: dict[str, None] = {}
        visited: dict[str, bool] = {}
        is_barred = False

        def visit(need: str, owner: str = "") -> bool:
            """Whether it is fit, as far as is known."""
            nonlocal is_barred
            if need in (BARRIER, QUESTION):
                # Another module's question is judged when that module is.
                is_barred |= need == BARRIER or f"{owner}.".startswith(f"{module}.")
                return True
            if need in visited or need in self.met or _is_met(need):
                return visited.get(need, True)
            visited[need] = True
            parent = _parent(need)
            is_fit = (not parent or visit(parent)) and need not in self.unfit
            if is_fit and (not is_barred or _package(need) == ALWAYS_AHEAD):
                found[need] = None
            fits = [visit(inner, need) for inner in self.needs.get(need, ())]
            visited[need] = is_fit and all(fits)
            if not visited[need]:
                found.pop(need, None)
            return visited[need]

        try:
            visit(module)
        except RecursionError:
            return {}
        return found

    def all_of(self, module: str) -> set[str]:
        """In whatever order, and whatever comes between."""
        if module not in self._all:
            found, waiting = self._all.setdefault(module, {module, ""}), [module]
            for need in waiting:
                new = {_parent(need), *self.needs.get(need, ())} - found
                found |= new
                waiting += new
        return self._all[module]

    def most_shared(self, modules: list[str]) -> Shared | None:
        users: dict[str, list[str]] = {}
        for module in modules:
            for need in self._ahead_of(module):
                users.setdefault(need, []).append(module)
        shared = (item for item in users.items() if _is_worth_a_fork(*item))
        return max(shared, key=lambda item: (item[0] == ALWAYS_AHEAD, len(item[1])), default=None)

    def having(self, needs: set[str], modules: list[str]) -> list[str]:
        return [module for module in modules if needs and not needs.isdisjoint(self.all_of(module))]

    def groups(self, guilty: set[str], modules: list[str]) -> list[Shared]:
        """What needs less goes first, or it would be imported as a part of something else."""
        left = sorted(self.having(guilty, modules), key=lambda module: len(self.all_of(module)))
        groups = []
        while left:
            counts = Counter(need for m in left for need in sorted(guilty & self.all_of(m)))
            [(need, _)] = counts.most_common(1)
            groups.append((need, [module for module in left if need in self.all_of(module)]))
            left = [module for module in left if need not in self.all_of(module)]
        return groups

    def asks_before(self, need: str, module: str) -> bool:
        """Whether it makes a call of its own before it gets to that need."""
        if need in self.all_of(_parent(module)):
            return False
        before = takewhile(lambda n: need not in self.all_of(n), self.needs.get(module, ()))
        return not {BARRIER, QUESTION}.isdisjoint(before)
