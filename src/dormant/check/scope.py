"""What the names in one function, class or module are bound to."""

import ast
import builtins
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..calls.spellings import ALIASES
from ..events.rule import Wording
from ..source_files.syntax import Function, line_of, text_of
from .fixes.edits import Fix
from .source import Source
from .summary import CALLED, OWN, UNKNOWN, Body, Branch, Context, Kind, Step, Summary, Use, Value

ALIASED = tuple(ALIASES)


class Binding(NamedTuple):
    value: Value
    node: ast.expr | None  # None for a parameter, an import or a definition
    context: Context
    is_from_parameter: bool = False  # it is a parameter, or is worked out from one


class Site(NamedTuple):
    """A node that a portability rule has to look at."""

    node: ast.expr
    scope: "Scope"
    context: Context
    after: int  # how many steps of its body come before it

    def use(self, wording: Wording, fix: Fix | None = None) -> Use:
        return Use(wording, fix, line_of(self.node), self.scope.name, self.context, self.after)


@dataclass
class Notes:
    """What the scopes of one file collect between them."""

    source: Source
    summary: Summary
    sites: list[Site] = field(default_factory=list)
    choices: list[Site] = field(default_factory=list)  # the tests that may be for CUDA
    functions: list[tuple["Scope", Function, Context]] = field(default_factory=list)  # to walk
    called: set[str] = field(default_factory=set)  # the last part of each name
    attributes: dict[str, list[Binding]] = field(default_factory=dict)


@dataclass(eq=False)
class Scope:
    node: ast.AST
    name: str  # qualified
    parent: "Scope | None"
    body: Body  # a class shares that of the scope around it
    notes: Notes
    class_name: str = ""
    bindings: dict[str, list[Binding]] = field(default_factory=dict)  # those that can still hold
    history: dict[str, list[Binding]] = field(default_factory=dict)  # all of them
    reads: dict[str, list[tuple[ast.Name, Context]]] = field(default_factory=dict)
    globals: set[str] = field(default_factory=set)
    returns: list[Binding] = field(default_factory=list)
    nvidia: set[tuple[Branch, ...]] = field(default_factory=set)  # blocks that need its libraries

    @property
    def is_function(self) -> bool:
        return isinstance(self.node, Function)

    @property
    def module(self) -> "Scope":
        return self.parent.module if self.parent else self

    @functools.cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.node) for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def qualify(self, name: str) -> str:
        return f"{self.name}.{name}" if self.name else name

    def add(self, kind: Kind, name: str, line: int, context: Context, value: str = "") -> None:
        self.body.steps.append(Step(kind, name, line, context, value, self.class_name))

    def site(self, node: ast.expr, context: Context) -> Site:
        return Site(node, self, context, len(self.body.steps))

    def bind(self, name: str, binding: Binding) -> None:
        if name in self.globals:
            self.module.bindings.setdefault(name, []).append(binding)
            return
        older, block = self.bindings.get(name, ()), binding.context.block
        self.bindings[name] = [b for b in older if not b.context.is_in(block)] + [binding]
        self.history.setdefault(name, []).append(binding)

    def owner_of(self, name: str) -> "Scope | None":
        """Return the scope in which Python would find a name that is read in this one."""
        scope: Scope | None = self
        while scope and (name not in scope.bindings or (scope is not self and scope.class_name)):
            scope = scope.parent
        return scope

    def lookup(self, node: ast.AST) -> list[Binding]:
        if isinstance(node, ast.Name) and (owner := self.owner_of(node.id)):
            return owner.bindings[node.id]
        return []

    def assigned(self, node: ast.expr) -> ast.expr:
        """Return the expression that a variable was given, if there is only one. Else the node."""
        bindings = self.lookup(node)
        return bindings[0].node or node if len(bindings) == 1 else node

    def is_from_parameter(self, node: ast.AST) -> bool:
        """Return True if an expression is worked out from a parameter."""
        if isinstance(node, ast.Name):
            return any(binding.is_from_parameter for binding in self.lookup(node))
        return any(map(self.is_from_parameter, ast.iter_child_nodes(node)))

    def sources(self, node: ast.AST) -> list[ast.AST]:
        """Return the nodes of an expression, and of what its function works it out from."""
        nodes, seen = list(ast.walk(node)), set()
        for part in nodes:
            if isinstance(part, ast.Name) and part.id not in seen:
                seen.add(part.id)
                for binding in self.bindings.get(part.id, ()):
                    nodes += ast.walk(binding.node) if binding.node else ()
        return nodes

    def origin(self, node: ast.AST | None) -> str:
        """Return the dotted name that an expression stands for, as `summary` describes."""
        if isinstance(node, ast.Name):
            if bindings := self.lookup(node):
                return common_origin(bindings)
            return f"builtins.{node.id}" if hasattr(builtins, node.id) else f"{OWN}.{node.id}"
        if isinstance(node, ast.Attribute):
            return canonical(f"{self.origin(node.value)}.{node.attr}")
        if not isinstance(node, ast.Call):
            return UNKNOWN
        callee, text = self.origin(node.func), text_of(node.args[-1]) if node.args else ""
        if callee == "builtins.super" and self.parent and self.parent.class_name:
            return f"{OWN}.{self.parent.name}.super"
        if text and callee == "builtins.__import__":  # as in what a notebook's %env becomes
            return text
        if text.isidentifier() and callee.endswith("multiprocessing.get_context"):
            return f"{callee}.({text})"
        return UNKNOWN if callee.startswith((UNKNOWN, "builtins.")) else f"{callee}.{CALLED}"


def common_origin(bindings: list[Binding]) -> str:
    """Return the origin that they share. What only stands in for an import does not count."""
    if len(bindings) == 1:
        return bindings[0].value.origin
    imports = [b for b in bindings if not b.node and b.value.origin[0] not in (OWN, UNKNOWN)]
    origins = {b.value.origin for b in imports or bindings if not isinstance(b.node, ast.Constant)}
    return origins.pop() if len(origins) == 1 else UNKNOWN


def canonical(name: str) -> str:
    """Return the name by which the call table knows a framework's function."""
    if not name.startswith(ALIASED):
        return name
    alias = next(filter(name.startswith, ALIASED))
    return ALIASES[alias] + name.removeprefix(alias)
