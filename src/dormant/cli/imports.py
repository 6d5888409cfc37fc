"""Show what importing these modules starts.

examples:
  dormant imports torchao
  dormant imports mypackage --recursive --exclude 'mypackage.tests'
  dormant imports vllm --python .venv/bin/python
"""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

from ..diagnose import diagnose
from ..diagnose.probe import judge_retry, touched_the_device
from ..diagnose.reader import read_run
from ..errors import DormantError
from ..launch.probe import Prober
from ..launch.watch import machine_environment
from ..rules.findings import Report
from ..simulation.machines import CPU, Machine
from .options import Options, add_machine_option, add_report_options, names, seconds

MAX_JOBS = 8  # each holds a copy of torch, and on a real machine perhaps a context
T = TypeVar("T")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("modules", nargs="+", metavar="MODULE")
    parser.add_argument("--recursive", action="store_true", help="judge each submodule too")
    parser.add_argument(
        "--exclude",
        metavar="PATTERN",
        type=names,
        action="extend",
        help="skip these submodules and all below them; * matches anything",
    )
    parser.add_argument(
        "--python", metavar="PATH", default=sys.executable, help="the interpreter to import in"
    )
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=seconds, default=120, help="for each import (120)"
    )
    add_machine_option(parser)
    add_report_options(parser)


def _check_name(module: str) -> None:
    if not all(part.isidentifier() for part in module.split(".")):
        guess = module.removesuffix(".py").strip("./").replace("/", ".").replace("-", "_")
        valid = all(part.isidentifier() for part in guess.split("."))
        hint = f" Did you mean {guess!r}?" if valid else ""
        raise DormantError(f"{module!r} is not the name of a module, as `import` takes it.{hint}")


def _is_excluded(module: str, patterns: list[str]) -> bool:
    return any(
        fnmatchcase(f".{module}.", f"*.{pattern.strip('/').replace('/', '.')}.*")
        for pattern in patterns
    )


def _judge(prober: Prober, module: str, machine: Machine, optional: bool) -> Report:
    run = read_run(prober.probe(module, machine))
    report = diagnose(run, optional)
    if touched_the_device(run) and machine != CPU and not prober.cancelled.is_set():
        report.extend(judge_retry(run, read_run(prober.probe(module, CPU))))
    return report


def _with_progress(results: Iterable[T], total: int) -> Iterator[T]:
    if total < 2 or not sys.stderr.isatty():
        return iter(results)
    from rich.console import Console
    from rich.progress import track

    return iter(track(results, "Importing", total, console=Console(stderr=True), transient=True))


def main(arguments: argparse.Namespace) -> int:
    from concurrent.futures import ThreadPoolExecutor

    for module in arguments.modules:
        _check_name(module)
    options = Options(arguments)
    machine = options.machine()
    for used in (machine, CPU):  # what these set up on first use is then ready for the threads
        machine_environment(used)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no import is left running

    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    report = Report(machine.name)
    with (
        tempfile.TemporaryDirectory(prefix="dormant-", ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(min(cores, MAX_JOBS)) as pool,
    ):
        prober = Prober(arguments.python, Path(folder), arguments.timeout)
        if arguments.python != sys.executable:
            prober.check_interpreter()
        modules = dict.fromkeys(arguments.modules)
        for package in arguments.modules if arguments.recursive else ():
            found = prober.submodules(package)
            modules |= {m: None for m in found if not _is_excluded(m, options.combined("exclude"))}
        try:
            results = pool.map(
                lambda name: _judge(prober, name, machine, name not in arguments.modules), modules
            )
            for result in _with_progress(results, len(modules)):
                report.extend(result)
        finally:
            prober.cancelled.set()
            pool.shutdown(cancel_futures=True)
    return options.deliver(report, sys.stdout)
