"""The rule stray-context."""

from collections.abc import Iterator
from functools import cached_property

from ..ranks import local_rank
from ..rules import stacks
from ..rules.catalogue import STRAY_CONTEXT
from ..rules.findings import Finding
from ..rules.sentences import device_noun
from .blame import Blame
from .recording import Event, Process
from .spelling import may_map_locations, names_its_device
from .visibility import Visibility


def _follows_saved_tensors(context: Event) -> bool:
    """Tensors that are loaded or unpickled go back to the device that they came from."""
    stack = context.stack or ()
    if not any(frame.module == "torch.serialization" for frame in stack):
        return False
    return not may_map_locations(stacks.innermost(stack) or stacks.NOWHERE)


class Worker:
    """A process that has a context, with its devices by physical index."""

    def __init__(self, process: Process, backend: str, visible: tuple[int, ...]) -> None:
        self.process = process
        self.backend = backend
        self.visible = visible
        self.contexts = [e for e in self._on_a_device() if e.kind == "context"]

    def _on_a_device(self) -> Iterator[Event]:
        for event in self.process.events:
            is_visible = event.fields.get("device") in range(len(self.visible))
            if event.backend == self.backend and is_visible:
                yield event

    def physical(self, event: Event) -> int:
        return self.visible[int(event.fields["device"])]

    def _is_choice(self, event: Event) -> bool:
        # A framework that selects device 0 may only be passing on the default that it found.
        by_framework = bool(event.stack) and (event.stack or ())[-1].is_framework
        return event.fields["device"] != 0 or not by_framework

    @cached_property
    def selections(self) -> list[Event]:
        return [e for e in self._on_a_device() if e.role == "selects" and self._is_choice(e)]

    def _was_asked_for(self, context: Event) -> bool:
        rank = local_rank(context.environ)
        if _follows_saved_tensors(context) and (self.selections or rank is not None):
            return (
                not self.selections and (rank or 0) % len(self.visible) == context.fields["device"]
            )
        if context.fields["device"] != 0:
            return True
        if not any(event.kind == "framework" for event in self.process.history):
            return bool(context.fields["named"])
        # torch also selects device 0 on its own, to go back to the default after using another.
        # So there must be a choice in this thread, for the default not to be in force.
        return any(
            event.role in ("selects", "enters")
            and self._is_choice(event)
            and event.time < context.time
            and event.fields.get("thread") == context.fields.get("thread")
            and (event.fields["device"] == 0 or event.role == "selects")
            for event in self._on_a_device()
        )

    @cached_property
    def named(self) -> set[int]:
        # Selecting device 0 after another may only be putting back what it found.
        selected = [e for i, e in enumerate(self.selections) if i == 0 or e.fields["device"] != 0]
        return set(map(self.physical, [*selected, *filter(self._was_asked_for, self.contexts)]))

    @property
    def home(self) -> set[int]:
        return self.named or set(map(self.physical, self.contexts))


def _workers(blame: Blame) -> Iterator[Worker]:
    for process in blame.run.processes:
        for backend in process.backends:
            start = process.initialiser(backend)
            visible = Visibility(blame.run, backend).view(start.environ).devices if start else ()
            if (
                isinstance(visible, tuple)
                and (worker := Worker(process, backend, visible)).contexts
            ):
                yield worker


def _launcher(process: Process) -> Process | None:
    """The nearest ancestor that has other children: a shell may stand between it and a worker."""
    parent = process.parent
    while parent and parent.parent and len({child.pid for child in parent.children}) == 1:
        parent = parent.parent
    return parent


def _is_stray(context: Event, worker: Worker, siblings: list[Worker]) -> bool:
    device = worker.physical(context)
    if device in worker.named or len(worker.visible) == 1:
        return False
    rank = local_rank(context.environ)
    if rank is None and all(sibling.home == worker.home for sibling in siblings):
        return False  # not a worker
    if worker.selections or (rank is not None and _follows_saved_tensors(context)):
        return True
    # It never selected a device, and the default may well be one that it named in a variable.
    if siblings and not any(device in sibling.visible for sibling in siblings):
        return False
    if rank is not None:
        return rank % len(worker.visible) != 0 or (rank != 0 and bool(worker.named))
    return bool(worker.named) and any(device in sibling.home for sibling in siblings)


def stray_contexts(blame: Blame) -> Iterator[Finding]:
    workers = list(_workers(blame))
    launchers = {worker: _launcher(worker.process) for worker in workers}
    peers = [worker for run in blame.run.peers for worker in _workers(Blame(run))]
    for worker in workers:
        launcher = launchers[worker]
        siblings = [w for w in workers if w is not worker and launcher and launchers[w] is launcher]
        siblings += peers
        for context in worker.contexts:
            if _is_stray(context, worker, siblings) and not names_its_device(blame.line(context)):
                yield _finding(blame, context, worker)


def _finding(blame: Blame, context: Event, worker: Worker) -> Finding:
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
