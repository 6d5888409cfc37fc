"""Probes many modules, and imports what they share only once.

A process imports something that several modules are sure to need, and then forks for each of them.
So no module is given an import that it would not have made.

If that import starts the driver, a fork would be spoiled. The modules are then all guilty anyway,
and follow it one after another in the same process, as a convoy. One of them is also probed by
itself, to show the way to the culprit that they share.
"""

import gc
import os
import sys

from .importing import Probe
from .plan import BARRIER, QUESTION, Plan
from .traces import STARTS, TELLTALES, WRITE, Traces

ALWAYS_AHEAD = "torch"  # takes the longest, and nothing that comes before it changes its import
FEW = 3
FIT, GUILTY, UNFIT = b"f", b"g", b"u"  # what an import ahead turns out to be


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


class Batch:
    def __init__(self, path: str) -> None:
        self.plan = Plan.read(path)
        self.folder = os.path.dirname(path)
        self.probe = Probe()
        self.met: set[str] = set()
        self.unfit: set[str] = set()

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
            parent = need.rpartition(":" if ":" in need else ".")[0]
            is_fit = (not parent or visit(parent)) and need not in self.unfit
            if is_fit and (not is_barred or _package(need) == ALWAYS_AHEAD):
                found[need] = None
            fits = [visit(inner, need) for inner in self.plan.needs.get(need, ())]
            visited[need] = is_fit and all(fits)
            if not visited[need]:
                found.pop(need, None)
            return visited[need]

        try:
            visit(module)
        except RecursionError:
            return {}
        return found

    def _import_ahead(self, need: str, modules: list[str]) -> bytes:
        traces = Traces()
        module, _, name = need.partition(":")
        try:
            __import__(module, fromlist=[name] if name else [])
        except BaseException:
            return UNFIT
        self.probe.settle()
        # A switch that comes early could hide a culprit. A package's own is early anyway.
        is_own = all(f"{m}.".startswith(f"{need}.") for m in modules)
        if traces.include(WRITE) or (traces.flip_a_switch and not is_own):
            return UNFIT
        self.met.add(need)
        if traces.include(*STARTS):
            return GUILTY if self.plan.convoys and len(modules) > FEW else UNFIT
        threading = sys.modules.get("threading")
        if traces.include(*TELLTALES) or (threading and threading.active_count() > 1):
            return UNFIT
        gc.freeze()  # or each child's collector would copy every page
        return FIT

    def _convoy(self, modules: list[str]) -> None:
        """It ends at a module that changes what the others would find."""
        # What needs less goes first, or it would be imported as a part of something else.
        for module in sorted(modules, key=lambda module: len(self._ahead_of(module))):
            os.utime(self.folder)  # the launcher's time limit starts again
            traces = Traces()
            outcome = self.probe.attempt(module, follows=True)
            if traces.include(WRITE) or traces.flip_a_switch:
                return
            self.probe.conclude(outcome)
            traces.empty_caches()
            gc.freeze()

    def _most_shared(self, modules: list[str]) -> tuple[str, list[str]] | None:
        users: dict[str, list[str]] = {}
        for module in modules:
            for need in self._ahead_of(module):
                users.setdefault(need, []).append(module)
        shared = (item for item in users.items() if _is_worth_a_fork(*item))
        return max(shared, key=lambda item: (item[0] == ALWAYS_AHEAD, len(item[1])), default=None)

    def _judge(self, module: str) -> bool:
        """Whether it could be imported."""
        if (child := os.fork()) == 0:
            is_imported = False
            try:
                is_imported = self.probe.judge(module)
            finally:
                os._exit(not is_imported)
        return os.waitpid(child, 0)[1] == 0

    def _try_ahead(self, need: str, users: list[str]) -> bytes | None:
        """None in the child, where the import was fit. The parent waits for all of its users."""
        reading, writing = os.pipe()
        try:
            if (child := os.fork()) == 0:
                os.write(writing, verdict := self._import_ahead(need, users))
                if verdict == FIT:
                    return None
                if verdict == GUILTY:
                    self._convoy(users)
                os._exit(0)
            os.waitpid(child, 0)
            os.write(writing, UNFIT)  # so that the read cannot block
            return os.read(reading, 1)
        finally:
            os.close(reading)
            os.close(writing)

    def run(self) -> None:
        """Ends the process. A loop, so that imports get no deeper a stack than they would have."""
        modules = self.plan.modules
        while shared := self._most_shared(modules):
            need, users = shared
            verdict = self._try_ahead(need, users)
            if verdict is None:
                modules = users
            elif verdict == UNFIT:
                self.unfit.add(need)
            else:
                modules = [module for module in modules if module not in users]
                if verdict == GUILTY:
                    any(map(self._judge, users))  # up to the first that gets as far as the culprit
        for module in modules:
            self._judge(module)
        os._exit(0)


def main() -> None:
    Batch(sys.argv.pop()).run()
