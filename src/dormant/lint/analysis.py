"""Summarises the checked files and all that they import, and applies the rules."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from ..model.findings import Report
from .cache import Entry
from .events import Kind
from .outcome import Found, Outcome
from .program import Program
from .reading.finder import Layout
from .reading.stamps import combine, stamp
from .results import Results
from .rules.imports import import_findings, some
from .rules.order import order_findings
from .summary import Summary, Task
from .workers import Workers


def _gather(
    files: Sequence[str], known: Mapping[Task, Summary], workers: Workers, shipped: tuple[str, ...]
) -> tuple[Program, dict[Task, Summary]]:
    """Each wave has what the last one imports, or else the files that have proved no scripts."""
    by_task: dict[Task, Summary] = {}
    by_path: dict[str, Summary] = {}
    wave = [Task(path, True) for path in files]
    while True:
        new = dict(workers.summarise([task for task in wave if task not in known]))
        for task in wave:
            by_task[task] = by_path[task.path] = known.get(task) or new[task]
        reached = {p for t in wave for p in (*by_task[t].parents, *by_task[t].imports)}
        if wave := [Task(path, False) for path in sorted(reached - by_path.keys())]:
            continue
        program = Program(files, by_path, shipped)
        alone = (Task(path, True, True) for path in files if not by_path[path].place.is_in_package)
        wave = [t for t in alone if t not in by_task and program.needs_dependencies(t.path)]
        if not wave:
            return program, by_task


def _gaps(program: Program) -> Report:
    gaps, missing, unfollowed, computed, cut_short = Report(""), set(), set(), set(), set()
    for path, summary in program.summaries.items():
        if not program.is_checked(path):
            gaps.limits += [f"in a dependency, {problem}" for problem in summary.problems]
            if any(event.kind is Kind.UNFOLLOWED for event in summary.events):
                cut_short.add(summary.place.name)
            continue
        gaps.problems += summary.problems
        gaps.limits += summary.limits
        for event in (*summary.events, *summary.as_script):
            if event.kind is Kind.MISSING:
                missing.add(event.subject)
            elif event.kind is Kind.UNFOLLOWED:
                unfollowed.add(f"not followed to its end: {event.statement}: {event.subject}")
            elif event.kind is Kind.COMPUTED_IMPORT and not event.condition:
                computed.add(str(event.statement))
    for_nvidia = {path for path in program.checked if program.summaries[path].needs_nvidia}
    for start, names, most in (
        ("not judged for portability, as they need an NVIDIA-only library", for_nvidia, 3),
        ("not judged, because they are not installed", missing, 12),
        ("not followed, because the name of what is imported is computed", computed, 3),
        ("not followed to their end, in dependencies", cut_short, 3),
    ):
        gaps.limits += [f"{start}: {some(sorted(names, key=str.lower), most)}"] * bool(names)
    gaps.limits += sorted(unfollowed)
    return gaps


def _portability(program: Program) -> Iterator[Found]:
    summaries = [program.summaries[path] for path in program.checked]
    has_own_method = any(summary.defines_cuda_method for summary in summaries)
    for finding, fix, _ in (hit for summary in summaries for hit in summary.hits):
        if fix and fix.assumes_torch and has_own_method:
            fix = fix._replace(is_safe=False)
        yield Found(finding, fix)


def analyse(files: list[str], layout: Layout, old: Entry | None, edited: set[str]) -> Entry:
    stamps = old.stamps | {path: stamp(path) for path in edited} if old else {}
    results = Results(old.packed if old else b"")
    results.forget(edited, layout)
    with closing(Workers(layout, files, results.lists)) as workers:
        program, summaries = _gather(files, results.summaries, workers, layout.shipped)
    gaps = _gaps(program)
    blamed = [*import_findings(program, gaps), *order_findings(program)]
    found = [
        *(Found(finding, None, culprit) for finding, culprit in blamed),
        *_portability(program),
    ]
    found.sort(key=lambda one: one.finding.place[1:])
    combine(stamps, workers.stamps)
    return Entry(files, Outcome(found, gaps), stamps, results.packed(summaries, workers.graphs))
