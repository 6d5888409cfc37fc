"""The rule stray-context."""

from collections.abc import Iterator
from functools import cached_property

from ..ranks import local_rank
from ..rules.catalogue import STRAY_CONTEXT
from ..rules.findings import Finding
from .blame import Blame
from .recording import Event, Process
from .spelling import names_its_device
from .visibility import Visibility


class Worker:
    """A process that has a context, with its devices by physical index."""

    def __init__(self, process: Process, visible: tuple[int, ...]) -> None:
        self.process = process
        self.visible = visible
        self.contexts = [e for e in self._on_a_device() if e.kind == "context"]

    def _on_a_device(self) -> Iterator[Event]:
        for event in self.process.events:
            if event.backend == "cuda" and event.fields.get("device") in range(len(self.visible)):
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
    visibility = Visibility(blame.run, "cuda")
    for process in blame.run.processes:
        start = process.initialiser("cuda")
        visible = visibility.view(start.environ).devices if start else ()
        if isinstance(visible, tuple) and (worker := Worker(process, visible)).contexts:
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
    if worker.selections:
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
    for worker in workers:
        launcher = launchers[worker]
        siblings = [w for w in workers if w is not worker and launcher and launchers[w] is launcher]
        for context in worker.contexts:
            if _is_stray(context, worker, siblings) and not names_its_device(blame.line(context)):
                yield _finding(blame, context, worker)


def _finding(blame: Blame, context: Event, worker: Worker) -> Finding:
    rank = local_rank(context.environ)
    who = "a worker" if rank is None else f"local rank {rank}"
    own = ",".join(map(str, sorted(worker.named)))
    message = f"{who} gets a context on GPU {worker.physical(context)}, the default device"
    message += f", though it works on GPU {own}" if own else ", because it never selects its own"
    selection = next(iter(worker.selections), None)
    if selection and selection.time < context.time:
        help = (
            "A new thread starts on device 0. Call torch.cuda.set_device() in this thread too, "
            "or pass the device to this call."
        )
    else:
        help = "Call torch.cuda.set_device(local_rank) before this line, or name the device here."
    return blame.finding(
        STRAY_CONTEXT.name,
        context,
        message=message,
        breaks="Each such worker holds hundreds of MB there, so that GPU runs out of memory first.",
        help=help,
        related=(blame.related(selection, "it selects its own device here"),) if selection else (),
    )
