"""Whether anything that runs on another accelerator leads to a line."""

import ast
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from ..reading.library import INNER
from ..reading.modules import ANY_NAME, Module
from ..reading.syntax import (
    FUNCTIONS,
    IMPORTS,
    AnyFunction,
    Definition,
    dotted,
    imported_names,
    last_name,
    suppressed_by,
)
from ..tracing.objects import Class, Function
from ..tracing.operators import truth
from ..tracing.scope import Scope
from ..tracing.values import Value, called, either
from .carriers import Carriers
from .elsewhere import is_an_answer
from .file import File, Unit
from .kept import TEST_FRAMEWORKS, is_kept_for_cuda, uses_nvidia
from .reach import Flags, Study
from .traits import FALLBACK_ERRORS, is_fallback

TESTS = ast.If, ast.IfExp, ast.BoolOp, ast.Assert
Located = tuple[Definition | ast.Module, File]
Mention = tuple[Study, ast.expr]


def _has_a_fallback(parent: ast.AST, child: ast.AST) -> bool:
    if isinstance(parent, ast.With) and isinstance(child, ast.stmt):
        return any(suppressed_by(item) & FALLBACK_ERRORS for item in parent.items)
    if not isinstance(parent, ast.Try) or child not in (*parent.body, *parent.orelse):
        return False
    return any(map(is_fallback, parent.handlers))


def _is_guarded(node: ast.AST, file: File) -> bool:
    return any(_has_a_fallback(parent, child) for parent, child in file.ancestry(node))


def _tested_in(unit: Unit, file: File) -> set[str]:
    """The variables that its tests read."""
    tests = (getattr(node, "test", node) for node in file.nodes_in(unit) if isinstance(node, TESTS))
    return {part.id for test in tests for part in ast.walk(test) if isinstance(part, ast.Name)}


def _passed_by(use: ast.expr, user: File, function: AnyFunction, home: File) -> dict[str, ast.expr]:
    """The arguments by their parameters, if the use is a call."""
    call = user.parents[use]
    if not isinstance(call, ast.Call) or call.func is not use:
        return {}
    is_static = "staticmethod" in map(last_name, function.decorator_list)
    is_bound = isinstance(home.parents[function], ast.ClassDef) and not is_static
    names = [p.arg for p in (*function.args.posonlyargs, *function.args.args)][is_bound:]
    return dict(zip(names, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}


def _may_be(use: ast.expr, user: File, definition: Definition, home: File) -> bool:
    """Whether a name that is spelled as a definition can stand for it."""
    origin = user.origin(use)
    if isinstance(owner := home.parents[definition], ast.ClassDef):
        holder = last_name(getattr(use, "value", None))
        return isinstance(use, ast.Attribute) and (not origin or holder == owner.name)
    if not origin:
        return isinstance(use, ast.Name)
    *source, name = origin.split(".")
    return name == definition.name and (origin.startswith(".") or home.module.package in source)


def _is_sure(use: ast.expr, file: File, holder: ast.AST) -> bool:
    """A method of an unknown object may be any other of the same name."""
    owner = use.value if isinstance(use, ast.Attribute) and not file.origin(use) else None
    if owner is None or last_name(owner) in ("self", "cls", "super"):
        return True
    return isinstance(holder, ast.ClassDef) and all(
        last_name(value) == holder.name for value in file.values_of(owner, or_global=True)
    )


def _is_only_named(use: ast.expr, file: File) -> bool:
    """As a type, or to clear its cache. It cannot come to be called that way."""
    for parent, child in file.ancestry(use):
        if child in (getattr(parent, "annotation", None), getattr(parent, "returns", None)):
            return True
        if not isinstance(parent, (ast.Tuple, ast.Subscript, ast.BinOp)):
            return last_name(parent) in ("isinstance", "issubclass", "cache_clear", "cache_info")
    return False


def _is_in_a_test(node: ast.AST, file: File) -> bool:
    """That a test skips without a GPU says nothing of who else calls what it tests."""
    is_collected = any(d.name.startswith("test") for d in file.definitions_around(node))
    return is_collected and file.imports(TEST_FRAMEWORKS)


class Callers:
    def __init__(self, reach: Carriers, checked: Sequence[str]) -> None:
        self.reach = reach
        self.checked = checked
        self._used: set[ast.AST] = set()  # the definitions that are known to be called
        self._uncaught: set[ast.AST] = set()
        self._is_used = functools.cache(self._search)
        self._nvidias = functools.cache(self._find_nvidias)
        self._reached_as_called = functools.cache(self._follow_as_called)
        self._is_for_cuda = functools.cache(functools.partial(is_kept_for_cuda, machine=reach))

    def runs(self, study: Study, node: ast.AST) -> bool:
        """Whether it may run where there is no CUDA, in code that could work there."""
        if not self._is_reached(study, node):
            return False
        file, unit = study.file, study.file.unit_of(node)
        if not all(self._is_used(d, file) for d in file.definitions_around(node)):
            return False
        reached = self._reached_as_called(unit, file)
        return reached is None or node in reached

    def _follow_as_called(self, unit: Unit, file: File) -> set[ast.AST] | None:
        """What is reached with the flags that its callers pass. None if they pass none."""
        flags = self._flags(unit, file, _tested_in(unit, file), ())
        return self.reach.again(file, unit, flags).reached if flags else None

    def _flags(self, unit: Unit, file: File, names: set[str], way: tuple[Unit, ...]) -> Flags:
        """The parameters, of these, for which each caller passes the same answer of the machine."""
        if isinstance(unit, ast.Module) or unit in way:
            return {}
        names = names & {p.arg for p in (*unit.args.args, *unit.args.kwonlyargs)}
        flags: dict[str, Value] = {}
        for study, use in self._calls(unit, file) if names else ():
            passed = _passed_by(use, study.file, unit, file)
            given = {
                n: passed[n]
                for n in names & passed.keys()
                if not isinstance(passed[n], ast.Constant)
            }
            if not given:
                return {}
            caller = study.file.unit_of(use)
            outer = self._flags(caller, study.file, set(map(dotted, given.values())), (*way, unit))
            seen = self.reach.again(study.file, caller, outer, *given.values()).watched
            values = {name: either(seen[node]) for name, node in given.items()}
            flags = {
                name: value
                for name, value in values.items()
                if is_an_answer(value) and truth(either([flags.get(name, value), value]))
            }
            if not (names := set(flags)):
                break
        return flags

    def is_caught(self, node: ast.AST, file: File) -> bool:
        """Whether a caller or an importer carries on after what it raises without CUDA."""
        waiting, seen = [(node, file)], set[ast.AST]()
        for use, home in waiting:
            if _is_guarded(use, home):
                return True
            owner = next(iter(home.definitions_around(use)), home.tree)
            if owner in seen or owner in self._uncaught:
                continue
            seen.add(owner)
            for other in self._ways_into(owner, home):
                if _is_guarded(*other):
                    return True
                waiting.append(other)
        self._uncaught |= seen
        return False

    def _ways_into(
        self, owner: Definition | ast.Module, file: File
    ) -> Iterator[tuple[ast.AST, File]]:
        """The nodes that may set a function, a class or a module running."""
        if isinstance(owner, ast.Module):
            yield from self._imports_of(file.module)
            return
        if isinstance(owner, ast.ClassDef) or owner.name.startswith("__"):
            yield owner, file  # a class's body runs with its module, and its __init__ with its uses
        yield from ((use, study.file) for study, use in self.mentions(owner, file))

    def _imports_of(self, module: Module) -> Iterator[tuple[ast.AST, File]]:
        """Those that stand in a `try` with a fallback."""
        library, name = self.reach.library, module.name.rpartition(".")[2]
        for path in library.importing(self.checked, {INNER + name}):
            if importer := library.load(path):
                file = self.reach.study_of(importer).file
                units = file.units_with(rf"(?:import|from) .*{re.escape(name)}")
                for node in (n for u in units for n in file.nodes_in(u) if isinstance(n, IMPORTS)):
                    paths = library.paths_of(imported_names(node), path)
                    if module.path in paths and _is_guarded(node, file):
                        yield node, file

    def _is_reached(self, study: Study, node: ast.AST) -> bool:
        """Within its own function."""
        file = study.file
        self.reach.study(study, file.unit_of(node))
        if node not in study.reached:
            return False
        nvidias = self._nvidias(file.unit_of(node), file)
        for parent, child in file.ancestry(node):
            if child in nvidias or _has_a_fallback(parent, child):
                return False
            if isinstance(parent, Definition) and self._is_for_cuda(parent, file):
                return False
            if isinstance(parent, FUNCTIONS) and file.is_unit(parent):
                self.reach.study(study, parent)  # a function that refuses has no use for a default
                if node not in study.reached:
                    return False
        return True

    def _find_nvidias(self, unit: Unit, file: File) -> set[ast.AST]:
        """The statements of each block that is sure to use something of NVIDIA's."""
        reached, found = self.reach.study_of(file.module).reached, set[ast.AST]()
        for node in file.nodes_in(unit):
            if node in reached and uses_nvidia(node, file):
                arms = (ast.If, ast.Try, ast.excepthandler, ast.match_case, ast.Module, Definition)
                steps = file.ancestry(node)
                top = next(c for p, c in steps if isinstance(c, ast.stmt) and isinstance(p, arms))
                if top not in found:
                    found.update([top] if unit is file.tree else file.block_of(top))
        return found

    def mentions(self, definition: Definition, file: File) -> Iterator[Mention]:
        """In its own file, and in the checked files that import it, its class or its module."""
        study = self.reach.study_of(file.module)
        if definition.name.startswith("__"):  # Python itself calls it
            return
        is_method = isinstance(file.parents[definition], ast.ClassDef)
        yield from (
            (study, u) for u in file.uses_of(definition) if _may_be(u, file, definition, file)
        )
        *_, outermost = definition, *file.definitions_around(definition)
        if definition is not outermost and isinstance(outermost, FUNCTIONS):
            return
        library = self.reach.library
        handles = {outermost.name}
        if not is_method:
            handles |= {ANY_NAME, *file.module.name.split(".")[-2:]}
        for path in library.importing(self.checked, handles):
            if library.may_use(path, file.module, definition.name):
                yield from self._mentions_in(path, definition, file)

    def _mentions_in(self, path: str, definition: Definition, home: File) -> Iterator[Mention]:
        if module := self.reach.library.load(path):
            study = self.reach.study_of(module)
            for use in study.file.mentions(definition.name):
                if _may_be(use, study.file, definition, home) and not (
                    _is_in_a_test(use, study.file) or self._is_a_namesake(use, study.file, home)
                ):
                    yield study, use

    def _is_a_namesake(self, use: ast.expr, file: File, home: File) -> bool:
        """Whether it is known to stand for what another module defines."""
        name = dotted(use) if file.origin(use) else ""
        code = called(self.reach.static_callee(name, use, Scope(file.module)))
        if not isinstance(code, (Function, Class)):
            return False
        return code.name == last_name(use) and code.scope.module.path != home.module.path

    def _users(self, definition: Definition, file: File) -> Iterator[Located | None]:
        """The definitions that may call it, with None for a call that only CUDA reaches."""
        is_mentioned = False
        for study, use in self.mentions(definition, file):
            is_reached = self._is_reached(study, use)
            is_sure = _is_sure(use, study.file, file.parents[definition])
            is_mentioned |= is_reached or is_sure
            if is_reached:
                yield next(iter(study.file.definitions_around(use)), study.file.tree), study.file
            elif is_sure:
                yield None
        if not is_mentioned:  # so it is there for others to call
            yield next(iter(file.definitions_around(definition)), file.tree), file

    def _search(self, definition: Definition, file: File) -> bool:
        """Depth first, since one way to it is enough and there may be thousands."""
        ways = {definition: self._users(definition, file)}
        seen, is_guarded = {definition}, False
        while ways:
            for user in next(reversed(ways.values())):
                if user is None:
                    is_guarded = True
                elif isinstance(user[0], ast.Module) or user[0] in self._used:
                    self._used.update(ways)
                    return True
                elif user[0] not in seen:
                    seen.add(user[0])
                    ways[user[0]] = self._users(user[0], user[1])
                    break
            else:
                ways.popitem()
        return not is_guarded

    def _calls(self, function: AnyFunction, file: File) -> Iterator[Mention]:
        """What may call it without CUDA. Nothing, for a class that anyone may make."""
        owner, mentions = file.parents[function], self.mentions(function, file)
        if function.name == "__init__" and isinstance(owner, ast.ClassDef):
            is_public = file.module.place.is_in_package and not owner.name.startswith("_")
            if is_public or owner.decorator_list:  # a decorator may register it
                return
            own = [use for use in file.mentions("cls") if file.is_in(use, owner)]
            study = self.reach.study_of(file.module)
            mentions = itertools.chain(((study, use) for use in own), self.mentions(owner, file))
        for study, use in mentions:
            if not _is_only_named(use, study.file) and self._is_reached(study, use):
                yield study, use

    def always_pass(self, function: AnyFunction, parameter: str, file: File) -> bool:
        """Whether it is called by name, and no caller leaves this parameter to its default."""
        calls = (_passed_by(u, s.file, function, file) for s, u in self._calls(function, file))
        return parameter in next(calls, ()) and all(parameter in passed for passed in calls)
