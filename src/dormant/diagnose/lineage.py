"""Joins children to their parents, and works out what each was born with."""

from .recording import Event, Process

# With the stack, these tell one deed from another. The value that a write gives is not among them.
DEED = ("event", "level", "name", "backend", "effect", "count", "device", "code", "message")


def link(processes: list[Process]) -> None:
    """`processes` are in the order of their start."""
    by_pid: dict[tuple[str, int], list[Process]] = {}
    for process in processes:
        born = process.forked_at or process.started
        candidates = reversed(by_pid.get((process.host, process.parent_pid), ()))
        process.parent = next((p for p in candidates if p.started <= born), None)
        if process.parent:
            process.parent.children.append(process)
        by_pid.setdefault((process.host, process.pid), []).append(process)
    for process in processes:
        _replay_writes(process)
        _hand_down(process)


def _replay_writes(process: Process) -> None:
    environ = process.environ
    for event in process.events:
        if event.kind == "environ":
            environ = {name: value for name, value in environ.items() if name != event.name}
            if event.fields.get("value") is not None:
                environ[event.name] = event.fields["value"]
        event.environ = environ


def _hand_down(parent: Process) -> None:
    """Give each forked child the first and the latest of each deed that came before its fork.

    Those between add nothing, and with them a loop that forks would take quadratic time to judge.
    """
    forks = [child for child in parent.children if child.forked_at is not None]
    if not forks:
        return
    history = parent.history
    to_come = sorted(range(len(history)), key=lambda index: history[index].time, reverse=True)
    first: dict[object, int] = {}
    latest: dict[object, int] = {}
    for child in sorted(forks, key=lambda fork: fork.forked_at or 0):
        while to_come and history[to_come[-1]].time <= (child.forked_at or 0):
            index = to_come.pop()
            deed = _deed(history[index])
            first.setdefault(deed, index)
            latest[deed] = index
        child.inherited = [history[index] for index in sorted({*first.values(), *latest.values()})]
        if "native" not in child.levels:  # only that recorder notes the variables at a fork
            child.environ = (child.inherited[-1] if child.inherited else parent).environ
        child.levels |= parent.levels  # a fork made from C is not announced by the Python one


def _deed(event: Event) -> object:
    return event.stack, *(str(event.fields.get(key)) for key in DEED)
