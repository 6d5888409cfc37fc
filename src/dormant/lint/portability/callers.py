"""Whether anything that runs on another accelerator leads to a line."""

import ast
import functools
from collections.abc import Iterator, Sequence

from ...calls.errors import CATCH_ALL, DEVICE_ERRORS
from ...calls.portability import NVIDIA_ATTRIBUTES, NVIDIA_FUNCTIONS, NVIDIA_LIBRARIES
from ..reading.modules import ANY_NAME
from ..reading.syntax import FUNCTIONS, AnyFunction, Definition, dotted, last_name
from ..tracing.scope import Scope
from ..tracing.statements import caught_by
from . import spelling
from .file import File, Unit
from .reach import Reach, Study

TEST_FRAMEWORKS = ("pytest", "unittest")
FALLBACK_ERRORS = CATCH_ALL.union(DEVICE_ERRORS)
Located = tuple[Definition | ast.Module, File]
Mention = tuple[Study, ast.expr]


def _gives_up(body: Sequence[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.If(_, yes, no)]:  # as after running out of memory, it has a way for one error
            return _gives_up(yes) or _gives_up(no)
        case [ast.Expr(call)]:
            return last_name(call).endswith("exit")
    return any(isinstance(last, ast.Raise) for last in body[-1:])


def _has_a_fallback(parent: ast.AST, child: ast.AST) -> bool:
    if not isinstance(parent, ast.Try) or child not in (*parent.body, *parent.orelse):
        return False
    return any(caught_by(h) & FALLBACK_ERRORS and not _gives_up(h.body) for h in parent.handlers)


def _needs_nvidia(node: ast.AST, file: File) -> bool:
    """Whether it uses a library, a kernel or a handle that only NVIDIA's hardware has."""
    if isinstance(node, ast.keyword):  # a stream that is handed to NCCL or a kernel
        origin = file.origin(getattr(node.value, "func", None))
        return node.arg == "stream" and origin == "torch.cuda.current_stream"
    if not isinstance(node, (ast.Name, ast.Attribute)):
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


def _is_in_a_test(node: ast.AST, file: File) -> bool:
    """That a test skips without a GPU says nothing of who else calls what it tests."""
    is_collected = any(d.name.startswith("test") for d in file.definitions_around(node))
    return is_collected and file.imports(TEST_FRAMEWORKS)


class Callers:
    def __init__(self, reach: Reach, checked: Sequence[str]) -> None:
        self.reach = reach
        self.checked = checked
        self._used: set[ast.AST] = set()  # the definitions that are known to be called
        self._is_used = functools.cache(self._search)
        self._nvidias = functools.cache(self._find_nvidias)
        self._is_for_cuda = functools.cache(self._is_kept_for_cuda)

    def runs(self, study: Study, node: ast.AST) -> bool:
        """Whether it may run where there is no CUDA, in code that could work there."""
        if not self._is_reached(study, node):
            return False
        return all(self._is_used(d, study.file) for d in study.file.definitions_around(node))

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
            if isinstance(parent, FUNCTIONS) and parent in file.functions:
                self.reach.study(study, parent)  # a function that refuses has no use for a default
                if node not in study.reached:
                    return False
        return True

    def _is_kept_for_cuda(self, node: Definition, file: File) -> bool:
        if self.reach.is_marked(node, Scope(file.module)):
            return True
        if isinstance(node, ast.ClassDef):
            return _speaks_for_cuda(node, file) or self.reach.cannot_be_made(node, file)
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
        yield from ((study, use) for use in file.uses_of(definition))
        *_, outermost = definition, *file.definitions_around(definition)
        if definition is not outermost and isinstance(outermost, FUNCTIONS):
            return
        library = self.reach.library
        handles = {outermost.name, ANY_NAME, *file.module.name.split(".")[-2:]}
        for path in library.importing(self.checked, handles):
            if path != file.module.path and library.mentions(path, definition.name):
                yield from self._mentions_in(path, definition.name)

    def _mentions_in(self, path: str, name: str) -> Iterator[Mention]:
        if module := self.reach.library.load(path):
            study = self.reach.study_of(module)
            uses = study.file.mentions(name)
            yield from ((study, use) for use in uses if not _is_in_a_test(use, study.file))

    def _users(self, definition: Definition, file: File) -> Iterator[Located | None]:
        """The definitions that may call it, with None for a call that only CUDA reaches."""
        is_mentioned = False
        for study, use in self.mentions(definition, file):
            is_mentioned = True
            if self._is_reached(study, use):
                yield next(iter(study.file.definitions_around(use)), study.file.tree), study.file
            else:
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
