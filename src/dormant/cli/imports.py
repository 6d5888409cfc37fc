"""Show what importing these modules starts.

examples:
  dormant imports torchao
  dormant imports mypackage --recursive --exclude 'mypackage.tests'
  dormant imports vllm --python .venv/bin/python
"""

import argparse
import contextlib
import signal
import sys
from collections.abc import Callable, Iterator

from ..imports.judge import DEFAULT_TIMEOUT, judge_imports
from ..reports.terminal import is_styled
from .options import Options, add_machine_options, add_report_options, names, seconds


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
        "--python", metavar="PATH", help="the interpreter to import in (default: the project's)"
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=seconds,
        default=DEFAULT_TIMEOUT,
        help="for each import (%(default)s)",
    )
    add_machine_options(parser)
    add_report_options(parser)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], object]]:
    if not is_styled(sys.stderr):
        yield lambda begun, total: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn

    console = Console(stderr=True)
    with Progress(SpinnerColumn(), "{task.description}", console=console, transient=True) as bar:
        task = bar.add_task("Importing")
        yield lambda begun, total: bar.update(task, description=f"Importing: {begun} of {total}")


def main(arguments: argparse.Namespace) -> int:
    options = Options(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no import is left running
    machine, python = options.machine(), options.python()
    with _progress_bar() as progress:
        report = judge_imports(
            arguments.modules,
            machine,
            recursive=arguments.recursive,
            exclude=[*options.settings.get("exclude", ()), *(arguments.exclude or ())],
            root=options.root,
            python=python,
            timeout=arguments.timeout,
            defer=arguments.defer_init,
            with_timelines=options.draws_timelines,
            progress=progress,
        )
    return options.deliver(report, sys.stdout)
