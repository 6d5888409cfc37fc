"""Resolves names between summaries, and decides which of them are tests for CUDA."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..events.frames import INSTALLED, Frame
from ..source_files.notebook import locate
from .finder import Finder
from .spelling import answer_on_cuda
from .store import Store
from .summary import CALLED, OWN, UNKNOWN, Body, Guard, Joined, Kind, is_followed


class Target(NamedTuple):
    """A module, or what one defines."""

    path: str
    name: str = ""  # qualified
    is_instance: bool = False


@dataclass
class Project:
    files: dict[str, None]  # those that are checked, in order
    finder: Finder
    store: Store
    targets: dict[tuple[str, str, bool], Target | None] = field(default_factory=dict)
    mentions: dict[str, list[str]] = field(default_factory=dict)

    @functools.cached_property
    def asserting(self) -> set[str]:
        return {name for path in self.files for name in self.store.outline(path).asserting}

    def is_own(self, path: str) -> bool:
        return path in self.files or not INSTALLED.search(path)

    def body(self, target: Target | None) -> Body | None:
        return self.store.summary(target.path).bodies.get(target.name) if target else None

    def is_class(self, target: Target) -> bool:
        return target.name in self.store.summary(target.path).classes

    def frame(self, path: str, line: int, function: str = "", in_class: str = "") -> Frame:
        cell, line = locate(self.store.summary(path).cells, line)
        name = in_class or function.rpartition(".")[2] or "<module>"
        is_body = bool(in_class) or not function
        return Frame(path, line, name, self.finder.place(path).name, is_body, cell)

    def mentioning(self, word: str) -> list[str]:
        """Return the checked files that import this name, or that have it as an attribute."""
        if word not in self.mentions:
            records, spaced = self.store.records, f" {word} "
            self.mentions[word] = [p for p in self.files if spaced in records[p].outline.words]
        return self.mentions[word]

    def is_test(self, path: str) -> bool:
        """Return True if the file imports pytest, or pytest would find tests in it."""
        outline, name = self.store.outline(path), os.path.basename(path)
        is_collected = re.match(r"test_|.*_test\.py", name) or " TestCase " in outline.words
        return outline.imports_pytest or bool(is_collected and outline.defines_tests)


def imported_files(project: Project, path: str, bodies: Iterable[str] = ("",)) -> Iterator[str]:
    """Yield each file that these bodies of a file import."""
    steps = (step for name in bodies for step in project.store.summary(path).bodies[name].steps)
    names = (step.name for step in steps if step.kind is Kind.IMPORT and is_followed(step.name))
    return filter(None, (project.finder.descend(name, path)[0] for name in names))


def resolve(project: Project, path: str, name: str, anywhere: bool = False) -> Target | None:
    """Return what a name in this file stands for. Only with `anywhere` is a dependency read."""
    if name[0] == UNKNOWN or not is_followed(name):
        return None
    key = path if name[0] == OWN else path.rpartition(os.sep)[0], name, anywhere
    if key in project.targets:
        return project.targets[key]
    project.targets[key] = None  # two modules may each import it from the other
    file, parts = path, name.split(".")[1:]
    if name[0] != OWN:
        file, parts = project.finder.descend(name, path)
    target = Target(file) if file and (anywhere or project.is_own(file)) else None
    for part in parts:
        target = target and member(project, target, part, anywhere)
    project.targets[key] = target
    return target


def _inherited(project: Project, cls: Target, name: str, anywhere: bool) -> Target | None:
    bases = project.store.summary(cls.path).classes.get(cls.name, ())
    known = filter(None, (resolve(project, cls.path, base, anywhere) for base in bases))
    found = (resolve(project, base.path, f"{OWN}.{base.name}.{name}", anywhere) for base in known)
    return next(filter(None, found), None)


def member(project: Project, owner: Target, name: str, anywhere: bool = False) -> Target | None:
    """Return an attribute, or the result of a call."""
    path, summary = owner.path, project.store.summary(owner.path)
    is_definition = owner.name in summary.bodies or owner.name in summary.classes
    if not is_definition:
        held = resolve(project, path, summary.values[owner.name].origin, anywhere)
        is_known = held and (project.body(held) or project.is_class(held))
        return member(project, held, name, anywhere) if held and is_known else None
    if name == CALLED and owner.name in summary.classes:
        return None if owner.is_instance else owner._replace(is_instance=True)
    if name == CALLED:
        return resolve(project, path, summary.bodies[owner.name].result.origin, anywhere)
    qualified = f"{owner.name}.{name}" if owner.name else name
    if qualified in summary.bodies or qualified in summary.classes:
        return Target(path, qualified)
    if value := summary.values.get(qualified):
        is_alias = not value.origin.endswith(CALLED) and value.origin != f"{OWN}.{qualified}"
        meant = resolve(project, path, value.origin, anywhere) if is_alias else None
        return meant or Target(path, qualified)
    if owner.name:
        return _inherited(project, owner, name, anywhere)
    found = (resolve(project, path, star + name, anywhere) for star in summary.stars)
    return next(filter(None, found), None)


def callee(project: Project, path: str, name: str, anywhere: bool = False) -> Target | None:
    """Return the function or the class that a call of this name reaches."""
    if name.startswith(OWN) and ".super." in name:
        cls, _, method = name.removeprefix(f"{OWN}.").partition(".super.")
        return _inherited(project, Target(path, cls), method, anywhere)
    target = resolve(project, path, name, anywhere)
    if target and not target.name:  # a package may export a function in place of its module
        return member(project, target, name.rpartition(".")[2], anywhere)
    if target and target.is_instance:
        return member(project, target, "__call__", anywhere)
    return target


def holds(project: Project, path: str, guard: Guard, by_spelling: bool = True) -> bool:
    """Return True if the guard shows that there is CUDA.

    With `by_spelling`, a name that cannot be resolved is judged by its words.
    """
    seen: dict[tuple[Target, bool], bool] = {}

    def decide(path: str, guard: Guard) -> bool:
        if isinstance(guard, bool):
            return guard
        if isinstance(guard, Joined):
            return (all if guard.needs_all else any)(decide(path, part) for part in guard.parts)
        target = callee(project, path, guard.name)
        if target is None:
            return by_spelling and answer_on_cuda(guard.name.rpartition(".")[2]) == guard.truth
        if (key := (target, guard.truth)) not in seen:
            seen[key] = False
            summary, body = project.store.summary(target.path), project.body(target)
            value = body.result if body else summary.values.get(target.name)
            if value:
                seen[key] = decide(target.path, value.guard(guard.truth))
        return seen[key]

    return decide(path, guard)
