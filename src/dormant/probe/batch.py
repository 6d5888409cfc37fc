"""Probes many modules, and imports what they share only once.

A process imports something that several modules are sure to need, and then forks for each of them.
So no module is given an import that it would not have made.

If that import starts the driver, a fork would be spoiled. One module is then probed by itself, to
show the way to the culprit, and the need goes on a list. The others that have it are guilty anyway.
They are left to the next batch, which imports them one after another in one process: a convoy.
"""

import gc
import os
import sys

from .importing import Probe, threads
from .plan import GuiltyList, Plan
from .sharing import FEW, Shared, Sharing
from .traces import STARTS, TELLTALES, WRITE, Traces

FIT, GUILTY, UNFIT = b"f", b"g", b"u"  # what an import ahead turns out to be
STARTED = 77  # the status of a probe whose import started the driver


class Batch:
    def __init__(self, path: str) -> None:
        self.plan = Plan.read(path)
        self.folder = os.path.dirname(path)
        self.sharing = Sharing(self.plan.needs)
        self.probe = Probe()
        self.guilty = GuiltyList(self.plan.guilty_list)

    def _import_ahead(self, need: str, modules: list[str]) -> bytes:
        traces = Traces()
        module, _, name = need.partition(":")
        try:
            __import__(module, fromlist=[name] if name else [])
        except BaseException:
            return UNFIT
        self.probe.settle()
        gc.freeze()  # or each child's collector would copy every page
        # A switch that comes early could hide a culprit. A package's own is early anyway.
        is_their_package = all(f"{m}.".startswith(f"{need}.") for m in modules)
        if traces.include(WRITE) or (traces.flip_a_switch and not is_their_package):
            return UNFIT
        if traces.include(*STARTS):
            return GUILTY
        return UNFIT if len(threads()) > 1 or traces.include(*TELLTALES) else FIT

    def _try_ahead(self, need: str, users: list[str]) -> bytes | None:
        """None in the child, where the import was fit. The parent waits for all of its users."""
        reading, writing = os.pipe()
        try:
            if (child := os.fork()) == 0:
                os.write(writing, verdict := self._import_ahead(need, users))
                if verdict == FIT:
                    return None
                os._exit(0)
            os.waitpid(child, 0)
            os.write(writing, UNFIT)  # so that the read cannot block
            return os.read(reading, 1)
        finally:
            os.close(reading)
            os.close(writing)

    def _judge(self, module: str, *needs: str) -> bool:
        """Whether it could be imported, and started the driver. That puts `needs` on the list."""
        if (child := os.fork()) == 0:
            try:
                traces = Traces()
                if self.probe.judge(module) and traces.include(*STARTS):
                    self.guilty.add(*needs, *traces.starting_modules())
                    os._exit(STARTED)
            finally:
                os._exit(0)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == STARTED

    def _show_the_way(self, need: str, users: list[str]) -> list[str]:
        """Returns those that it took to get as far as the culprit."""
        for count, module in enumerate(users, start=1):
            if self._judge(module, need):
                return users[:count]
        return users

    def _convoy(self, groups: list[Shared]) -> None:
        """It ends at an import that changes what the others would find."""
        for index, (need, modules) in enumerate(groups):
            shared = Traces()
            verdict = self._import_ahead(need, modules)
            if index == 0 and verdict != GUILTY:
                self.guilty.strike(need)
                return
            if verdict == UNFIT:  # it gets another try, at the head of the next convoy
                return
            # To those that ask before they import it, the caches that it has filled are empty.
            early = [module for module in modules if self.sharing.asks_before(need, module)]
            if not all(self._follow(module) for module in modules if module not in early):
                return
            if early:
                shared.empty_caches()
            if not all(map(self._follow, early)):
                return

    def _follow(self, module: str) -> bool:
        """Whether others can follow it in turn."""
        os.utime(self.folder)  # the launcher's time limit starts again
        traces, folder = Traces(), os.getcwd()
        outcome = self.probe.attempt(module, follows=True)
        if traces.include(WRITE) or traces.flip_a_switch:
            return False
        self.probe.conclude(outcome)
        traces.empty_caches()
        os.chdir(folder)
        return True

    def _without_followers(self, modules: list[str]) -> list[str]:
        guilty = self.guilty.read()
        if len(self.sharing.having(guilty, self.plan.modules)) <= FEW:
            return modules
        followers = set(self.sharing.having(guilty, modules))
        return [module for module in modules if module not in followers]

    def run(self) -> None:
        """Ends the process. A loop, so that imports get no deeper a stack than they would have."""
        modules = self._without_followers(self.plan.modules)
        if len(modules) < len(self.plan.modules):
            if (child := os.fork()) == 0:
                try:
                    self._convoy(self.sharing.groups(self.guilty.read(), self.plan.modules))
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
        while shared := self.sharing.most_shared(modules := self._without_followers(modules)):
            need, users = shared
            if (verdict := self._try_ahead(need, users)) is None:
                self.sharing.met.add(need)  # this is now the child, which goes on with them alone
                modules = users
                continue
            if verdict == FIT:
                done = users
            else:
                self.sharing.unfit.add(need)
                done = self._show_the_way(need, users) if verdict == GUILTY else []
            modules = [module for module in modules if module not in done]
        while modules:
            module, *modules = modules
            if self._judge(module):
                modules = self._without_followers(modules)
        os._exit(0)


def main() -> None:
    Batch(sys.argv.pop()).run()
