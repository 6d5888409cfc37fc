"""The rule late-visibility."""

from bisect import bisect
from collections.abc import Iterator

from ..calls import RUNTIMES
from ..rules import sentences
from ..rules.catalogue import LATE_VISIBILITY
from ..rules.findings import Finding
from .blame import Blame, call_name, change, has_committed, other_framework
from .fork_after_init import spoiled_uses
from .recording import Event, Process
from .visibility import View, Visibility

# Libraries start these on their own account, so they show nothing of what the program meant.
HELPER_PROGRAMS = {"sh", "uname", "file", "ldconfig", "lscpu", "git", "which", "objdump", "getconf"}
HELPER_PROGRAMS |= {"cc", "gcc", "g++", "c++", "clang", "nvcc", "ptxas", "ninja", "ld"}
HELPER_PROGRAMS |= {"resource_tracker"}

RAY_ASSIGNS_GPUS = "ray._private.utils"


def _asks_driver(event: Event, torch_has_started: bool, frozen: View) -> bool:
    if event.kind != "call" or event.role == "wakes":
        return False
    if event.role == "counts":  # torch counts through the driver once it has started it itself
        return torch_has_started and event.fields.get("count") == frozen.count
    return event.initialises or event.fields["effect"] == "use"


def _was_for_a_child(write: Event, use: Event, visibility: Visibility) -> bool:
    wanted = visibility.view(write.environ)
    parents = [write.process]
    while parents:
        children = parents.pop().children
        first, last = (bisect(children, e.time, key=lambda c: c.started) for e in (write, use))
        for child in children[first:last]:
            is_program = child.forked_at is None and child.program not in HELPER_PROGRAMS
            if is_program and visibility.view(child.environ) == wanted:
                return True
            if child.program == "sh" or child.forked_at:
                parents.append(child)
    return False


def _history(process: Process, backend: str) -> list[Event]:
    """With the calls of each runtime, such as JAX's, that was seen to stand on this driver."""
    own = process.history_of(backend)
    callers = {f.package for event in own if event.initialises for f in event.stack or ()}
    backends = {backend, *(callers & RUNTIMES.keys())}
    return [e for e in process.history if e.backend in backends or e.kind == "environ"]


def late_visibility(blame: Blame, process: Process, backend: str) -> Iterator[Finding]:
    start = process.initialiser(backend)
    if start is None or spoiled_uses(process, backend):  # the fork is the deeper cause
        return
    visibility = Visibility(blame.run, backend)
    history = _history(process, backend)
    position = {event: index for index, event in enumerate(history)}
    torch_start = next((position[e] for e in history if e.role == "starts"), len(history))
    commitment = next((position[e] for e in history if has_committed([e])), len(history))
    end = process.first("imported")
    frozen = wanted = visibility.view(start.environ)
    write = None
    for event in history[position[start] :]:
        if end and event.time > end.time:
            return  # the probe's own trial, which import-init reports
        if event.kind == "environ" and event.name in visibility.variables:
            if (view := visibility.view(event.environ)) != wanted:
                wanted, write = view, event if view != frozen else None
            elif write and event.name == write.name and write.fields.get("value") is None:
                write = event  # a value says more
        elif (
            write
            and event.process is process
            and _asks_driver(event, torch_start < position[event], frozen)
        ):
            yield _finding(blame, visibility, start, write, event, commitment < position[write])
            write = None


def _finding(
    blame: Blame, visibility: Visibility, start: Event, write: Event, use: Event, committed: bool
) -> Finding:
    devices = f"wanted {visibility.view(write.environ)}, got {visibility.view(start.environ)}"
    used = blame.related(use, "the driver is used here")
    is_other = other_framework(start) is not None
    # The user cannot move Ray's write, so their own line stays the one to change.
    is_rays = any(frame.module == RAY_ASSIGNS_GPUS for frame in write.stack or ())
    if committed and not is_rays:
        culprit = write
        message = f"{change(write)} comes after the program has begun to use the device: {devices}"
        related = (blame.related(start, "the driver was started here"), used)
        selector = "the framework's own call" if is_other else f"torch.{start.backend}.set_device()"
        help = (
            f"Set {write.name} before the first use of the device. To change device later, use "
            f"{selector}; to give the value to a child, pass env=."
        )
    else:
        culprit = start
        message = f"{call_name(start)} starts {visibility.driver} before {change(write)}: {devices}"
        related = (blame.related(write, "the variable is changed here, too late"), used)
        help = (
            f"Make this call after {write.name} is set, or ask without starting the driver: "
            f"{'dormant' if is_other else f'torch.{start.backend}'}.device_count() does."
        )
    if is_rays:
        help = (
            "Ray gave other GPUs to a worker in which the driver was already up. Leave the device "
            "alone until a task with num_gpus runs, and keep max_calls=1 on such tasks."
        )
    return blame.finding(
        LATE_VISIBILITY.name,
        culprit,
        message=message,
        breaks=sentences.WRONG_DEVICES,
        help=help,
        related=related,
        severity="warning" if _was_for_a_child(write, use, visibility) else "error",
        victim=use.process,
    )
