"""Summarises the checked files and all that they import, and applies the rules."""

import functools
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from ..model.findings import Report
from .cache import Entry
from .events import Kind
from .outcome import Found, Outcome
from .program import Program
from .reading.finder import Finder, Layout
from .reading.library import Library
from .reading.reads import ANY_FILE, DEFINED, Node, Part, outdated
from .reading.stamps import Stamps, combine, stamp
from .rules.imports import import_findings, some
from .rules.order import order_findings
from .summary import Summary, Task
from .workers import Workers

Graphs = dict[str, bytes]  # each is packed by itself, since most are saved again as they are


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


def _still_right(
    entry: Entry, layout: Layout, edited: set[str]
) -> tuple[dict[Task, Summary], Graphs, Stamps]:
    """The summaries that rest on nothing that has changed."""
    summaries: dict[Task, Summary]
    summaries, graphs = pickle.loads(entry.packed)
    library = Library(Finder(layout.roots))
    digest = functools.cache(library.digest)
    stamps = entry.stamps | {path: stamp(path) for path in edited}

    def stale_in(nodes: list[Node]) -> set[int]:
        leaves = {Part(*n[:2]): n[2] for n in nodes if type(n) is tuple and n[0] in edited}
        changed = {part for part, old in leaves.items() if digest(part) != old}
        names = {
            name.decode()
            for part in changed
            if part.name == DEFINED
            for name in set(leaves[part].split()) ^ set(digest(part).split())
        }
        return outdated(nodes, changed | {Part(ANY_FILE, n) for n in names})

    stale = {name: stale_in(pickle.loads(packed)) for name, packed in graphs.items()}
    kept = {task: s for task, s in summaries.items() if s.read[1] not in stale[s.read[0]]}
    return kept, graphs, stamps


def analyse(files: list[str], layout: Layout, old: Entry | None, edited: set[str]) -> Entry:
    known, graphs, stamps = _still_right(old, layout, edited) if old else ({}, {}, {})
    with closing(Workers(layout, files)) as workers:
        program, summaries = _gather(files, known, workers, layout.shipped)
    gaps = _gaps(program)
    blamed = [*import_findings(program, gaps), *order_findings(program)]
    found = [
        *(Found(finding, None, culprit) for finding, culprit in blamed),
        *_portability(program),
    ]
    found.sort(key=lambda one: one.finding.place[1:])
    combine(stamps, workers.stamps)
    graphs |= {name: pickle.dumps(nodes) for name, nodes in workers.graphs.items()}
    in_use = {name: graphs[name] for name in {summary.read[0] for summary in summaries.values()}}
    return Entry(files, Outcome(found, gaps), stamps, pickle.dumps((summaries, in_use)))
