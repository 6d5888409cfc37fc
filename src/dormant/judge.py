"""Judges imports: the work behind `dormant imports` and `assert_import_clean`."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from .diagnose import diagnose
from .diagnose.batch import split_batch
from .diagnose.probe import (
    failure_of,
    is_follower,
    judge_retry,
    ran_nothing,
    speaks_for,
    touched_the_device,
)
from .diagnose.reader import read_run
from .diagnose.recording import Run
from .diagnose.timeline import timeline
from .errors import DormantError
from .hardware.system import usable_cores
from .launch.needs import read_needs
from .launch.probe import Prober
from .launch.watch import machine_environment
from .probe.plan import GuiltyList, Plan
from .rules.catalogue import IMPORT_INIT
from .rules.findings import Finding, Report
from .rules.source import is_ignored
from .settings import gitignore_spec
from .simulation.machines import CPU, Machine

DEFAULT_TIMEOUT = 120
MAX_BATCH = 2000  # modules in one recording
MAX_JOBS = 8  # each holds a copy of torch, and on a real machine perhaps a context
MAX_PARTED = 64  # modules that are judged again, lest an accepted culprit hide a new one
IN_CONVOY = (
    "{} modules were imported one after another behind a culprit that they share, so what one of "
    "them changes can hide a culprit in another"
)
ONLY_A_FOLDER = (
    "{} is a folder with no __init__.py, so importing it ran nothing. Install the package, name a "
    "module in it, or add --recursive"
)

Filter = Callable[[Iterable[Finding]], list[Finding]]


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
    """A pattern may name modules, or their files as it does for `check`."""
    files = gitignore_spec(patterns, "exclude")
    names = [p.rstrip("/").replace("/", ".") for p in patterns if not p.startswith(("/", "!"))]

    def is_excluded(module: str) -> bool:
        verdict = files.check_file(os.path.relpath(sources[module] or ".", root)).include
        if verdict is not None and Path(sources[module]).absolute().is_relative_to(root):
            return verdict
        return any(fnmatchcase(f".{module}.", f"*.{name}.*") for name in names)

    return [module for module in sources if not (patterns and is_excluded(module))]


def _is_silenced_on_the_way(finding: Finding) -> bool:
    way = (frame for frame in finding.stack if frame != finding.frame)
    return any(is_ignored(frame, finding.rule) for frame in way)


def _must_part_convoys(findings: Iterable[Finding], kept: Filter, followers: int) -> bool:
    """Whether what a convoy may have hidden is worth an import for each of its modules."""
    starts = [finding for finding in findings if finding.rule == IMPORT_INIT.name]
    # It takes only one way to a culprit. If a comment silences that, another may count.
    reported = {finding.place for finding in starts if not _is_silenced_on_the_way(finding)}
    may_hide_a_way = any(finding.place not in reported for finding in starts)
    return may_hide_a_way or (followers <= MAX_PARTED and not kept(starts))


@dataclass
class _Judge:
    prober: Prober
    machine: Machine
    named: Sequence[str]  # the rest are their submodules
    needs: dict[str, list[str]]
    with_timelines: bool
    spoken_for: set[str] = field(default_factory=set)
    followers: set[str] = field(default_factory=set)
    doomed: set[str] = field(default_factory=set)  # with no device, their package fails first
    failures: set[object] = field(default_factory=set)  # that were seen outside any convoy

    def _alone(self, module: str, machine: Machine) -> Run:
        run = read_run(self.prober.probe(module, machine))
        self.failures.add(failure_of(run))
        return run

    def _runs(self, modules: Sequence[str], machine: Machine, convoys: bool) -> Iterator[Run]:
        """Each module that a batch fails on gets an interpreter of its own, which can say why."""
        pending = list(modules)
        guilty = self.prober.guilty_list(machine) if convoys else GuiltyList(os.devnull)
        while len(pending) > 1 and not self.prober.cancelled.is_set():
            listed = guilty.read()
            plan = Plan(pending, self.needs, guilty.path)
            runs = split_batch(read_run(self.prober.probe_many(plan, machine)))
            if not runs and listed == guilty.read():
                break
            pending = [module for module in pending if module not in runs]
            for module, run in runs.items():
                failure = failure_of(run) if run and is_follower(run) else None
                is_sure = run and (failure is None or failure in self.failures)
                yield run if run and is_sure else self._alone(module, machine)
        for module in pending:
            if not self.prober.cancelled.is_set():
                yield self._alone(module, machine)

    def _diagnosed(self, run: Run) -> tuple[Run, Report]:
        report = diagnose(run, optional=run.target not in self.named)
        if self.with_timelines and (report.findings or not is_follower(run)):
            report.timelines.append(timeline(run, report.findings))
        return run, report

    def _retry_with_no_device(self, judged: dict[str, tuple[Run, Report]]) -> None:
        touched = (module for module, (run, _) in judged.items() if touched_the_device(run))
        modules = [module for module in touched if module not in self.doomed]
        # What is guilty with a device is guilty without, and need not be shown again.
        self.prober.guilty_list(CPU).add(*self.prober.guilty_list(self.machine).read())
        blamed_on_the_device = set()
        for retry in self._runs(modules, CPU, convoys=True):
            module, failure = str(retry.target), failure_of(retry)
            if failure and is_follower(judged[module][0]) and failure not in blamed_on_the_device:
                # It may have passed only thanks to another module in its convoy.
                judged[module] = self._diagnosed(self._alone(module, self.machine))
            run, report = judged[module]
            report.extend(verdict := judge_retry(run, retry))
            if verdict.findings:
                blamed_on_the_device.add(failure)
                if not any(map(_is_silenced_on_the_way, verdict.findings)):
                    self.doomed.update(speaks_for(retry, self.needs))

    def __call__(self, modules: Sequence[str], convoys: bool = True) -> dict[str, Report]:
        runs = self._runs(modules, self.machine, convoys)
        judged = {str(run.target): self._diagnosed(run) for run in runs}
        if self.machine != CPU:
            self._retry_with_no_device(judged)
        for module, (run, report) in judged.items():
            below = (name for name in self.needs if name.startswith(f"{module}."))
            if module in self.named and ran_nothing(run) and not any(below):
                report.problems.append(ONLY_A_FOLDER.format(module))
            self.spoken_for.update(speaks_for(run, self.needs))
            if is_follower(run):
                self.followers.add(module)
        return {module: report for module, (_, report) in judged.items()}


def _batches(modules: Sequence[str], jobs: int, share: bool) -> list[Sequence[str]]:
    if not share or sys.platform != "linux":  # elsewhere it is not safe to fork after torch
        return [[module] for module in modules]
    rounds = -(-len(modules) // (jobs * MAX_BATCH))
    count = min(jobs * rounds, len(modules))
    return [modules[first::count] for first in range(count)]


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
    kept: Filter = list,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Report:
    for module in modules:
        _check_name(module)
    for used in (machine, CPU):  # what these set up on first use is then ready for the threads
        machine_environment(used)
    jobs = min(usable_cores(), MAX_JOBS)
    reports: dict[str, Report] = {}
    with (
        tempfile.TemporaryDirectory(prefix="dormant-", ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(jobs) as pool,
    ):
        prober = Prober(python, Path(folder), timeout, defer, path)
        if python != sys.executable:
            prober.check_interpreter()
        sources: dict[str, str] = {}
        for package in modules if recursive else ():
            sources |= prober.submodules(package)
        named = list(dict.fromkeys(modules))
        below = [n for n in _without_excluded(sources, exclude, root.absolute()) if n not in named]
        judge = _Judge(prober, machine, named, read_needs(sources), with_timelines)
        parents = {module.rpartition(".")[0] for module in below}
        try:
            # Packages go first, because the import of one often loads most of its modules.
            for wave in (named, [n for n in below if n in parents], below):
                left = [
                    n for n in wave if n in named or not (n in reports or n in judge.spoken_for)
                ]
                for batch in pool.map(judge, _batches(left, jobs, share=wave is not named)):
                    reports |= batch
                    done = {*reports, *judge.spoken_for.intersection(below)}
                    progress(len(done), len(named) + len(below))
            findings = (finding for report in reports.values() for finding in report.findings)
            if _must_part_convoys(findings, kept, len(judge.followers)):
                again = _batches(sorted(judge.followers), jobs, share=True)
                judge.followers.clear()
                for batch in pool.map(partial(judge, convoys=False), again):
                    reports |= batch
        finally:
            prober.cancelled.set()
            pool.shutdown(cancel_futures=True)
    report = Report(machine.name)
    if len(judge.followers) > 1:
        report.limits.append(IN_CONVOY.format(len(judge.followers)))
    for module in (*named, *below):
        if module in reports:
            report.extend(reports[module])
    return report
