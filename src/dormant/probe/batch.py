"""Probes many modules, and imports what they share only once.

A process imports something that several modules are sure to need, and then forks for each of them.
It goes on only if that import left the device alone. So each culprit is run for real, by a module's
own process, and no module is given an import that it would not have made.
"""

import gc
import os
import sys

from ..record import recorder
from .importing import Probe
from .plan import BARRIER, QUESTION, TOGETHER, Plan

ALWAYS_AHEAD = "torch"  # takes the longest, and nothing that comes before it changes its import
FEW = 3
STARTS = [b'"effect":"%s"' % effect for effect in (b"initialise", b"context", b"use", b"fork-flag")]
TELLTALES = [*STARTS, b'"event":"environ"', b'"event":"failure"']


def _package(need: str) -> str:
    return need.partition(":")[0].partition(".")[0]


def _is_met(need: str) -> bool:
    module, _, name = need.partition(":")
    if TOGETHER in need:
        return all(map(_is_met, need.split(TOGETHER)))
    if _package(need) in sys.stdlib_module_names:  # too quick to be worth a fork
        return True
    return module in sys.modules and (
        not name or name in getattr(sys.modules[module], "__dict__", ())
    )


def _is_worth_a_fork(need: str, users: list[str]) -> bool:
    """What takes long is mostly a dependency, and seldom a module that a few siblings share."""
    return len(users) > (FEW if _package(need) == _package(users[0]) else 1)


def _switches() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if "CUDA" in k or k.startswith("JAX_")}


def _has_recorded(telltales: list[bytes]) -> bool:
    with open(recorder.current.journal.path, "rb") as journal:
        events = journal.read()
    return any(telltale in events for telltale in telltales)


class Batch:
    def __init__(self, path: str) -> None:
        self.plan = Plan.read(path)
        self.tally = f"{path}.guilty"  # a byte for each, from whichever process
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
            parent = "" if TOGETHER in need else need.rpartition(":" if ":" in need else ".")[0]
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

    def _import(self, need: str) -> None:
        for module, _, name in (part.partition(":") for part in need.split(TOGETHER)):
            __import__(module, fromlist=[name] if name else [])

    def _import_past_culprits(self, need: str) -> None:
        from .known import KnownCulprits

        guard = KnownCulprits(set(self.plan.culprits))
        guard.engage()
        self._import(need)
        guard.release()
        self.probe.has_asked |= guard.has_answered

    def _import_ahead(self, need: str, modules: list[str]) -> bool:
        switches = _switches()
        try:
            (self._import_past_culprits if self.plan.culprits else self._import)(need)
        except BaseException:
            return False
        self.probe.settle()
        threading = sys.modules.get("threading")
        if _has_recorded(TELLTALES) or (threading and threading.active_count() > 1):
            return False
        self.met.add(need)
        gc.freeze()  # or each child's collector would copy every page
        # A switch that comes early could hide a culprit. A package's own is early anyway.
        return switches == _switches() or all(f"{m}.".startswith(f"{need}.") for m in modules)

    def _most_shared(self, modules: list[str]) -> tuple[str, list[str]] | None:
        users: dict[str, list[str]] = {}
        for module in modules:
            for need in self._ahead_of(module):
                users.setdefault(need, []).append(module)
        shared = (item for item in users.items() if _is_worth_a_fork(*item))
        return max(shared, key=lambda item: (item[0] == ALWAYS_AHEAD, len(item[1])), default=None)

    def _is_out_of_patience(self) -> bool:
        return os.path.exists(self.tally) and os.path.getsize(self.tally) >= self.plan.patience

    def _judge(self, module: str) -> None:
        if (child := os.fork()) == 0:
            try:
                self.probe.judge(module)
                if _has_recorded(STARTS):
                    with open(self.tally, "ab") as tally:
                        tally.write(b".")
            finally:
                os._exit(0)
        os.waitpid(child, 0)

    def run(self) -> None:
        """Ends the process. A loop, so that imports get no deeper a stack than they would have."""
        modules = self.plan.modules
        while not self._is_out_of_patience() and (shared := self._most_shared(modules)):
            need, users = shared
            reading, writing = os.pipe()
            if (child := os.fork()) == 0:
                if not self._import_ahead(need, users):
                    os._exit(0)
                os.write(writing, b"fit")
                modules = users
            else:
                os.waitpid(child, 0)
                os.write(writing, b"-")  # so that the read cannot block
                if os.read(reading, 3) == b"fit":
                    modules = [module for module in modules if module not in users]
                else:
                    self.unfit.add(need)
            os.close(reading)
            os.close(writing)
        for module in modules:
            if not self._is_out_of_patience():
                self._judge(module)
        os._exit(0)


def main() -> None:
    Batch(sys.argv.pop()).run()
