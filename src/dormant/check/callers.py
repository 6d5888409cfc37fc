"""What the checked files show of a function's callers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from . import spelling
from .link import Project, Target, callee, holds, member
from .summary import CALLED, OWN, SPLAT, UNKNOWN, Context, Kind, Step

MENTIONS = Kind.CALL, Kind.REFER, Kind.INHERIT


class Mention(NamedTuple):
    """A step that calls a function or a class, or that hands it on."""

    inside: Target
    number: int  # that of the step in its body
    step: Step
    name: str  # as much of the step's name as may stand for the function or the class


@dataclass
class Callers:
    """The project, with the answers that this module has worked out so far."""

    project: Project
    indexes: dict[str, dict[str, list[Mention]]] = field(default_factory=dict)
    guarded: dict[Target, bool] = field(default_factory=dict)
    caught: dict[Target, bool] = field(default_factory=dict)


def _index(callers: Callers, path: str) -> dict[str, list[Mention]]:
    """Return a file's mentions, by the last word of each."""
    if path not in callers.indexes:
        index = callers.indexes[path] = {}
        for owner, body in callers.project.store.summary(path).bodies.items():
            for number, step in enumerate(body.steps):
                if step.kind in MENTIONS:
                    # `Class.method` mentions the class too.
                    for name in (step.name, step.name.rpartition(".")[0]):
                        mention = Mention(Target(path, owner), number, step, name)
                        index.setdefault(name.rpartition(".")[2], []).append(mention)
    return callers.indexes[path]


def mentions(callers: Callers, target: Target, by_name: bool = False) -> Iterator[Mention]:
    """Yield the places that are known to use a function or a class.

    With `by_name`, a method may also be meant by any call of that name on an object.
    """
    project, word = callers.project, target.name.rpartition(".")[2]
    outer = Target(target.path, target.name.rpartition(".")[0])
    cls = outer if project.is_class(outer) else None
    if cls and word == "__init__":
        yield from mentions(callers, cls)
    near = cls.name.rpartition(".")[2] if cls and (word == "__init__" or not by_name) else ""
    both = set(project.mentioning(word)).intersection(project.mentioning(near or word))
    paths = [target.path, *sorted(both - {target.path})]
    indexes = (_index(callers, path) for path in paths if not project.is_test(path))
    for mention in (mention for index in indexes for mention in index.get(word, ())):
        if mention.name != mention.step.name and not project.is_class(target):
            continue
        is_on_an_object = mention.name[0] == UNKNOWN or CALLED in mention.name
        may_be_it = by_name and cls and is_on_an_object and word != "__init__"
        if may_be_it or callee(project, mention.inside.path, mention.name) == target:
            yield mention


def _asserts_cuda(project: Project, path: str, name: str) -> bool:
    """Return True if this is a function that returns only where there is CUDA."""
    target = callee(project, path, name) if name.rpartition(".")[2] in project.asserting else None
    if not target or not (body := project.body(target)):
        return False
    return holds(project, target.path, body.asserts_cuda, by_spelling=False)


def is_guarded_at(callers: Callers, inside: Target, after: int, context: Context) -> bool:
    """Return True if only a machine with CUDA gets past the first `after` steps of a body.

    That takes a test for CUDA or a call that asserts it, in the body or in all its callers.
    """
    project = callers.project
    if holds(project, inside.path, context.guard):
        return True
    steps = project.store.summary(inside.path).bodies[inside.name].steps[:after]
    calls = (s for s in steps if s.kind is Kind.CALL and not s.context.is_caught)
    names = (step.name for step in calls if context.is_in(step.context.block))
    return any(_asserts_cuda(project, inside.path, n) for n in names) or is_guarded(callers, inside)


def _is_inside(inner: Target, outer: Target) -> bool:
    return inner.path == outer.path and f"{inner.name}.".startswith(f"{outer.name}.")


def _has_only_guarded_callers(callers: Callers, target: Target) -> bool:
    others = (m for m in mentions(callers, target, True) if not _is_inside(m.inside, target))
    for inside, number, step, _ in others:
        if not is_guarded_at(callers, inside, number, step.context):
            return False
    # A call that only shares its name can show that a method is not guarded, but not that it is.
    return not all(_is_inside(mention.inside, target) for mention in mentions(callers, target))


def is_guarded(callers: Callers, target: Target) -> bool:
    """Return True if a function, or the definition around it, is used only where there is CUDA."""
    if target.name and target not in callers.guarded:
        callers.guarded[target] = False  # functions that call each other guard nothing
        outer = Target(target.path, target.name.rpartition(".")[0])
        is_safe = is_guarded(callers, outer) or _has_only_guarded_callers(callers, target)
        callers.guarded[target] = is_safe
    return callers.guarded.get(target, False)


def is_caught(callers: Callers, target: Target) -> bool:
    """Return True if some caller, at any distance, carries on after a failure in this function."""
    if target.name and target not in callers.caught:
        callers.caught[target] = False
        callers.caught[target] = any(
            m.step.context.is_caught or is_caught(callers, m.inside)
            for m in mentions(callers, target)
        )
    return callers.caught.get(target, False)


def _has_default(project: Project, target: Target, parameter: str) -> bool:
    uses = project.store.summary(target.path).uses
    owners = (use.owner for use in uses if use.default_of == parameter)
    return target.path in project.files and target.name in owners


def _replacements(callers: Callers, target: Target, parameter: str) -> Iterator[bool]:
    """Yield, for each caller, whether it passes this argument."""
    project = callers.project
    body = project.body(target)
    names = body.parameters if body else ()
    waiting, seen = list(mentions(callers, target, by_name=True)), {target}
    for inside, index, step, name in waiting:
        if name != step.name:
            continue  # it only takes an attribute of the class
        if step.kind is Kind.INHERIT:
            subclass = Target(inside.path, step.value)
            if subclass not in seen and member(project, subclass, "__init__") in (target, None):
                seen.add(subclass)
                waiting += mentions(callers, subclass)
        elif ".super." in name and inside != target and _has_default(project, inside, parameter):
            yield set(_replacements(callers, inside, parameter)) == {True}
        elif parameter in (*step.keywords, *names[: step.positional]):
            yield True
        elif SPLAT in step.keywords and callee(project, inside.path, name) is None:
            yield True  # it may be another method, so it counts only if it plainly omits this
        elif not project.store.summary(inside.path).is_demo(step.context):
            yield is_guarded_at(callers, inside, index, step.context)


def is_default_unused(callers: Callers, target: Target, parameter: str) -> bool:
    """Return True if every caller replaces a default, or it repeats one reported in a base."""
    cls, _, method = target.name.rpartition(".")
    base = callee(callers.project, target.path, f"{OWN}.{cls}.super.{method}") if cls else None
    is_repeated = base is not None and _has_default(callers.project, base, parameter)
    return is_repeated or set(_replacements(callers, target, parameter)) == {True}


def takes_a_device(project: Project, path: str, name: str, position: int) -> bool:
    """Return True if the parameter at this position is named for a device or a backend."""
    target = callee(project, path, name)
    if target and project.is_class(target):
        target = member(project, target, "__init__")
    body = project.body(target)
    names = body.parameters[position : position + 1] if body else ()
    return any(spelling.DEVICE.fullmatch(n) or spelling.BACKEND.fullmatch(n) for n in names)
