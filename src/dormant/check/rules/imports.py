"""The rules import-init and import-needs-device."""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...calls import RUNTIMES
from ...calls.spellings import VISIBILITY
from ...events.effects import FORK_FLAG
from ...events.findings import Finding, Report
from ...rules import import_init, import_needs_device
from ...rules.import_init import IMPORT_INIT
from ...rules.import_needs_device import IMPORT_NEEDS_DEVICE
from ...source_files.loader import is_notebook
from ..link import Project, Target, imported_files
from ..request import Diagnostic, add_limit
from ..summary import Context, Doubt, Kind, Step
from ..trace import Event, events_of, functions_run

DEPENDENCIES = "what a dependency's own import does is not judged: `dormant imports` does that"
VARIABLES = {backend: variable for variable, backend in VISIBILITY.items()}


def is_script(project: Project, path: str) -> bool:
    """Return True if the file is run, and no other module of the project imports it."""
    name = os.path.basename(path)
    if is_notebook(path) or name in ("__main__.py", "setup.py") or project.is_test(path):
        return True
    summary, place = project.store.summary(path), project.finder.place(path)
    is_run = summary.is_program or (summary.has_side_effects and not place.is_in_package)
    others = project.mentioning(name.removesuffix(".py")) if is_run else ()
    modules = (p for p in others if not p.endswith("__main__.py") and not project.is_test(p))
    imports = (imported_files(project, p, project.store.summary(p).bodies) for p in modules)
    return is_run and name != "__init__.py" and all(path not in files for files in imports)


def _starts(project: Project, inside: Target, steps: Sequence[Step]) -> list[Event]:
    """Return the ways in which these steps start the driver at import, the surest first."""
    events = (e for e in events_of(project, inside, steps, True) if e.step.kind is Kind.START)
    starts = (e for e in events if e.row.effect != FORK_FLAG and e.doubt < Doubt.MAIN)
    return sorted(starts, key=lambda event: max(event.doubt, Doubt.TESTED))


def _import_init(project: Project, event: Event) -> Diagnostic:
    name, row = event.step.name, event.row
    help = import_init.MOVE_CALL
    if name.startswith("import "):
        help = import_init.MOVE_IMPORT
    elif name.endswith("cuda.is_available()"):
        help += f" {import_init.ASK_QUIETLY}"
    elif name.startswith("jax.numpy."):
        help += " A constant can be a NumPy array."
    option = next((branch.option for _, branch in event.branches if branch.option), "")
    driver = RUNTIMES.get(row.runtime) or f"the {row.backend.upper()} driver"
    message = f"{name} starts {driver} at import" + (f", depending on {option}" if option else "")
    texts = message, import_init.BREAKS.format(variable=VARIABLES[row.backend]), help
    finding = Finding(IMPORT_INIT.name, *texts, event.stack[0], event.stack)
    # The innermost line that the project can change, or else where a dependency is entered.
    own = [frame for frame in event.stack[1:] if project.is_own(frame.path)]
    helper = next(iter(own[-1:] or event.stack[1:]), None)
    return Diagnostic(replace(finding, severity="warning") if option else finding, helper=helper)


def _needs_device(event: Event) -> Diagnostic:
    message = f"{event.step.name} fails at import where there is no accelerator"
    texts = message, import_needs_device.BREAKS, import_needs_device.HELP
    return Diagnostic(Finding(IMPORT_NEEDS_DEVICE.name, *texts, event.stack[0], event.stack))


def _suspects(project: Project) -> Iterator[str]:
    """Yield the files that may start the driver at import, without reading all their summaries."""

    @functools.cache
    def starts(target: Target) -> bool:
        steps = project.store.summary(target.path).bodies[target.name].steps
        return bool(_starts(project, target, steps))

    for path in project.files:
        outline = project.store.outline(path)
        calls = (Step(kind, name, 0, Context()) for kind, name in outline.calls)
        targets = (t for call in calls for t in functions_run(project, path, call, True))
        if outline.starts or any(map(starts, targets)):
            yield path


def _note_dependencies(project: Project, gaps: Report) -> None:
    """Add the limits for dependencies: their own imports, and those that are not installed."""
    missing, has_any = set(), False
    for path in (path for path in project.files if not project.is_test(path)):
        outline = project.store.outline(path)
        for name in outline.packages:
            home = project.finder.top_level(name, project.finder.place(path))
            has_any |= home is None or not project.is_own(home.file)
            if home is None and any(call.partition(".")[0] == name for _, call in outline.calls):
                missing.add(name)
    add_limit(gaps, "not judged, because they are not installed", sorted(missing), 12)
    if has_any:
        gaps.limits.append(DEPENDENCIES)


def findings(project: Project, gaps: Report) -> Iterator[Diagnostic]:
    scripts, undecided = [], []
    for path in _suspects(project):
        steps = project.store.summary(path).bodies[""].steps
        statements = list(filter(None, (_starts(project, Target(path), [step]) for step in steps)))
        if statements and is_script(project, path):
            if not is_notebook(path) and not project.is_test(path):
                scripts.append(path)
            continue
        for starts in statements:
            first = starts[0]
            is_theirs = any(b.option and not project.is_own(file) for file, b in first.branches)
            if first.doubt > Doubt.OPTION or is_theirs:
                undecided.append(str(first.stack[0]))
                continue
            yield _import_init(project, first)
            sure = (e for e in starts if e.doubt is Doubt.CERTAIN and not e.is_caught)
            if failure := next((event for event in sure if event.row.needs_device), None):
                yield _needs_device(failure)
    add_limit(gaps, "taken for a script, which may start the driver at its top level", scripts, 8)
    add_limit(gaps, "may start the driver, by values that only `dormant imports` sees", undecided)
    _note_dependencies(project, gaps)
