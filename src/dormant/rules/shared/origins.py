"""Finds where the program wrote the "cuda" or "nccl" that a redirected line used.

It follows variables, attributes, parameters and command-line options backwards, by name, through
the files on the stack and the project's modules that those import.
"""

import ast
import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ... import source_files
from ...events.frames import Frame
from ...events.kinds import Redirect
from ...source_files import last_name
from ...source_files.syntax import Function, argument, arguments_of, defaults_of, text_of
from .stacks import is_framework

BARE_CUDA = re.compile("cuda")
ANY_CUDA = re.compile("cuda(:.*)?")
NCCL = re.compile("(.*:)?nccl(,.*)?", re.IGNORECASE)
# These calls return their argument, or something made of it, so the search goes through them.
PASS_THROUGH = ("device", "str", "format", "get", "getenv", "getattr", "pop", "Backend", "field")


class _Value(NamedTuple):
    node: ast.AST
    file: Frame  # any line of its file


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of a module, class or function, without entering nested scopes."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, Function | ast.ClassDef):
            yield from _own_nodes(child)


def _assignments(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    """Return each target that the node assigns to, with its value."""
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    if isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value:
        return [(node.target, node.value)]
    return []


def _bound_in(scope: ast.AST, name: str) -> list[ast.expr]:
    pairs = (pair for node in _own_nodes(scope) for pair in _assignments(node))
    return [value for target, value in pairs if getattr(target, "id", "") == name]


def _option_name(call: ast.Call) -> str:
    """Return the attribute that an option fills: `dist_backend` for "--dist-backend"."""
    flag = max(map(text_of, call.args), key=len, default="")
    return text_of(argument(call, None, "dest")) or flag.lstrip("-").replace("-", "_")


def _imported_files(file: Frame, folder: str) -> Iterator[Frame]:
    """Yield the files that `file` imports, if they are beside it or under `folder`."""
    for node in ast.walk(source_files.file_of(file).tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            package = getattr(node, "module", None) or ""
            names = [package, *(f"{package}.{alias.name}" for alias in node.names)]
            near = file.path
            for _ in range(getattr(node, "level", 0) or 1):
                near = os.path.dirname(near)
            stems = (os.path.join(top, *n.split(".")) for n in names if n for top in (near, folder))
            paths = (os.path.normpath(s) + end for s in stems for end in (".py", "/__init__.py"))
            yield from (Frame(path, 0) for path in paths if os.path.isfile(path))


class _Search:
    """Follows values backwards from the lines of a stack, to strings that match `spelling`."""

    def __init__(self, frames: list[Frame], folder: str, spelling: re.Pattern[str]) -> None:
        self.frames, self.folder, self.spelling = frames, folder, spelling
        self.seen: set[ast.AST] = set()

    @functools.cached_property
    def files(self) -> list[Frame]:
        own = {frame.path: frame for frame in self.frames if not frame.is_installed}
        imported = {f.path: f for file in own.values() for f in _imported_files(file, self.folder)}
        return list({**imported, **{frame.path: frame for frame in self.frames}}.values())

    def _everywhere(self) -> Iterator[_Value]:
        for file in self.files:
            yield from (_Value(node, file) for node in ast.walk(source_files.file_of(file).tree))

    def _arguments(self, function: Function, owner: str, name: str) -> Iterator[_Value]:
        """Yield the values that the calls of a function pass for its parameter `name`."""
        names = [a.arg for a in (*function.args.posonlyargs, *function.args.args)]
        if owner:  # a method's caller does not pass `self`
            names = names[1:]
        callee = owner if function.name == "__init__" else function.name
        position = names.index(name) if name in names else None
        for node, file in self._everywhere():
            if not isinstance(node, ast.Call) or last_name(node) != callee:
                continue
            if value := argument(node, position, name):
                yield _Value(value, file)

    def _variable(self, name: str, use: Frame) -> Iterator[_Value]:
        """Yield the values that the variable `name` may have at the line `use`."""
        around = source_files.statements_around(use)
        for depth, scope in reversed(list(enumerate(around))):
            if not isinstance(scope, Function):
                continue
            values, spec = _bound_in(scope, name), scope.args
            values += (default for parameter, default in defaults_of(spec) if parameter.arg == name)
            yield from (_Value(value, use) for value in values)
            if any(p.arg == name for p in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)):
                outer = around[depth - 1] if depth else None
                owner = outer.name if isinstance(outer, ast.ClassDef) else ""
                yield from self._arguments(scope, owner, name)
                return
            if values:
                return
        here = [_Value(value, use) for value in _bound_in(source_files.file_of(use).tree, name)]
        yield from here or self._constants(name)

    def _constants(self, name: str) -> Iterator[_Value]:
        for file in self.files:
            yield from (_Value(v, file) for v in _bound_in(source_files.file_of(file).tree, name))

    def _attribute(self, name: str) -> Iterator[_Value]:
        """Yield the values given to any attribute, class variable or option of this name."""
        yield from self._constants(name)
        for node, file in self._everywhere():
            values = [v for t, v in _assignments(node) if getattr(t, "attr", "") == name]
            if isinstance(node, ast.ClassDef):
                values += _bound_in(node, name)
            elif isinstance(node, ast.Call) and last_name(node) in ("add_argument", "option"):
                is_it = _option_name(node) == name
                values += [k.value for k in node.keywords if is_it and k.arg == "default"]
            yield from (_Value(value, file) for value in values)

    def literals(self, node: ast.AST, file: Frame) -> Iterator[Frame]:
        """Yield the line of each matching string that the expression may hold."""
        if node in self.seen:
            return
        self.seen.add(node)
        place = file._replace(line=getattr(node, "lineno", 0))
        parts: list[ast.AST] = []
        values: Iterator[_Value] = iter(())
        match node:
            case ast.Constant(value=str(text)) if self.spelling.fullmatch(text):
                yield place
            case ast.Name(id=name):
                values = self._variable(name, place)
            case ast.Attribute(attr=name):
                values = self._attribute(name)
            case ast.IfExp() if "is_available" not in ast.unparse(node.test):
                parts = [node.body, node.orelse]
            case ast.Call() if last_name(node) in PASS_THROUGH:
                parts = list(arguments_of(node))
                if isinstance(node.func, ast.Attribute) and node.func.attr == "format":
                    parts.append(node.func.value)
            case ast.JoinedStr() | ast.FormattedValue() | ast.BinOp() | ast.BoolOp():
                parts = list(ast.iter_child_nodes(node))
            case ast.List() | ast.Tuple():
                parts = list(node.elts)
        for value in (*(_Value(part, file) for part in parts), *values):
            yield from self.literals(*value)

    def passed_at(self, frame: Frame) -> Iterator[Frame]:
        """Yield the line of each matching string that the calls on a line may be passed."""
        for statement in source_files.statements_around(frame)[-1:]:
            for call in (node for node in _own_nodes(statement) if isinstance(node, ast.Call)):
                if call.lineno <= frame.line <= (call.end_lineno or 0):
                    for value in arguments_of(call):
                        yield from self.literals(value, frame)


def origins(redirect: Redirect, folder: str) -> list[Frame]:
    """Return the lines that may have written the device or backend that was redirected.

    `folder` is where the command ran.
    """
    if redirect.kind not in ("device", "load", "backend"):
        return []
    # A device that has no index did not come from a string that gives one.
    cuda = ANY_CUDA if ":" in redirect.asked else BARE_CUDA
    frames = [f for f in redirect.own_frames if not f.is_standard_library and not is_framework(f)]
    search = _Search(frames, folder, NCCL if redirect.kind == "backend" else cuda)
    for frame in reversed(frames):  # the nearest line that explains it
        if found := list(dict.fromkeys(search.passed_at(frame))):
            return found
    return []
