"""The rule stray-context."""

from collections.abc import Iterator
from functools import cached_property

from ..events.findings import Finding
from ..events.frames import NOWHERE
from ..events.kinds import ContextCreated, DeviceCall, FrameworkImport
from ..events.rule import Rule
from ..events.run import Process, Run, only
from ..ranks import local_rank
from .shared.blame import Blame
from .shared.device_arguments import may_map_locations, names_its_device
from .shared.naming import device_noun
from .shared.stacks import innermost, is_framework, is_wholly_in_torch
from .shared.visibility import Visibility


def _follows_saved_tensors(context: ContextCreated) -> bool:
    """Return True if `torch.load` or unpickling made the context, by restoring a saved device."""
    if not any(frame.module == "torch.serialization" for frame in context.stack):
        return False
    return not may_map_locations(innermost(context.stack) or NOWHERE)


class Worker:
    """A process that uses devices. `visible` and the sets of devices hold physical indices."""

    def __init__(self, process: Process, backend: str, visible: tuple[int, ...]) -> None:
        self.process = process
        self.backend = backend
        self.visible = visible
        self.contexts = list(filter(self._is_on_a_device, only(ContextCreated, process.events)))
        calls = filter(self._is_on_a_device, only(DeviceCall, process.events))
        # A framework that selects device 0 may only be passing on the default that it found.
        self.choices = [
            call
            for call in calls
            if call.role in ("selects", "enters")
            and (call.device != 0 or not call.stack or not is_framework(call.stack[-1]))
        ]
        self.selections = [call for call in self.choices if call.role == "selects"]

    def _is_on_a_device(self, event: ContextCreated | DeviceCall) -> bool:
        return event.backend == self.backend and event.device in range(len(self.visible))

    def physical(self, event: ContextCreated | DeviceCall) -> int:
        return self.visible[event.device or 0]

    def _was_asked_for(self, context: ContextCreated) -> bool:
        """Return True if the program chose the context's device, and did not get it by default."""
        rank = local_rank(context.environ)
        if _follows_saved_tensors(context) and (self.selections or rank is not None):
            return not self.selections and (rank or 0) % len(self.visible) == context.device
        if context.device != 0:
            return True
        if not any(only(FrameworkImport, self.process.history)):
            return context.named
        # torch also selects device 0 on its own, to go back to the default after using another. So
        # only a choice that the program made in this thread counts.
        return any(
            choice.time < context.time
            and choice.thread == context.thread
            and (choice.device == 0 or choice.role == "selects")
            for choice in self.choices
        )

    @cached_property
    def named(self) -> set[int]:
        """Return the physical devices that the worker asked for."""
        # Selecting device 0 after another may only be putting back what it found.
        selected = [call for i, call in enumerate(self.selections) if i == 0 or call.device != 0]
        asked_for = filter(self._was_asked_for, self.contexts)
        return {*map(self.physical, selected), *map(self.physical, asked_for)}

    @property
    def own_devices(self) -> set[int]:
        """Return the devices that the worker asked for, or else those on which it has a context."""
        return self.named or set(map(self.physical, self.contexts))


def _workers(run: Run) -> Iterator[Worker]:
    for process, backend in run.each_backend():
        start = process.driver_start(backend)
        visible = Visibility(run, backend).view(start.environ).devices if start else ()
        if isinstance(visible, tuple) and (worker := Worker(process, backend, visible)).contexts:
            yield worker


def _is_stray_for_a_ranks_child(device: int, worker: Worker, parent: Worker | None) -> bool:
    """Return True if the child of a rank above 0, such as a DataLoader worker, is off its GPUs."""
    if not (worker.process.parent and worker.process.parent.rank):
        return False
    if worker.named or parent is None:
        return bool(worker.named)
    return parent.visible == worker.visible and bool(parent.named) and device not in parent.named


def _is_stray(
    context: ContextCreated, worker: Worker, siblings: list[Worker], parent: Worker | None
) -> bool:
    device = worker.physical(context)
    if device in worker.named or len(worker.visible) == 1:
        return False
    rank = local_rank(context.environ)
    if rank is None and all(sibling.own_devices == worker.own_devices for sibling in siblings):
        return _is_stray_for_a_ranks_child(device, worker, parent)
    if worker.selections or (rank is not None and _follows_saved_tensors(context)):
        return True
    # It never selected a device, and the default may well be one that it named in a variable.
    if siblings and not any(device in sibling.visible for sibling in siblings):
        return False
    if rank is not None:
        return rank % len(worker.visible) != 0 or (rank != 0 and bool(worker.named))
    return bool(worker.named) and any(device in sibling.own_devices for sibling in siblings)


def _strays(run: Run) -> Iterator[tuple[ContextCreated, Worker]]:
    workers: dict[object, Worker] = {(w.process, w.backend): w for w in _workers(run)}
    launchers = {worker: worker.process.launcher for worker in workers.values()}
    peers = [worker for peer in run.peers for worker in _workers(peer)]
    for worker, launcher in launchers.items():
        siblings = [
            w for w in launchers if w is not worker and launcher and launchers[w] is launcher
        ]
        parent = workers.get((worker.process.parent, worker.backend))
        for context in worker.contexts:
            is_stray = _is_stray(context, worker, siblings + peers, parent)
            if is_stray and not names_its_device(Blame(run).line(context)):
                yield context, worker


def check(run: Run) -> Iterator[Finding]:
    for context, worker in _strays(run):
        if not is_wholly_in_torch(context.stack):
            yield _finding(Blame(run), context, worker)


def limits(run: Run) -> Iterator[str]:
    if any(is_wholly_in_torch(context.stack) for context in run.events(ContextCreated)):
        for context, _ in _strays(run):
            if is_wholly_in_torch(context.stack):
                yield (
                    "a thread or a process of torch's own made a context on the default device, "
                    f"in {context.stack[-1].module}. No line of the program's led to that"
                )


def _finding(blame: Blame, context: ContextCreated, worker: Worker) -> Finding:
    rank = local_rank(context.environ)
    who = "a worker" if rank is None else f"local rank {rank}"
    own = ",".join(map(str, sorted(worker.named)))
    unit = device_noun(worker.backend)
    select = f"torch.{worker.backend}.set_device"
    message = f"{who} gets a context on {unit} {worker.physical(context)}, "
    is_loading = _follows_saved_tensors(context)
    message += "where these tensors were saved" if is_loading else "the default device"
    message += f", though it works on {unit} {own}" if own else ", because it never selects its own"
    selection = next(iter(worker.selections), None)
    if is_loading:
        help = 'Pass map_location="cpu" to torch.load, or move tensors to the CPU before pickling.'
    elif selection and selection.time < context.time:
        help = (
            f"A new thread starts on device 0. Call {select}() in this thread too, "
            "or pass the device to this call."
        )
    else:
        help = f"Call {select}(local_rank) before this line, or name the device here."
    return blame.finding(
        STRAY_CONTEXT.name,
        context,
        message=message,
        breaks="Each such worker holds hundreds of MB there, so it runs out of memory first.",
        help=help,
        related=(blame.related(selection, "it selects its own device here"),) if selection else (),
    )


STRAY_CONTEXT = Rule(
    name="stray-context",
    summary="A worker got a context on the default device, which is not its own.",
    why="""\
Until a thread chooses a device, it uses device 0. A context there holds hundreds of megabytes for
as long as the process lives, so with eight ranks GPU 0 runs out of memory first. The current
device belongs to the thread: a new thread starts on device 0 again.

A worker is a process with a rank of its own, or with siblings on different devices. It owns the
devices that it names; a later rank's child that selects none goes by the rank's. Devices are
compared by physical GPU.""",
    fine=(
        "One process that uses several devices.",
        "A worker that names device 0, or that can see no other.",
        "The first rank on a node using the default device, unless it selects another.",
        "What torch does in a thread or a process of its own. The report notes that as a limit.",
    ),
    broken="""\
step = torch.empty(1, device="cuda")  # on GPU 0, in every rank
torch.cuda.set_device(local_rank)""",
    repaired="""\
torch.cuda.set_device(local_rank)
step = torch.empty(1, device="cuda")""",
    check=check,
    limits=limits,
)
