"""The checked files and all that they import, put together."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ..calls.spellings import SWITCHES
from ..source.loader import UnreadableError, is_notebook, read_bytes
from .events import AS_MAIN, RESTORED, Event, Kind
from .summary import Summary
from .tracing import environment, frameworks

# These say where to look next, or what was not seen. The others are what a module does.
PASSIVE = {Kind.IMPORT, Kind.MISSING, Kind.COMPUTED_IMPORT, Kind.UNFOLLOWED, Kind.LAUNCH}
PASSIVE |= {Kind.TEST, Kind.COMMAND_LINE}


class Program:
    def __init__(
        self, checked: Sequence[str], summaries: Mapping[str, Summary], shipped: tuple[str, ...]
    ) -> None:
        self.checked = checked
        self.shipped = shipped
        self.is_checked = frozenset(checked).__contains__
        self.summaries = summaries
        self.importers: dict[str, list[str]] = {}
        for path, summary in summaries.items():
            for imported in summary.imports:
                self.importers.setdefault(imported, []).append(path)

    def leading_to(self, paths: Sequence[str]) -> set[str]:
        """These modules, and those that import them by any route."""
        found, waiting = set(paths), list(paths)
        for path in waiting:
            new = set(self.importers.get(path, ())) - found
            found |= new
            waiting += new
        return found

    def doing(self, *kinds: Kind) -> list[str]:
        return [p for p, s in self.summaries.items() if any(e.kind in kinds for e in s.events)]

    @functools.cached_property
    def active(self) -> set[str]:
        return self.leading_to(self.doing(*(kind for kind in Kind if kind not in PASSIVE)))

    def unfold(
        self,
        events: Sequence[Event],
        loaded: set[str],
        passing_over: Callable[[str], bool] = lambda path: False,
    ) -> Iterator[Event]:
        """The events, with those of each newly imported module in the place of its import."""
        waiting = [(iter(events), Event(Kind.IMPORT))]
        while waiting:
            remaining, way = waiting[-1]
            if (event := next(remaining, None)) is None:
                waiting.pop()
            elif event.kind is not Kind.IMPORT:
                yield frameworks.deferred(event.after(way)) if way.value else event.after(way)
            elif event.subject in self.active and event.subject not in loaded:
                # An import that is not made by default does not stand in for one that is.
                key = event.subject + (event.condition or way.condition)
                if key not in loaded and not passing_over(event.subject):
                    loaded.add(key)
                    summary = self.summaries[event.subject]
                    inner = event.after(way)._replace(value=way.value or event.value)
                    waiting.append((iter([*summary.events, *summary.failures]), inner))

    def history(self, path: str, as_script: Sequence[Event] = ()) -> list[Event]:
        """All that happens when a module is the first to be imported, or is run."""
        parents = [Event(Kind.IMPORT, parent) for parent in self.summaries[path].parents]
        own = as_script or [Event(Kind.IMPORT, path)]
        return list(switched(self.unfold([*parents, *own], set())))

    def needs_dependencies(self, path: str) -> bool:
        """For a file in no package: whether what its dependencies do at import can matter."""
        imported = (e for p in self.summaries[path].imports for e in self.summaries[p].events)
        return not self.is_script(path) or any(map(environment.chooses_devices, imported))

    @functools.cached_property
    def switching(self) -> set[str]:
        """The modules whose import sets a variable such as the NVML switch."""
        setters = ((path, self.summaries[path].events) for path in self.doing(Kind.SET))
        return self.leading_to(
            [p for p, events in setters if any(e.subject in SWITCHES for e in events)]
        )

    def is_script(self, path: str) -> bool:
        """Whether it is only ever run, and so may start the driver at its top level."""
        place = self.summaries[path].place
        if is_notebook(path) or os.path.basename(path) == "__main__.py":
            return True
        importers = set(self.importers.get(path, ())) - {path}
        events = self.summaries[path].events
        if not importers and any(e.kind is Kind.COMMAND_LINE and e.is_certain for e in events):
            return True
        if os.path.abspath(path).startswith(self.shipped):
            return False
        if place.is_in_package or importers or self.summaries[path].has_relative_import:
            return False
        return place.name not in self._imported_later

    @functools.cached_property
    def _imported_later(self) -> set[str]:
        """The modules that checked files import by name, also from inside functions."""
        statement = re.compile(rb"\n[ \t]+(?:from ([\w.]+) import|import ([\w., ]+))")
        names: set[str] = set()
        for path in self.checked:
            try:
                found = statement.findall(read_bytes(path))
            except UnreadableError:
                continue
            listed = (name.split() for match in found for name in b"".join(match).split(b","))
            names.update(name[0].decode() for name in listed if name)
        return names


class _Environment:
    """The variables, as one write after another leaves them."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        self._writes: list[tuple[Event, str | None]] = []  # each with the value before it

    def write(self, event: Event) -> None:
        name = event.subject
        value = self._before_the_block(event) if event.value == RESTORED else event.value
        if event.value != RESTORED:
            self._writes.append((event, self.variables.get(name)))
        if value is None:
            self.variables.pop(name, None)
        else:
            self.variables[name] = value

    def _before_the_block(self, end: Event) -> str | None:
        """The context's own code writes too, from under the same line."""
        for index, (write, before) in enumerate(self._writes):
            if write.subject == end.subject and write.chain[: len(end.chain)] == end.chain:
                self._writes[index:] = [w for w in self._writes[index:] if w[0][:2] != end[:2]]
                return before
        return self.variables.get(end.subject)  # no block: a clear(), whose copy is put back


def switched(events: Iterable[Event], variables: dict[str, str] | None = None) -> Iterator[Event]:
    """Without what earlier events have made idle, as the NVML switch does `is_available()`."""
    state, seen = _Environment(variables or {}), set()
    variables = state.variables
    for event in events:
        if event.only_if_first and event[:2] in seen:
            continue
        if event.kind in (Kind.SET, Kind.FORK) and event.condition in ("", AS_MAIN):
            seen.add(event[:2])
        if event.kind is Kind.SET and event.condition in ("", AS_MAIN):
            state.write(event)
            if event.value == RESTORED and event.subject not in variables:
                seen.discard(event[:2])
        elif event.kind is Kind.INIT and environment.is_switched_off(event.subject, variables):
            event = event._replace(kind=Kind.COUNT)
        elif event.inside:
            event = event._replace(inside=tuple(switched(event.inside, variables)))
        yield event
