"""Whether anything that runs on another accelerator leads to a line."""

import ast
import functools
from collections.abc import Iterator, Sequence

from ...calls.portability import NVIDIA_ATTRIBUTES, NVIDIA_FUNCTIONS, NVIDIA_LIBRARIES
from ..reading.modules import ANY_NAME
from ..reading.syntax import FUNCTIONS, AnyFunction, Definition, dotted, last_name, suppressed_by
from ..tracing.scope import Scope
from . import spelling
from .file import File, Unit
from .reach import Reach, Study
from .traits import FALLBACK_ERRORS, is_fallback

TEST_FRAMEWORKS = ("pytest", "unittest")
Located = tuple[Definition | ast.Module, File]
Mention = tuple[Study, ast.expr]


def _has_a_fallback(parent: ast.AST, child: ast.AST) -> bool:
    if isinstance(parent, ast.With) and isinstance(child, ast.stmt):
        return any(suppressed_by(item) & FALLBACK_ERRORS for item in parent.items)
    if not isinstance(parent, ast.Try) or child not in (*parent.body, *parent.orelse):
        return False
    return any(map(is_fallback, parent.handlers))


def _is_caught(node: ast.AST, file: File, uncaught: set[Definition]) -> bool:
    """Whether a caller in its file carries on after the error that it raises without CUDA."""
    waiting, seen = [node], set[Definition]()
    for use in waiting:
        if any(_has_a_fallback(parent, child) for parent, child in file.ancestry(use)):
            return True
        for owner in set(file.definitions_around(use)[:1]) - seen - uncaught:
            seen.add(owner)
            waiting += file.uses_of(owner)
    uncaught |= seen
    return False


def _needs_nvidia(node: ast.AST, file: File) -> bool:
    """Whether it uses a library, a kernel or a handle that only NVIDIA's hardware has."""
    if isinstance(node, ast.keyword):  # a stream that is handed to NCCL or a kernel
        origin = file.origin(getattr(node.value, "func", None))
        return node.arg == "stream" and origin == "torch.cuda.current_stream"
    is_tested = isinstance(file.parents[node], (ast.Compare, ast.If, ast.UnaryOp, ast.BoolOp))
    if is_tested or not isinstance(node, (ast.Name, ast.Attribute)):
        return False
    if origin := file.origin(node):
        is_listed = NVIDIA_LIBRARIES.match(origin) or NVIDIA_FUNCTIONS.match(origin)
        return bool(is_listed) or spelling.NVIDIA_CODE.matches(origin)
    made = (getattr(binder, "value", None) for binder in file.module.binders.get(dotted(node), ()))
    is_compiled = any(NVIDIA_FUNCTIONS.match(file.origin(getattr(m, "func", None))) for m in made)
    return is_compiled or last_name(node) in NVIDIA_ATTRIBUTES


def _speaks_for_cuda(node: ast.ClassDef, file: File) -> bool:
    """Whether it is CUDA's implementation of an interface, which other devices implement too."""
    if any(spelling.NVIDIA_CODE.matches(file.origin(base) or dotted(base)) for base in node.bases):
        return True
    methods = (method for method in node.body if isinstance(method, FUNCTIONS))
    calls = [m.body[-1].value for m in methods if isinstance(m.body[-1], ast.Return)]
    passed_on = {file.origin(getattr(call, "func", None)) for call in calls}
    return bool(node.bases) and not passed_on.isdisjoint(
        ("torch.cuda.is_available", "torch.cuda.device_count")
    )


def _may_be(use: ast.expr, user: File, definition: Definition, home: File) -> bool:
    """Whether a name that is spelled as a definition can stand for it."""
    origin = user.origin(use)
    if isinstance(home.parents[definition], ast.ClassDef):
        return isinstance(use, ast.Attribute) and not origin
    if not origin:
        return isinstance(use, ast.Name)
    return origin.startswith(".") or home.module.package in origin.split(".")


def _is_sure(use: ast.expr, file: File) -> bool:
    """A method of an unknown object may be any other of the same name."""
    owner = use.value if isinstance(use, ast.Attribute) and not file.origin(use) else None
    return owner is None or last_name(owner) in ("self", "cls", "super")


def _is_in_a_test(node: ast.AST, file: File) -> bool:
    """That a test skips without a GPU says nothing of who else calls what it tests."""
    is_collected = any(d.name.startswith("test") for d in file.definitions_around(node))
    return is_collected and file.imports(TEST_FRAMEWORKS)


class Callers:
    def __init__(self, reach: Reach, checked: Sequence[str]) -> None:
        self.reach = reach
        self.checked = checked
        self._used: set[ast.AST] = set()  # the definitions that are known to be called
        self._uncaught: set[Definition] = set()
        self._is_used = functools.cache(self._search)
        self._nvidias = functools.cache(self._find_nvidias)
        self._is_for_cuda = functools.cache(self._is_kept_for_cuda)

    def runs(self, study: Study, node: ast.AST) -> bool:
        """Whether it may run where there is no CUDA, in code that could work there."""
        if not self._is_reached(study, node):
            return False
        return all(self._is_used(d, study.file) for d in study.file.definitions_around(node))

    def is_caught(self, node: ast.AST, file: File) -> bool:
        return _is_caught(node, file, self._uncaught)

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

    def _is_kept_for_cuda(self, node: Definition, file: File) -> bool:
        if self.reach.is_marked(node, Scope(file.module)):
            return True
        if isinstance(node, ast.ClassDef):
            return _speaks_for_cuda(node, file) or self.reach.cannot_be_made(node, file)
        if node.name.startswith("test") and file.imports(TEST_FRAMEWORKS):
            return any(self.reach.is_fixture_for_cuda(p.arg, file) for p in node.args.args)
        tunes = any(spelling.PRUNES.matches(parameter.arg) for parameter in node.args.args[:1])
        return node.name == "cuda" or (tunes and file.imports(["triton"]))  # as torch's `.cuda()`

    def _find_nvidias(self, unit: Unit, file: File) -> set[ast.AST]:
        """The statements of each block that is sure to use something of NVIDIA's."""
        reached, found = self.reach.study_of(file.module).reached, set[ast.AST]()
        for node in file.nodes_in(unit):
            if node in reached and _needs_nvidia(node, file):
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
            uses = (
                u
                for u in study.file.mentions(definition.name)
                if _may_be(u, study.file, definition, home)
            )
            yield from ((study, use) for use in uses if not _is_in_a_test(use, study.file))

    def _users(self, definition: Definition, file: File) -> Iterator[Located | None]:
        """The definitions that may call it, with None for a call that only CUDA reaches."""
        is_mentioned = False
        for study, use in self.mentions(definition, file):
            is_reached = self._is_reached(study, use)
            is_mentioned |= is_reached or _is_sure(use, study.file)
            if is_reached:
                yield next(iter(study.file.definitions_around(use)), study.file.tree), study.file
            elif _is_sure(use, study.file):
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

    def always_pass(self, function: AnyFunction, parameter: str, file: File) -> bool:
        """Whether it is called by name, and no caller leaves this parameter to its default."""
        is_method = isinstance(file.parents[function], ast.ClassDef)
        names = [parameter.arg for parameter in function.args.args][is_method:]
        has_callers = False
        for study, use in self.mentions(function, file):
            call = study.file.parents[use]
            if not isinstance(call, ast.Call) or call.func is not use:
                return False
            if parameter not in (*names[: len(call.args)], *(k.arg for k in call.keywords)):
                return False
            has_callers = True
        return has_callers
