"""Watch a command and all its children.

examples:
  dormant run -- python train.py
  dormant run --machine 4xh100 -- torchrun --nproc-per-node 4 train.py
  dormant run --machine 4xh100 --nodes 2 -- torchrun --nproc-per-node 4 train.py
  dormant run --dry-run --machine 8xh100 -- torchrun --nproc-per-node 8 train.py
  dormant run --machine 2xascend --keep-going --fix -- python train.py
"""

import argparse
import contextlib
import tempfile
from importlib import import_module
from pathlib import Path
from types import ModuleType

from .. import native
from ..errors import DormantError
from ..launch import nodes
from ..launch.guardian import guarded
from ..launch.originals import Keeper
from ..launch.supervise import supervise
from ..launch.undo import Undo
from ..launch.watch import Watch
from ..simulation.dry_run.notes import Notes
from ..simulation.machines import Machine
from ..vendors.catalogue import NVIDIA
from .options import (
    Options,
    add_command,
    add_machine_options,
    add_report_options,
    announce,
    check_writable,
    command_in,
    seconds,
)

DRY_RUN = (
    "this is a dry run, so the numbers that the program prints mean nothing. Its checkpoints are "
    "discarded, and the files that it overwrites or deletes are put back. Uploads and experiment "
    "loggers are not stopped."
)


def _node_count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= nodes.MOST:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {nodes.MOST}")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    add_command(parser)
    add_machine_options(parser)
    parser.add_argument(
        "--nodes",
        metavar="N",
        type=_node_count,
        default=1,
        help="run the command on each of N simulated nodes, as one job",
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="leave out the arithmetic on large tensors, and report each GPU's peak memory",
    )
    parser.add_argument(
        "--memory-snapshot",
        metavar="FILE",
        type=Path,
        help="write torch's memory snapshot of each rank, for pytorch.org/memory_viz",
    )
    parser.add_argument("--record", metavar="DIR", type=Path, help="keep the recording here")
    parser.add_argument("--timeout", metavar="SECONDS", type=seconds, help="then stop the command")
    errors = parser.add_mutually_exclusive_group()
    errors.add_argument("--fail-fast", action="store_true", help="stop it at the first error")
    errors.add_argument(
        "--keep-going",
        action="store_true",
        help="on ascend or cpu, send what asks for CUDA to the machine's own device, and report "
        "every such line",
    )
    parser.add_argument(
        "--fix", action="store_true", help="with --keep-going, then fix the project's own lines"
    )
    parser.add_argument("--keep-status", action="store_true", help="exit with its own status")
    add_report_options(parser, "stderr")


def _require_nvidia(option: str, machine: Machine) -> None:
    """Refuse an option that needs torch's own allocator and host code."""
    if machine.is_real:
        reason = "on the real machine dormant only watches"
    elif not machine.gpus or machine.vendor is not NVIDIA:
        reason = f"on {machine.name} torch's CUDA allocator does not run"
    elif not native.is_built():
        raise DormantError(f"{option} needs dormant's native libraries, which are built on Linux")
    else:
        return
    raise DormantError(
        f"{option} needs a simulated NVIDIA GPU, and {reason}. Pass one, such as --machine h100."
    )


def _verdicts() -> ModuleType:
    return import_module(".run_verdict", __package__)


def main(arguments: argparse.Namespace) -> int:
    command = command_in(arguments)
    if not command:
        raise DormantError("no command to run. For example: dormant run -- python train.py")
    if arguments.fix and not arguments.keep_going:
        raise DormantError("--fix needs --keep-going, which finds the lines to fix")
    if arguments.fix and arguments.write_baseline:
        raise DormantError("--write-baseline accepts every finding, which leaves --fix nothing")
    options = Options(arguments)
    machine = options.machine()
    if arguments.nodes > 1:
        nodes.check(machine, command)
    if arguments.dry_run:
        _require_nvidia("--dry-run", machine)
    if snapshot := arguments.memory_snapshot:
        _require_nvidia("--memory-snapshot", machine)
        check_writable(snapshot)
    with contextlib.ExitStack() as stack:
        if undo := Undo() if arguments.dry_run else None:
            stack.callback(undo.run)
            announce(DRY_RUN)
        folder = arguments.record or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="dormant-", ignore_cleanup_errors=True)
        )
        watch = Watch(
            Path(folder),
            machine,
            command,
            defer=arguments.defer_init,
            keep_going=arguments.keep_going,
            undo=undo,
        )
        watch.environ["DORMANT_MEMORY_SNAPSHOT"] = str(snapshot.absolute()) if snapshot else ""
        stack.enter_context(guarded(watch.prefix, None if arguments.record else str(folder), undo))
        if undo:  # after the guardian's fork, since it starts a thread
            Keeper(Notes(undo.address, watch.prefix)).start()
        detector = _verdicts().error_detector(watch, options) if arguments.fail_fast else None
        job = nodes.environments(watch.environ, arguments.nodes) if arguments.nodes > 1 else ()
        status = supervise(watch, command, arguments.timeout, detector, job, meanwhile=_verdicts)
        verdict: int = _verdicts().judge(watch, machine, options)
    if arguments.keep_status:
        return status if status >= 0 else 128 - status  # as a shell reports a signal
    return verdict
