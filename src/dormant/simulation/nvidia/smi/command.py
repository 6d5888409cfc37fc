"""Parses nvidia-smi's command line, and runs it."""

import argparse
import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from ...gaps import record_gap
from . import fields, gpus, tables
from .gpus import Gpu

# Its exit statuses.
BAD_ARGUMENT, NOT_FOUND, NO_DRIVER = 2, 6, 9
MODELLED = "the summary, -L, --query-gpu, --query-compute-apps, --version and topo -m"


def _refuse(what: str, instead: str) -> NoReturn:
    record_gap("function", what, stack=())
    message = f"dormant: the simulated machine does not model {what}. It has {instead}."
    print(message, file=sys.stderr)
    sys.exit(BAD_ARGUMENT)


def _fail(message: str, status: int) -> NoReturn:
    print(message)  # on stdout, as on hardware
    sys.exit(status)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "nvidia-smi", description="dormant's stand-in, for a simulated machine.", allow_abbrev=False
    )
    what = parser.add_mutually_exclusive_group()
    what.add_argument("-L", "--list-gpus", action="store_true")
    what.add_argument("--query-gpu", metavar="FIELDS")
    what.add_argument("--query-compute-apps", metavar="FIELDS")
    what.add_argument("--version", action="store_true")
    what.add_argument("--help-query-gpu", action="store_true")
    parser.add_argument("--format", default="csv", help="csv, with noheader and nounits")
    parser.add_argument("-i", "--id", help="indices, UUIDs or PCI addresses")
    parser.add_argument("-l", "--loop", type=int, nargs="?", const=5, metavar="SECONDS")
    parser.add_argument("-lms", "--loop-ms", type=int, metavar="MILLISECONDS")
    options, unknown = parser.parse_known_args(arguments)
    options.topology = unknown in (["topo", "-m"], ["topo", "--matrix"])
    if unknown and not options.topology:
        # Later arguments may be file names, which a recording must not hold.
        shown = unknown[: 2 if unknown[0] == "topo" else 1]
        _refuse(f"`nvidia-smi {' '.join(shown).partition('=')[0]}`", MODELLED)
    return options


def _chosen(names: str | None) -> list[Gpu]:
    installed = [Gpu(index) for index in range(gpus.count())]
    if names is None:
        return installed
    found = [[gpu for gpu in installed if gpu.goes_by(name.strip())] for name in names.split(",")]
    if not all(found):
        _fail("No devices were found", NOT_FOUND)
    return [gpu for [gpu] in found]


def _query(options: argparse.Namespace) -> Callable[[Sequence[Gpu]], Iterable[str]]:
    """Print the heading, and return the function that gives the other lines."""
    of_gpus = options.query_gpu is not None
    known = fields.OF_GPUS if of_gpus else fields.OF_PROCESSES
    query = options.query_gpu if of_gpus else options.query_compute_apps
    names = [name.strip() for name in query.split(",")]
    style = {word.strip() for word in options.format.split(",")}
    if style - {"noheader", "nounits"} != {"csv"}:
        _fail(f'"--format={options.format}" is not csv, with noheader or nounits.', BAD_ARGUMENT)
    for name in names:
        if name not in known:
            _refuse(f"nvidia-smi's field {name!r}", ", ".join(known))
    wanted = [known[name] for name in names]
    if any(field.is_sensor for field in wanted):
        record_gap("sensor", stack=())
    if "noheader" not in style:
        print(fields.heading(wanted))

    def lines(chosen: Sequence[Gpu]) -> Iterable[str]:
        rows = chosen if of_gpus else [process for gpu in chosen for process in gpu.processes()]
        return fields.lines(wanted, rows, with_units="nounits" not in style)

    return lines


def _versions(chosen: Sequence[Gpu]) -> Iterable[str]:
    driver = gpus.driver_version()
    yield f"NVIDIA-SMI version  : {driver}"
    yield f"NVML version        : {driver.rpartition('.')[0]}"
    yield f"DRIVER version      : {driver}"
    yield f"CUDA Version        : {gpus.cuda_version()}"


def _view(options: argparse.Namespace) -> Callable[[Sequence[Gpu]], Iterable[str]]:
    if options.query_gpu is not None or options.query_compute_apps is not None:
        return _query(options)
    if options.list_gpus:
        return lambda chosen: (f"GPU {g.index}: {g.name} (UUID: {g.uuid})" for g in chosen)
    if options.help_query_gpu:
        return lambda chosen: (f'"{name}"' for name in fields.OF_GPUS)
    if options.version:
        return _versions
    return tables.topology if options.topology else tables.summary


def start(recording: str, arguments: Sequence[str]) -> None:
    """Run the command. `recording` is the value that DORMANT_RECORD had for its caller."""
    os.environ["DORMANT_RECORD"] = recording
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as in `nvidia-smi | head`
    if gpus.nvml.nvmlInit_v2():
        machine = os.environ.get("DORMANT_MACHINE")
        _fail(f"NVIDIA-SMI has failed: the simulated {machine} has no NVIDIA driver.", NO_DRIVER)
    options = _parse(arguments)
    chosen, view = _chosen(options.id), _view(options)
    seconds = options.loop or (options.loop_ms or 0) / 1000
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            print("".join(f"{line}\n" for line in view(chosen)), end="", flush=True)
            if seconds <= 0:
                return
            time.sleep(seconds)
            chosen = _chosen(options.id)
