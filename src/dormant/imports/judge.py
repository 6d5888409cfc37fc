"""Judges imports: the work behind `dormant imports` and `assert_import_clean`."""

import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import ceil
from pathlib import Path

from ..errors import DormantError
from ..events.findings import Report
from ..events.kinds import DeviceCall
from ..events.run import Run
from ..launch.guardian import guarded
from ..launch.watch import machine_environment
from ..reports.timeline import timeline
from ..rules import import_needs_device
from ..rules.diagnose import diagnose
from ..rules.gaps import describe_outcome
from ..settings import gitignore_spec
from ..simulation.machines import CPU, Machine
from ..vendors.system import usable_cores
from .batch import split_batch
from .interpreter import Interpreter
from .plan import Plan, make_plan

DEFAULT_TIMEOUT = 120
MAX_BATCH = 2000  # modules in one recording
SLICES_PER_BATCH = 8  # enough to even out the work
MAX_JOBS = 8  # each holds a copy of torch, and on a real machine perhaps a context
ONLY_A_FOLDER = (
    "{} is a folder with no __init__.py, so importing it ran nothing. Install the package, name a "
    "module in it, or add --recursive"
)


def _check_name(module: str) -> None:
    if not isinstance(module, str):
        raise TypeError(f"expected the name of a module, not {module!r}")
    is_a_file = module.endswith(".py") and os.path.isfile(module)
    if is_a_file or not all(part.isidentifier() for part in module.split(".")):
        guess = module.removesuffix(".py").strip("./").replace("/", ".").replace("-", "_")
        valid = all(part.isidentifier() for part in guess.split("."))
        hint = f" Did you mean {guess!r}?" if valid else ""
        raise DormantError(f"{module!r} is not the name of a module, as `import` takes it.{hint}")


def _without_excluded(sources: Mapping[str, str], patterns: Sequence[str], root: Path) -> list[str]:
    """Return the modules that no pattern excludes, by their name or by their file's path."""
    files = gitignore_spec(patterns, "exclude")
    names = [p.rstrip("/").replace("/", ".") for p in patterns if not p.startswith(("/", "!"))]

    def is_excluded(module: str) -> bool:
        verdict = files.check_file(os.path.relpath(sources[module] or ".", root)).include
        if verdict is not None and Path(sources[module]).absolute().is_relative_to(root):
            return verdict
        return any(fnmatchcase(f".{module}.", f"*.{name}.*") for name in names)

    return [module for module in sources if not (patterns and is_excluded(module))]


def _touched_the_device(run: Run) -> bool:
    end = run.import_end
    calls = (call for call in run.events(DeviceCall) if end is None or call.time < end.time)
    return any(calls) or bool(end and end.loads_driver)


def _has_succeeded(run: Run) -> bool:
    return run.import_end is not None and not run.import_end.error


def _is_below(module: str, packages: set[str]) -> bool:
    parts = module.split(".")
    return any(".".join(parts[:end]) in packages for end in range(1, len(parts)))


def _batches(modules: Sequence[str], jobs: int) -> list[list[str]]:
    """Split the modules into batches, keeping neighbours together as they share most imports."""
    if sys.platform != "linux":  # elsewhere it is not safe to fork after torch
        return [[module] for module in modules]
    count = jobs * ceil(len(modules) / (jobs * MAX_BATCH))
    batches: list[list[str]] = [[] for _ in range(count)]
    for index, module in enumerate(modules):
        batches[index * count * SLICES_PER_BATCH // len(modules) % count].append(module)
    return list(filter(None, batches))


@dataclass
class _Judge:
    """Judges a batch of modules on the machine, and on the CPU those that touched a device."""

    interpreter: Interpreter
    machine: Machine
    named: Sequence[str]  # the rest are their submodules
    plan: Plan
    with_timelines: bool
    # Importing anything below one of these fails in just the same way.
    failed: dict[Machine, set[str]] = field(default_factory=lambda: defaultdict(set))

    def is_wanted(self, module: str, machine: Machine) -> bool:
        return module in self.named or not _is_below(module, self.failed[machine])

    def _runs(self, modules: Sequence[str], machine: Machine) -> Iterator[Run]:
        """Yield a run for each module.

        A module that crashes or hangs in a batch is imported again alone, which shows why.
        """
        pending = {module: None for module in modules if self.is_wanted(module, machine)}
        may_share, is_retry = True, machine != self.machine
        while pending and not self.interpreter.cancelled.is_set():
            runs: Iterable[tuple[str, Run | None]] = [(next(iter(pending)), None)]
            if may_share and len(pending) > 1:
                batch = self.interpreter.import_many(list(pending), self.plan, machine, is_retry)
                runs = split_batch(batch, is_retry)
            count = len(pending)
            for module, shared in runs:
                del pending[module]
                if self.is_wanted(module, machine):
                    run = shared or self.interpreter.import_one(module, machine, is_retry)
                    if not _has_succeeded(run):
                        self.failed[machine].add(module)
                    elif shared is None:
                        may_share = False  # sharing was at fault, and would stall again
                    yield run
            may_share = may_share and len(pending) < count
            pending = {module: None for module in pending if self.is_wanted(module, machine)}

    def _report(self, run: Run) -> Report:
        report = diagnose(run, is_submodule=run.target not in self.named)
        if self.with_timelines and (report.findings or run.target in self.named):
            report.timelines.append(timeline(run, report.findings))
        is_folder = run.target in self.named and run.import_end and run.import_end.is_folder
        if is_folder and not any(name.startswith(f"{run.target}.") for name in self.plan):
            report.problems.append(ONLY_A_FOLDER.format(run.target))
        return report

    def __call__(self, modules: Sequence[str]) -> dict[str, Report]:
        reports = {}
        to_retry = {}  # with whether each could be imported
        for run in self._runs(modules, self.machine):
            reports[run.target] = self._report(run)
            if self.machine != CPU and _touched_the_device(run):
                to_retry[run.target] = _has_succeeded(run)
        for retry in self._runs(list(to_retry), CPU):
            report, had_succeeded = reports[retry.target], to_retry[retry.target]
            report.findings += import_needs_device.check(retry, works_with_a_device=had_succeeded)
            report.problems += retry.damage
            if had_succeeded and retry.import_end is None and retry.outcome:
                subject = f"with no accelerator, importing {retry.target}"
                report.problems.append(describe_outcome(subject, retry.outcome))
        return reports


def judge_imports(
    modules: Sequence[str],
    machine: Machine,
    *,
    recursive: bool = False,
    exclude: Sequence[str] = (),
    root: Path = Path(),
    python: str = sys.executable,
    timeout: float = DEFAULT_TIMEOUT,
    defer: bool = False,
    with_timelines: bool = False,
    path: Sequence[str] | None = None,
    progress: Callable[[int, int], object] = lambda begun, total: None,
) -> Report:
    """Import each module under the recorder, and return the report on them all.

    `path` replaces the interpreter's sys.path. `progress` is called with the number of imports that
    have begun, and their total.
    """
    for module in modules:
        _check_name(module)
    for used in (machine, CPU):  # this fills their caches before the threads start
        machine_environment(used)
    jobs = min(usable_cores(), MAX_JOBS)
    reports: dict[str, Report] = {}
    with (
        tempfile.TemporaryDirectory(prefix="dormant-", ignore_cleanup_errors=True) as folder,
        guarded(os.path.realpath(folder), folder),
        ThreadPoolExecutor(jobs) as pool,
    ):
        interpreter = Interpreter(python, Path(folder), timeout, defer, path, progress)
        if python != sys.executable:
            interpreter.check_version()
        sources: dict[str, str] = {}
        for package in modules if recursive else ():
            sources |= interpreter.submodules(package)
        named = list(dict.fromkeys(modules))
        below = [n for n in _without_excluded(sources, exclude, root.absolute()) if n not in named]
        judge = _Judge(interpreter, machine, named, make_plan(sources), with_timelines)
        try:
            # The named ones go first: if a package fails, there is no need to try its modules.
            for batches in ([[module] for module in named], _batches(below, jobs)):
                for batch in pool.map(judge, batches):
                    reports |= batch
        finally:
            interpreter.cancelled.set()
            pool.shutdown(cancel_futures=True)
    report = Report(machine.name)
    for module in (*named, *below):
        if judge.is_wanted(module, machine):
            report.extend(reports[module])
    return report
