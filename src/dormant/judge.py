"""Judges imports: the work behind `dormant imports` and `assert_import_clean`."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from .diagnose import diagnose
from .diagnose.probe import judge_retry, touched_the_device
from .diagnose.reader import read_run
from .diagnose.timeline import timeline
from .errors import DormantError
from .launch.probe import Prober
from .launch.watch import machine_environment
from .rules.findings import Report
from .simulation.machines import CPU, Machine

DEFAULT_TIMEOUT = 120
MAX_JOBS = 8  # each holds a copy of torch, and on a real machine perhaps a context


def _check_name(module: str) -> None:
    if not all(part.isidentifier() for part in module.split(".")):
        guess = module.removesuffix(".py").strip("./").replace("/", ".").replace("-", "_")
        valid = all(part.isidentifier() for part in guess.split("."))
        hint = f" Did you mean {guess!r}?" if valid else ""
        raise DormantError(f"{module!r} is not the name of a module, as `import` takes it.{hint}")


def _is_excluded(module: str, patterns: Sequence[str]) -> bool:
    return any(
        fnmatchcase(f".{module}.", f"*.{pattern.strip('/').replace('/', '.')}.*")
        for pattern in patterns
    )


def _judge(
    prober: Prober, module: str, machine: Machine, with_timeline: bool, optional: bool
) -> Report:
    run = read_run(prober.probe(module, machine))
    report = diagnose(run, optional)
    if with_timeline:
        report.timelines.append(timeline(run, report.findings))
    if touched_the_device(run) and machine != CPU and not prober.cancelled.is_set():
        report.extend(judge_retry(run, read_run(prober.probe(module, CPU))))
    return report


def judge_imports(
    modules: Sequence[str],
    machine: Machine,
    *,
    recursive: bool = False,
    exclude: Sequence[str] = (),
    python: str = sys.executable,
    timeout: float = DEFAULT_TIMEOUT,
    defer: bool = False,
    with_timelines: bool = False,
    path: Sequence[str] | None = None,
    progress: Callable[[Iterable[Report], int], Iterable[Report]] = lambda results, _: results,
) -> Report:
    for module in modules:
        _check_name(module)
    for used in (machine, CPU):  # what these set up on first use is then ready for the threads
        machine_environment(used)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    report = Report(machine.name)
    with (
        tempfile.TemporaryDirectory(prefix="dormant-", ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(min(cores, MAX_JOBS)) as pool,
    ):
        prober = Prober(python, Path(folder), timeout, defer, path)
        if python != sys.executable:
            prober.check_interpreter()
        below = (name for package in modules if recursive for name in prober.submodules(package))
        names = dict.fromkeys([*modules, *(n for n in below if not _is_excluded(n, exclude))])
        try:
            results = pool.map(
                lambda n: _judge(prober, n, machine, with_timelines, n not in modules), names
            )
            for result in progress(results, len(names)):
                report.extend(result)
        finally:
            prober.cancelled.set()
            pool.shutdown(cancel_futures=True)
    return report
