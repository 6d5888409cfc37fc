"""The checked files and all that they import, put together."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from .events import Event, Kind
from .reading.source import UnreadableError, is_notebook, read_bytes
from .summary import Summary
from .tracing import environment, frameworks

# These say where to look next, or what was not seen. The others are what a module does.
PASSIVE = (Kind.IMPORT, Kind.MISSING, Kind.COMPUTED_IMPORT, Kind.UNFOLLOWED, Kind.LAUNCH)


class Program:
    def __init__(self, checked: Sequence[str], summaries: Mapping[str, Summary]) -> None:
        self.checked = checked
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

    def history(self, path: str) -> list[Event]:
        """All that happens when a module is the first to be imported or run."""
        summary = self.summaries[path]
        imports = [Event(Kind.IMPORT, module) for module in (*summary.parents, path)]
        return list(switched(self.unfold(imports, set())))

    @functools.cached_property
    def switching(self) -> set[str]:
        """The modules whose import sets a variable such as the NVML switch."""
        setters = ((path, self.summaries[path].events) for path in self.doing(Kind.SET))
        switches = environment.SWITCHES
        return self.leading_to(
            [p for p, events in setters if any(e.subject in switches for e in events)]
        )

    def is_script(self, path: str) -> bool:
        """Whether it is only ever run, and so may start the driver at its top level."""
        place = self.summaries[path].place
        if is_notebook(path) or os.path.basename(path) == "__main__.py":
            return True
        if place.is_in_package or any(
            importer != path for importer in self.importers.get(path, ())
        ):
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


def switched(events: Iterator[Event], variables: dict[str, str] | None = None) -> Iterator[Event]:
    """Without the initialisations that a variable, such as the NVML switch, has turned off."""
    variables = dict(variables or {})
    for event in events:
        if event.kind is Kind.SET and not event.condition:
            variables[event.subject] = event.value
        if event.kind is Kind.INIT and environment.is_switched_off(event.subject, variables):
            event = event._replace(kind=Kind.COUNT)
        yield event
