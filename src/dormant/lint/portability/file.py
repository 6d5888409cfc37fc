"""A file's syntax, with each node's parent and each name's origin.

It is taken in units: each function that is not inside another, and the rest of the module.
"""

import ast
import bisect
import functools
import re
from collections.abc import Iterable, Iterator

from ..reading.modules import Module
from ..reading.syntax import (
    FUNCTIONS,
    AnyFunction,
    Definition,
    dotted,
    first_line,
    last_name,
    names_bound_by,
    outer_functions,
    parts_of,
)

SCOPES = (*FUNCTIONS, ast.Lambda, ast.ClassDef, ast.Module)
Unit = AnyFunction | ast.Module


class File:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.tree = module.tree
        self.functions = list(outer_functions(module.body))
        self.parents: dict[ast.AST, ast.AST] = {}
        self.origins: dict[str, str] = {}
        self.nodes_in = functools.cache(self._walk)
        self.mentions = functools.cache(self._find_mentions)
        self._assigned = functools.cache(self._find_assigned)
        self._by_name = functools.cache(self._index)
        self.nodes_in(self.tree)

    def _walk(self, unit: Unit) -> list[ast.AST]:
        nodes: list[ast.AST] = list(unit.body)
        self.parents.update(dict.fromkeys(nodes, unit))
        for node in nodes:
            children = parts_of(node, unit is not self.tree or not isinstance(node, FUNCTIONS))
            self.parents.update(dict.fromkeys(children, node))
            nodes += children
            self._note_import(node)
        return nodes

    def _note_import(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                self.origins[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            for alias in node.names:
                name = alias.asname or alias.name
                # With two imports of one name, the one from torch.cuda is for an old torch.
                if name not in self.origins or not source.startswith("torch.cuda"):
                    self.origins[name] = f"{source}.{alias.name}"

    @functools.cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.module.source.text))]

    def units_with(self, *patterns: str) -> list[Unit]:
        """The module, and the functions whose text matches. What else matches only adds work."""
        found: dict[Unit, None] = {self.tree: None}
        offsets = (m.start() for p in patterns for m in re.finditer(p, self.module.source.text))
        for line in sorted({bisect.bisect(self._line_starts, offset) for offset in offsets}):
            found[self.unit_at(line)] = None
        return list(found)

    def is_unit(self, function: AnyFunction) -> bool:
        return self.unit_at(function.lineno) is function

    def unit_at(self, line: int) -> Unit:
        index = bisect.bisect_left(self.functions, line, key=lambda f: f.end_lineno or 0)
        found = self.functions[index : index + 1]
        return found[0] if found and first_line(found[0]) <= line else self.tree

    @functools.cached_property
    def torch(self) -> str:
        """What the whole module calls torch, if anything."""
        imports = (top for top in self.tree.body if isinstance(top, ast.Import))
        names = (name for top in imports for name in names_bound_by(top))
        return next((name for name in names if self.origins.get(name) == "torch"), "")

    @functools.cached_property
    def is_sure_to_import_torch(self) -> bool:
        return any(name.partition(".")[0] == "torch" for name in self.module.needed)

    @functools.cached_property
    def only_defines(self) -> bool:
        """Whether it does nothing by itself, unlike a script."""
        calls = (n for n in self.tree.body if isinstance(n, ast.Expr) and type(n.value) is ast.Call)
        return not any(calls) and not self.mentions("__name__")

    def _index(self, unit: Unit) -> dict[str, list[ast.expr]]:
        names: dict[str, list[ast.expr]] = {}
        for node in self.nodes_in(unit):
            if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load):
                names.setdefault(last_name(node), []).append(node)
        return names

    def reads_in(self, unit: Unit, name: str) -> list[ast.expr]:
        """As a variable or as an attribute."""
        return self._by_name(unit).get(name, [])

    @functools.cached_property
    def _units_by_word(self) -> dict[str, list[Unit]]:
        units: dict[str, list[Unit]] = {}
        for function in self.functions:
            for word in set(re.findall(r"\w+", self.module.text_of(function))):
                units.setdefault(word, []).append(function)
        return units

    def _find_mentions(self, name: str) -> list[ast.expr]:
        """Where the name is read, also as `import as` renames it."""
        names = {name, *(n for n, origin in self.origins.items() if origin.endswith(f".{name}"))}
        return [
            node
            for one in sorted(names)
            for unit in (self.tree, *self._units_by_word.get(one, ()))
            for node in self.reads_in(unit, one)
        ]

    def uses_of(self, definition: Definition) -> list[ast.expr]:
        """Where the file mentions a function or a class, outside of itself."""
        return [use for use in self.mentions(definition.name) if not self.is_in(use, definition)]

    def ancestry(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each parent on the way to the top, with its child."""
        while parent := self.parents.get(node):
            yield parent, node
            node = parent

    def is_in(self, node: ast.AST, ancestor: ast.AST) -> bool:
        return any(parent is ancestor for parent, _ in self.ancestry(node))

    def scopes_of(self, node: ast.AST) -> Iterator[ast.AST]:
        """The function, class or module that evaluates it, and those around that one."""
        for parent, child in self.ancestry(node):
            is_header = isinstance(child, ast.arguments) or (
                isinstance(child, (ast.expr, ast.keyword)) and not isinstance(parent, ast.Lambda)
            )
            if isinstance(parent, SCOPES) and not is_header:
                yield parent

    def scope_of(self, node: ast.AST) -> ast.AST:
        return next(self.scopes_of(node), self.tree)

    def unit_of(self, node: ast.AST) -> Unit:
        functions = [scope for scope in self.scopes_of(node) if isinstance(scope, FUNCTIONS)]
        return functions[-1] if functions else self.tree

    def definitions_around(self, node: ast.AST) -> list[Definition]:
        """Innermost first. A default or a decorator counts as part of its function."""
        return [parent for parent, _ in self.ancestry(node) if isinstance(parent, Definition)]

    def runs_at_import(self, node: ast.AST) -> bool:
        return isinstance(self.scope_of(node), (ast.ClassDef, ast.Module))

    def origin(self, node: ast.AST | None) -> str:
        """A dotted name with its import undone: `F.relu` is `torch.nn.functional.relu`."""
        first, dot, rest = (dotted(node) if isinstance(node, ast.expr) else "").partition(".")
        origin = self.origins.get(first, "torch" if first == "torch" else "")  # as by a star import
        return origin + dot + rest if origin else ""

    def imports(self, packages: Iterable[str]) -> bool:
        return not {o.partition(".")[0] for o in self.origins.values()}.isdisjoint(packages)

    def call_of(self, argument: ast.AST) -> ast.Call | None:
        """The call that it is passed to."""
        parent = self.parents.get(argument)
        call = self.parents[parent] if isinstance(parent, ast.keyword) else parent
        return call if isinstance(call, ast.Call) and call.func is not argument else None

    def block_of(self, statement: ast.AST) -> list[ast.stmt]:
        parent = self.parents[statement]
        blocks = (getattr(parent, field, None) for field in ("body", "orelse", "finalbody"))
        return next((b for b in blocks if isinstance(b, list) and statement in b), [])

    def values_of(self, node: ast.expr, or_global: bool = False) -> list[ast.expr]:
        """What its unit assigns to this variable, or else the expression itself."""
        unit, name = self.unit_of(node), dotted(node)
        values = self._assigned(unit).get(name)
        if or_global and not values:
            signature = ast.walk(getattr(unit, "args", node))
            is_parameter = any(type(n) is ast.arg and n.arg == name for n in signature)
            values = None if is_parameter else self._assigned(self.tree).get(name)
        return values or [node]

    def _find_assigned(self, unit: Unit) -> dict[str, list[ast.expr]]:
        values: dict[str, list[ast.expr]] = {}
        for node in self.nodes_in(unit):
            if isinstance(node, ast.Assign) and (name := dotted(node.targets[0])):
                values.setdefault(name, []).append(node.value)
        return values
