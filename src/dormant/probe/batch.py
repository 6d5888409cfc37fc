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
from .plan import Plan
from .sharing import Sharing
from .traces import STARTS, TELLTALES, WRITE, Traces

FIT, GUILTY, UNFIT = b"f", b"g", b"u"  # what an import ahead turns out to be


class Batch:
    def __init__(self, path: str) -> None:
        self.plan = Plan.read(path)
        self.folder = os.path.dirname(path)
        self.sharing = Sharing(self.plan.needs)
        self.probe = Probe()

    def _known_guilty(self) -> set[str]:
        """The needs whose culprits have been shown, by this batch or another."""
        if not self.plan.guilty_list:
            return set()
        with open(self.plan.guilty_list, encoding="utf-8") as file:
            return set(file.read().split())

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
        if traces.include(*STARTS):
            return GUILTY if self.plan.guilty_list else UNFIT
        threading = sys.modules.get("threading")
        if traces.include(*TELLTALES) or (threading and threading.active_count() > 1):
            return UNFIT
        gc.freeze()  # or each child's collector would copy every page
        return FIT

    def _convoy(self, modules: list[str]) -> None:
        """It ends at a module that changes what the others would find."""
        # What needs less goes first, or it would be imported as a part of something else.
        for module in sorted(modules, key=lambda module: len(self.sharing.all_of(module))):
            os.utime(self.folder)  # the launcher's time limit starts again
            gc.freeze()
            traces = Traces()
            outcome = self.probe.attempt(module, follows=True)
            if traces.include(WRITE) or traces.flip_a_switch:
                return
            self.probe.conclude(outcome)
            traces.empty_caches()

    def _judge(self, module: str) -> bool:
        """Whether it could be imported, and started the driver."""
        if (child := os.fork()) == 0:
            is_guilty = False
            try:
                traces = Traces()
                is_guilty = self.probe.judge(module) and traces.include(*STARTS)
            finally:
                os._exit(not is_guilty)
        return os.waitpid(child, 0)[1] == 0

    def _show_the_way(self, need: str, users: list[str]) -> None:
        if any(map(self._judge, users)):
            with open(self.plan.guilty_list, "a", encoding="utf-8") as file:
                file.write(f"{need}\n")

    def _try_ahead(self, need: str, users: list[str], may_fit: bool) -> bytes | None:
        """None in the child, where the import was fit. The parent waits for all of its users."""
        reading, writing = os.pipe()
        try:
            if (child := os.fork()) == 0:
                verdict = self._import_ahead(need, users)
                if verdict == GUILTY or (verdict == FIT and may_fit):
                    os.write(writing, verdict)
                    if verdict == FIT:
                        return None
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
        modules, sharing = self.plan.modules, self.sharing
        while shared := sharing.choose(modules, known := self._known_guilty()):
            need, users = shared
            verdict = self._try_ahead(need, users, may_fit=need not in known)
            if verdict is None:
                sharing.met.add(need)
                modules = users
            elif verdict == UNFIT:
                sharing.unfit.add(need)
            else:
                modules = [module for module in modules if module not in users]
                if verdict == GUILTY and need not in self._known_guilty():
                    self._show_the_way(need, users)
        for module in modules:
            self._judge(module)
        os._exit(0)


def main() -> None:
    Batch(sys.argv.pop()).run()
