"""The rules import-init and import-needs-device."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...calls import RUNTIMES
from ...hardware.vendors import BUILT_IN
from ...model.effects import FORK_FLAG
from ...model.findings import Finding, Related, Report
from ...model.frames import Frame, Stack
from ...rules import import_init, import_needs_device
from ...rules.import_init import IMPORT_INIT
from ...rules.import_needs_device import IMPORT_NEEDS_DEVICE
from ...source.loader import is_notebook
from ..events import AS_MAIN, REMOTE, Event, Kind
from ..program import Program, switched


def driver_of(event: Event) -> str:
    package = event.subject.partition(".")[0]
    return RUNTIMES.get(package) or f"the {event.backend.upper()} driver"


def _import_init(event: Event, frame: Frame) -> Finding:
    variable = next(vendor.variables[0] for vendor in BUILT_IN if vendor.kind == event.backend)
    help = import_init.MOVE_CALL
    if event.subject.startswith("import "):
        help = import_init.MOVE_IMPORT
    elif event.subject.endswith("cuda.is_available()"):
        help += f" {import_init.ASK_QUIETLY}"
    elif event.subject.startswith("jax.numpy."):
        help += " A constant can be a NumPy array."
    unless = f", depending on {event.condition}" if event.condition else ""
    return Finding(
        IMPORT_INIT.name,
        f"{event.subject} starts {driver_of(event)} at import{unless}",
        import_init.BREAKS.format(variable=variable),
        help,
        frame,
        event.chain,
        severity="warning" if event.condition else "error",
    )


def _needs_device(event: Event, frame: Frame) -> Finding:
    cause = f"{event.subject} is raised" if event.kind is Kind.RAISE else f"{event.subject} fails"
    return Finding(
        IMPORT_NEEDS_DEVICE.name,
        f"{cause} at import where there is no accelerator",
        import_needs_device.BREAKS,
        import_needs_device.HELP,
        frame,
        event.chain,
    )


def _finding(event: Event) -> Finding | None:
    if event.kind is Kind.INIT and event.value != FORK_FLAG and event.condition != AS_MAIN:
        return _import_init(event, event.statement)
    if event.kind in (Kind.FAIL, Kind.RAISE) and event.is_certain:
        return _needs_device(event, event.statement)
    return None


def _at_the_import(finding: Finding, statement: Frame) -> Finding:
    """For a culprit outside the checked files, the line to change is the import of it."""
    culprit = finding.frame
    help = "Move this import into the function that needs it"
    if finding.rule == IMPORT_INIT.name:
        help += ", or make it under `with dormant.defer_init():`"
    return replace(
        finding,
        message=f"this imports {culprit.module}, where {finding.message}",
        help=f"{help}. `--allow-package {culprit.package}` accepts what that package does.",
        frame=statement,
        related=(Related(culprit, "the statement that is to blame"),),
    )


def _variables_before(path: str, program: Program) -> dict[str, str]:
    """Those that its packages have set by the time that a module starts to run."""
    variables: dict[str, str] = {}
    for event in program.history(path) if program.switching else ():
        if any(frame.path == path and frame.function == "<module>" for frame in event.chain):
            break
        if event.kind is Kind.SET and not event.condition:
            variables[event.subject] = event.value
    return variables


def _events_of(path: str, program: Program) -> Iterator[Event]:
    """Its own, and those of the modules outside the checked files that each import leads to."""
    summary = program.summaries[path]
    loaded: set[str] = set()
    statement = None
    for event in (*summary.events, *summary.failures):
        if event.kind is not Kind.IMPORT:
            yield event
            continue
        if event.statement != statement:  # it is reported even if an earlier one got there first
            loaded, statement = set(summary.parents), event.statement
        if not program.is_checked(event.subject):
            yield from program.unfold([event], loaded, passing_over=program.is_checked)
        elif event.subject in program.switching:
            inside = program.unfold([event], {path, *summary.parents})
            yield from (inner for inner in inside if inner.kind is Kind.SET)


def _once(events: Iterable[Event]) -> Iterator[Event]:
    """A singleton starts the driver when it is first made, and not each time that it is used."""
    routes: dict[Stack, Stack] = {}
    for event in events:
        depths = [depth for depth, frame in enumerate(event.chain) if frame.function == "__init__"]
        if event.kind is Kind.INIT and depths and event.branches and not event.condition:
            route, making = event.chain[1 : depths[-1]], event.chain[depths[-1] :]
            if routes.setdefault(making, route) != route and event.chain[1].function != "__init__":
                continue
        yield event


def import_findings(program: Program, report: Report) -> Iterator[tuple[Finding, str]]:
    """Each finding, with the package that is to blame for it."""
    suspects = program.leading_to(program.doing(Kind.INIT, Kind.COUNT))
    scripts, remote = [], []
    for path in filter(suspects.__contains__, program.checked):
        events = list(_events_of(path, program))
        if not any(map(_finding, events)):
            continue
        if program.is_script(path):
            scripts += [] if is_notebook(path) else [path]
            continue
        seen = set()
        holds_tests = any(event.kind is Kind.TEST for event in program.summaries[path].events)
        at_import = (event for event in events if event.condition != AS_MAIN)
        for event in _once(switched(at_import, _variables_before(path, program))):
            finding = _finding(event)
            if finding is None:
                continue
            culprit = finding.frame
            if culprit.path != path:
                own = event._replace(chain=event.chain[: _length_inside(event)])
                if event.condition == REMOTE:
                    remote.append(str(own.statement))
                if event.condition:
                    continue  # or it is a dependency's own option, which is off
                finding = _at_the_import(finding, own.statement)
            if holds_tests and finding.rule == IMPORT_INIT.name:
                finding = replace(finding, severity="warning")  # no program imports a test
            if (key := (finding.place, culprit, event.chain[-1], finding.severity)) not in seen:
                seen.add(key)
                yield finding, culprit.package
    if remote:
        report.limits.append(
            f"not judged, because it takes {REMOTE} to reach a culprit in a dependency: "
            + some(list(dict.fromkeys(remote)), 3)
        )
    if scripts:
        report.limits.append(
            f"taken for {'a script' if len(scripts) == 1 else 'scripts'}, which may start the "
            f"driver at the top level, as nothing imports {'it' if len(scripts) == 1 else 'them'}: "
            + some(scripts)
        )


def _length_inside(event: Event) -> int:
    """How many frames the chain has before the first import."""
    starts = (i for i, frame in enumerate(event.chain) if i and frame.function == "<module>")
    return next(starts, len(event.chain))


def some(names: list[str], most: int = 8) -> str:
    rest = f", and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
