"""The rule fork-after-init."""

from collections.abc import Iterable, Iterator

from ..calls.errors import FORK_REFUSALS, INITIALIZATION_FAILED, NO_DEVICE, NOT_INITIALIZED
from ..calls.torch import LOADER_WORKER
from ..events.effects import FORK_FLAG
from ..events.findings import Finding, Related
from ..events.kinds import DeviceCall, Event, Failure, Placement, Symptoms
from ..events.rule import Rule
from ..events.run import Process, Run, only
from .shared.blame import Blame
from .shared.naming import call_name, error_text

_SPAWN = 'multiprocessing.get_context("spawn")'
FORK_FIRST = f"Make this call after the fork, or start the child with {_SPAWN}."
SPAWN_INSTEAD = f'The "fork" start method cannot work here. Start the child with {_SPAWN}.'
IN_THE_LOOP = (
    "move each batch to the device in the training loop. Or pass num_workers=0, or "
    'multiprocessing_context="spawn".'
)
# By what a loader's worker has inherited: the message, and the start of the help.
PLACEMENTS = {
    "dataset": ("a dataset's tensor is put on the device here", "Keep the dataset on the CPU, and"),
    "default device": (
        "the default device is set here",
        "Leave the default on the CPU, or use `with torch.device(...)` around the model alone, and",
    ),
}


def first_start(events: Iterable[Event], backend: str) -> DeviceCall | None:
    """Return the first call that started the driver, or made torch believe that it had."""
    calls = (call for call in only(DeviceCall, events) if call.backend == backend)
    return next((call for call in calls if call.initialises or call.effect == FORK_FLAG), None)


def bad_fork_failure(process: Process, backend: str) -> Failure | None:
    """Return the first failure that is caused by a fork after the driver had started."""
    if process.forked_at is None:
        return None
    # A driver that found no device gives the same error with or without a fork.
    found_no_device = any(f.code == NO_DEVICE for f in only(Failure, process.inherited))
    for failure in only(Failure, process.until_import_end[len(process.inherited) :]):
        if failure.backend != backend:
            continue
        if any(refusal in failure.message for refusal in FORK_REFUSALS):
            return failure
        if failure.code == NOT_INITIALIZED and not found_no_device:
            return failure
        failed_to_start = INITIALIZATION_FAILED in failure.message and not found_no_device
        if failed_to_start and first_start(process.inherited, backend):
            return failure
    return None


def check(run: Run) -> Iterator[Finding]:
    blame = Blame(run)
    for process, backend in run.each_backend():
        if failure := bad_fork_failure(process, backend):
            yield _finding(blame, process, failure)
    # An import may only set torch's flag. One that starts the driver is left to import-init.
    tried = run.importer.first(Symptoms) if run.importer else None
    if run.importer and tried and tried.fork_error:
        calls = list(only(DeviceCall, run.importer.until_import_end))
        if not any(call.initialises for call in calls) and (start := first_start(calls, "cuda")):
            yield _at_the_start(blame, start, f'"{tried.fork_error}"')


def _at_the_start(
    blame: Blame,
    start: DeviceCall,
    error: str,
    related: Iterable[Related] = (),
    victim: Process | None = None,
) -> Finding:
    driver = f"the {start.backend.upper()} driver"
    effect = f"starts {driver}" if start.initialises else f"makes torch treat {driver} as started"
    return blame.finding(
        FORK_AFTER_INIT.name,
        start,
        message=f"{call_name(start)} {effect}, so a child forked later cannot use the device",
        breaks=f"The child fails with {error}.",
        help=FORK_FIRST,
        related=related,
        victim=victim,
    )


def _finding(blame: Blame, process: Process, failure: Failure) -> Finding:
    start = first_start(process.inherited, failure.backend)
    # For a grandchild, the bad fork is the first one after the driver started, and not its own.
    child = process
    while start and child.parent and child.parent is not blame.run.process_of(start):
        child = child.parent
    related, help = [], SPAWN_INSTEAD
    if child.fork_stack:
        related.append(Related(blame.innermost(child.fork_stack, child), "forked here"))

    placement = process.first(Placement)
    # torch's own refusal is of a new use, and the driver's of a tensor that was already there.
    is_new_use = FORK_REFUSALS[0] in failure.message
    if placement and not (placement.name == "dataset" and is_new_use):
        what, cure = PLACEMENTS.get(placement.name, PLACEMENTS["dataset"])
        return blame.finding(
            FORK_AFTER_INIT.name,
            placement,
            message=f"{what}, and a DataLoader's forked worker cannot use the device",
            breaks=f"The worker fails with {error_text(failure)}.",
            help=f"{cure} {IN_THE_LOOP}",
            related=related,
        )
    if any(frame.module == LOADER_WORKER for frame in failure.stack):
        help = f"Have the dataset and collate_fn give tensors on the CPU, and {IN_THE_LOOP}"
    elif start and not any(call.is_deliberate_use for call in only(DeviceCall, process.inherited)):
        related.append(blame.related(failure, "the child uses the device here"))
        return _at_the_start(blame, start, error_text(failure), related, process)
    if start:
        related.append(blame.related(start, "the parent started the driver here"))
    return blame.finding(
        FORK_AFTER_INIT.name,
        failure,
        message="a forked child uses the device, which its parent had already begun to use",
        breaks=f"The child fails with {error_text(failure)}.",
        help=help,
        related=related,
    )


FORK_AFTER_INIT = Rule(
    name="fork-after-init",
    summary="A forked child could not use the device, because its parent had started the driver.",
    why="""\
The driver does not survive a fork. The child fails with "Cannot re-initialize CUDA in forked
subprocess" or "initialization error". It is reported even if the child swallows the error.

The finding points at the line that started the driver in the parent. If the parent had itself
chosen a device, or put data on one, that line is innocent, and the finding points at the child's
use and the start method. For a DataLoader's worker, it points at what put the dataset on the
device.""",
    fine=(
        "Children that leave the device alone, such as DataLoader workers.",
        "Queries that succeed in the child.",
        "A fork followed by exec, as in `subprocess` and the `spawn` start method.",
    ),
    broken="""\
print(torch.__config__.show())  # starts the driver
multiprocessing.get_context("fork").Process(target=train).start()""",
    repaired="""\
print(torch.__config__.show())
multiprocessing.get_context("spawn").Process(target=train).start()""",
    check=check,
)
