"""Works out a file's summary."""

import gc
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..rules import PORTABILITY
from ..source.loader import TOO_DEEP, UnreadableError
from .comments import misspelt_rules
from .events import Event, Kind
from .portability.judge import Portability
from .reading.bodies import check_syntax
from .reading.finder import Finder, Layout
from .reading.library import Library
from .reading.modules import Module
from .reading.reads import WHOLE_FILE, Lists, Node
from .reading.stamps import Stamps
from .reading.syntax import IMPORTS
from .summary import Summary, Task
from .tracing.interpreter import Interpreter
from .tracing.machine import Machine
from .tracing.sight import OWN_CODE, needed_for

RECURSION_LIMIT = 6000
# Characters of source that a process holds on to. It bounds the memory, and changes no result.
MAX_SHARED = 40_000_000
FAILURES = Kind.FAIL, Kind.RAISE


class Batch(NamedTuple):
    summaries: list[Summary]
    stamps: Stamps  # of the files and folders that were newly consulted
    graph: str
    nodes: list[Node]  # those that are new in that graph of reads


def _files_in(events: Iterable[Event]) -> Iterator[str]:
    for event in events:
        yield from (frame.path for frame in event.chain)
        yield from _files_in(event.inside)


class Summariser:
    """One for each process. What it learns of shared modules serves all of its files."""

    def __init__(self, layout: Layout, checked: Sequence[str], lists: Lists) -> None:
        self.layout, self.checked, self.lists = layout, checked, lists
        self.finder = Finder(layout.roots)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.library = Library(self.finder, self.lists)
        self.with_gpus = Interpreter(self.library, Machine.NVIDIA, self.layout)
        self.without = Interpreter(self.library, Machine.NONE, self.layout)
        self.portability = Portability(self.library, self.layout, self.checked)
        self.graph = uuid.uuid4().hex

    def summarise_all(self, tasks: Sequence[Task]) -> Batch:
        if self.library.size() > MAX_SHARED:
            self._start_afresh()
            gc.collect()
        stamps, nodes = self.finder.stamps, self.library.reads.nodes
        old_stamps, old_nodes = len(stamps), len(nodes)
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(RECURSION_LIMIT)
        try:
            summaries = list(map(self._summarise, tasks))
        finally:
            sys.setrecursionlimit(limit)
        return Batch(summaries, dict([*stamps.items()][old_stamps:]), self.graph, nodes[old_nodes:])

    def _summarise(self, task: Task) -> Summary:
        reads = self.library.reads
        reads.begin()
        summary = Summary(self.finder.place(task.path), self.finder.parents(task.path))
        try:
            module = self.library.open(task.path)
            if task.is_checked:
                check_syntax(module.source.text)
            summary = self._fill(summary, module, task)
        except UnreadableError as error:
            where = f"{task.path}:{error.line}" if error.line else task.path
            summary = summary._replace(problems=[f"cannot check {where}: {error}"])
        except RecursionError:
            summary = summary._replace(problems=[f"cannot check {task.path}: {TOO_DEEP}"])
        except Exception as error:  # a fault of dormant's own is no reason to lose the other files
            fault = f"dormant failed on it, with {type(error).__name__}: {error}"
            summary = summary._replace(problems=[f"cannot check {task.path}: {fault}"])
        # Any edit to a file may move the lines that an event names.
        for path in {
            task.path,
            *_files_in((*summary.events, *summary.failures, *summary.as_script)),
        }:
            reads.note(path, WHOLE_FILE)
        self.library.close(task.path)
        return summary._replace(read=(self.graph, reads.end(set())))

    def _traces(self, module: Module, task: Task) -> tuple[list[Event], list[Event]]:
        """What it does when it is imported, and when it is run."""
        is_alone = not module.place.is_in_package
        if not task.is_checked or not (is_alone or "__main__" in module.source.text):
            return self.with_gpus.trace(module), []
        own = self.with_gpus.trace(module, OWN_CODE)
        sight = needed_for(module.path, own)
        as_script = self.with_gpus.trace(module, sight) if sight else []
        return own if is_alone and not task.is_module else self.with_gpus.trace(module), as_script

    def _failures(self, module: Module, events: list[Event]) -> tuple[list[Event], set[int]]:
        """What fails with no device, and the lines of the imports that are sure to be made."""
        unguarded = {node.lineno for node in module.body if isinstance(node, IMPORTS)}
        if not any(event.kind in (Kind.INIT, Kind.COUNT) for event in events):
            return [], unguarded
        # What is raised on both machines has nothing to do with the device.
        anyway = {event.chain for event in events if event.kind is Kind.RAISE}
        certain = [event for event in self.without.trace(module) if event.is_certain]
        failures = [e for e in certain if e.kind in FAILURES and e.chain not in anyway]
        return failures, unguarded & {event.chain[0].line for event in certain}

    def _fill(self, summary: Summary, module: Module, task: Task) -> Summary:
        summary = summary._replace(problems=module.source.problems)
        if task.is_checked:
            summary = summary._replace(limits=list(misspelt_rules(module)))
        if task.is_checked and not PORTABILITY.isdisjoint(self.layout.rules):
            hits = self.portability.hits_in(module)
            summary = summary._replace(
                hits=hits or (),
                needs_nvidia=hits is None,
                defines_cuda_method="def cuda(" in module.source.text,
            )
        if PORTABILITY.issuperset(self.layout.rules):
            return summary
        events, as_script = self._traces(module, task)
        is_imported = module.place.is_in_package or task.is_module or not task.is_checked
        failures, unguarded = self._failures(module, events if is_imported else [])
        events = _without_repeated_imports([_doubted(e, unguarded) for e in events], module.loaded)
        as_script = _without_repeated_imports(as_script, module.loaded)
        return summary._replace(
            imports=[event.subject for event in (*events, *as_script) if event.kind is Kind.IMPORT],
            events=events,
            failures=failures,
            as_script=as_script,
            has_relative_import=any(getattr(node, "level", 0) for node in module.body),
        )


def _doubted(event: Event, unguarded: set[int]) -> Event:
    """Under a test or a `try`, the import of what needs a device may be harmless without one."""
    if event.kind is not Kind.IMPORT or event.branches or event.chain[0].line in unguarded:
        return event
    return event._replace(branches=((("", 0, 0), 0),))


def _without_repeated_imports(events: Sequence[Event], loaded: set[str]) -> list[Event]:
    kept, seen = [], set()
    for event in events:
        if event.kind is Kind.IMPORT:
            key = event.subject, event.chain[0].line, event.condition
            if event.subject in loaded or key in seen:
                continue
            seen.add(key)
        if event.kind is not Kind.RAISE:
            kept.append(event)
    return kept
