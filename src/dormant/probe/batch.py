"""Probes many modules, and imports what they share only once.

A process imports something that several modules are sure to need, and then forks for each of them.
It goes on only if that import left the device alone. So whatever touches the device is always run
afresh, by the module's own process, and no module is given an import that it would not have made.
"""

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

BARRIER = "|"
TOGETHER = ","  # joins modules that are tried as one need
ALWAYS_AHEAD = "torch"  # takes the longest, and nothing that comes before it changes its import
TELLTALES = (
    *(b'"effect":"%s"' % effect for effect in (b"initialise", b"context", b"use", b"fork-flag")),
    *(b'"event":"%s"' % event for event in (b"environ", b"failure")),
)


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


def _switches() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if "CUDA" in k or k.startswith("JAX_")}


class Batch:
    def __init__(
        self,
        needs: dict[str, list[str]],
        probe: "Callable[[str], None]",
        settle: "Callable[[], str]",
    ) -> None:
        """`probe` never returns. `settle` follows each shared import, and names the journal."""
        self.needs, self.probe, self.settle = needs, probe, settle
        self.met: set[str] = set()
        self.unfit: set[str] = set()

    def _ahead_of(self, module: str) -> dict[str, None]:
        """What can be imported in advance, in the module's own order."""
        found: dict[str, None] = {}
        visited: dict[str, bool] = {}
        is_barred = False

        def visit(need: str) -> bool:
            """Whether it is fit, as far as is known."""
            nonlocal is_barred
            is_barred = is_barred or need == BARRIER
            if need in visited or need == BARRIER or need in self.met or _is_met(need):
                return visited.get(need, True)
            visited[need] = True
            parent = "" if TOGETHER in need else need.rpartition(":" if ":" in need else ".")[0]
            is_fit = (not parent or visit(parent)) and need not in self.unfit
            if is_fit and (not is_barred or _package(need) == ALWAYS_AHEAD):
                found[need] = None
            fits = [visit(inner) for inner in self.needs.get(need, ())]
            visited[need] = is_fit and all(fits)
            if not visited[need]:
                found.pop(need, None)
            return visited[need]

        try:
            visit(module)
        except RecursionError:
            return {}
        return found

    def _import_ahead(self, need: str, modules: list[str]) -> bool:
        switches = _switches()
        try:
            for module, _, name in (part.partition(":") for part in need.split(TOGETHER)):
                __import__(module, fromlist=[name] if name else [])
        except BaseException:
            return False
        with open(self.settle(), "rb") as journal:
            events = journal.read()
        threading = sys.modules.get("threading")
        if any(telltale in events for telltale in TELLTALES) or (
            threading and threading.active_count() > 1
        ):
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
        shared = (item for item in users.items() if len(item[1]) > 1)
        return max(shared, key=lambda item: (item[0] == ALWAYS_AHEAD, len(item[1])), default=None)

    def run(self, modules: list[str]) -> None:
        """Ends the process. A loop, so that imports get no deeper a stack than they would have."""
        while shared := self._most_shared(modules):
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
            if (child := os.fork()) == 0:
                self.probe(module)
            os.waitpid(child, 0)
        os._exit(0)


def read_plan(path: str) -> tuple[list[str], dict[str, list[str]]]:
    """The first line lists the modules to probe. Each other has a module, and then its needs."""
    with open(path, encoding="utf-8") as plan:
        modules, *lines = map(str.split, plan)
    return modules, {module: needs for module, *needs in lines}
