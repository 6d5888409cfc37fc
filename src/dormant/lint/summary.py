"""All that the rules need to know of one file. It is what workers send back, and what is cached."""

import ast
import gc
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ..source.loader import TOO_DEEP, UnreadableError, parse
from .events import Event, Kind
from .portability import hits_in
from .portability.file import Hit
from .reading import screen
from .reading.finder import Finder, Layout, Place
from .reading.modules import Library, Module, read
from .reading.source import Source
from .reading.stamps import Stamp, Stamps, stamp
from .reading.syntax import IMPORTS
from .tracing.environment import WATCHED
from .tracing.expressions import truth
from .tracing.interpreter import Interpreter
from .tracing.sight import OWN_CODE, needed_for

RECURSION_LIMIT = 6000
FAILURES = Kind.FAIL, Kind.RAISE
# Only these can make the order of what a script does matter.
ORDER_WORDS = (*WATCHED, "visible_devices", "fork", "multiprocess", "ProcessPool", "num_workers")
# Python's parser refuses some mixes of tabs, and some long lines, that the screen lets by.
LONG_LINE = 2000


class Task(NamedTuple):
    path: str
    is_checked: bool  # and not only imported by a file that is
    is_module: bool = False  # known to be imported, even if it is in no package


class Summary(NamedTuple):
    stamp: Stamp
    place: Place
    parents: Sequence[str] = ()  # the packages that are imported before it
    imports: Sequence[str] = ()
    events: Sequence[Event] = ()  # on a machine with GPUs
    failures: Sequence[Event] = ()  # on a machine with none
    as_script: Sequence[Event] = ()  # when it is run, if the order of them can matter
    hits: Sequence[Hit] = ()
    problems: Sequence[str] = ()
    defines_cuda_method: bool = False
    has_relative_import: bool = False  # so that it cannot be run as a script


def _has_long_line(text: str) -> bool:
    """True for any line of twice the length, which is quick to find out."""
    starts = range(0, len(text) - LONG_LINE, LONG_LINE)
    return any(text.find("\n", start, start + LONG_LINE) < 0 for start in starts)


class Summariser:
    """One for each process. What it learns of shared modules serves all of its files."""

    def __init__(self, layout: Layout) -> None:
        self.finder = Finder(layout.roots)
        self.library = Library(self.finder)
        self.with_gpus = Interpreter(self.library, True, layout)
        self.without = Interpreter(self.library, False, layout)
        self.is_small = layout.is_small
        self._reported = 0

    def summarise_all(self, tasks: Sequence[Task]) -> tuple[list[Summary], Stamps]:
        """Also gives the stamps of the other files and the folders that were newly consulted."""
        stamps = [stamp(task.path) for task in tasks]
        doubtful = screen.doubtful([task.path for task in tasks if task.is_checked])
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(RECURSION_LIMIT)
        try:
            summaries = [
                self._summarise(task, before, task.path in doubtful)
                for task, before in zip(tasks, stamps, strict=True)
            ]
        finally:
            sys.setrecursionlimit(limit)
        # What is left is kept to the end, so the collector need never look at it again.
        gc.collect(0)
        gc.freeze()
        consulted = dict([*self.finder.stamps.items()][self._reported :])
        self._reported += len(consulted)
        return summaries, consulted

    def _summarise(self, task: Task, before: Stamp, is_doubtful: bool) -> Summary:
        empty = Summary(before, self.finder.place(task.path), self.finder.parents(task.path))
        source = Source(task.path, "")
        try:
            module = self.library.loaded(task.path)
            source = module.source if module else read(task.path)
            is_doubtful |= task.is_checked and ("\t" in source.text or _has_long_line(source.text))
            is_whole = task.is_checked and self.is_small
            tree = parse(source.text) if is_doubtful or is_whole else None
            if is_whole:  # not for a doubt alone, or a cached check would read it another way
                module = Module(source, self.finder, tree)
            elif module is None:
                module = Module(source, self.finder)
                self.library.offer(module, before)
            return self._fill(empty, module, task)
        except UnreadableError as error:
            where = f"{task.path}:{error.line}" if error.line and not source.cells else task.path
            return empty._replace(problems=[f"cannot check {where}: {error}"])
        except RecursionError:
            return empty._replace(problems=[f"cannot check {task.path}: {TOO_DEEP}"])

    def _traces(self, module: Module, task: Task) -> tuple[list[Event], list[Event]]:
        """What it does when it is imported, and when it is run."""
        text, is_alone = module.source.text, not module.place.is_in_package
        has_main = "__main__" in text and any(word in text for word in ORDER_WORDS)
        if not task.is_checked or not (is_alone or has_main):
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
        events, as_script = self._traces(module, task)
        is_imported = module.place.is_in_package or task.is_module or not task.is_checked
        failures, unguarded = self._failures(module, events if is_imported else [])
        events = _without_repeated_imports([_doubted(e, unguarded) for e in events], module.loaded)
        as_script = _without_repeated_imports(as_script, module.loaded)
        hits = hits_in(module, lambda test: self._tells(test, module)) if task.is_checked else ()
        return summary._replace(
            imports=[event.subject for event in (*events, *as_script) if event.kind is Kind.IMPORT],
            events=events,
            failures=failures,
            as_script=as_script,
            hits=hits,
            problems=module.source.problems,
            defines_cuda_method="def cuda(" in module.source.text,
            has_relative_import=any(getattr(node, "level", 0) for node in module.body),
        )

    def _tells(self, test: ast.expr, module: Module) -> bool | None:
        """The outcome of a test that only a machine with CUDA can have."""
        answers = []
        for interpreter in (self.with_gpus, self.without):
            known = truth(interpreter.ask(test, module))
            answers.append(known.value if known else None)
        with_gpu, without = answers
        return None if without is None or with_gpu == without else not without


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
