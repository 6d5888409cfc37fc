"""Finds what decorators and calls have put in a registry.

A decorator is traced once, with a stand-in, so what it stores is not known then. Few imports ever
call what a registry holds. For those that do, the statements that fill it are run again.

Those are the decorators, calls and `__init_subclass__` methods in the registry's own module, the
module at hand and those that this one imports. A dependency's registries are not followed.
"""

import ast
from functools import partial

from ..events import Kind
from ..reading.modules import Module
from ..reading.reads import WHOLE_FILE
from ..reading.syntax import Definition, nested_statements
from .assignments import Entry
from .definitions import Definitions
from .objects import Class, Function
from .operators import operate
from .scope import Scope
from .values import (
    TRUE,
    UNKNOWN,
    Arguments,
    Const,
    Items,
    Registered,
    Table,
    Value,
    either,
    unwrapped,
)


class Registries(Definitions):
    live: Scope | None = None  # the body of the module that is being traced

    def store(self, registry: Value, key: Value, value: Value) -> None:
        if self.entries is not None and isinstance(registry, (Items, Table)) and registry.origin:
            self.entries.append(Entry(registry.origin, key, value))

    def registered(self, wanted: Registered) -> Value:
        """By the registry's own module, the one that is being traced, and those that it imports."""
        if self.is_dependency(wanted.registry[0]):
            return UNKNOWN
        self.memory.distrust()
        paths = [wanted.registry[0]]
        if self.live:
            imports = (event.subject for event in self.live.events if event.kind is Kind.IMPORT)
            paths += [self.live.module.path, *imports]
        own = (path for path in dict.fromkeys(paths) if not self.is_dependency(path))
        modules = filter(None, map(self.library.load, own))
        return either(
            entry.value
            for module in modules
            for entry in self.memory.recall(
                (module, Entry), partial(self._fill, module), list[Entry]()
            )
            if entry.registry == wanted.registry
            if not isinstance(wanted.key, Const) or operate(ast.Eq, entry.key, wanted.key) == TRUE
        )

    def _fill(self, module: Module) -> list[Entry]:
        self.library.reads.note(module.path, WHOLE_FILE)
        scope, entries = Scope(module), list[Entry]()
        with self.as_an_import(entries):
            for node in nested_statements(module.body):
                if isinstance(node, Definition):
                    self._register(node, scope)
                elif isinstance(node, ast.Expr):
                    self.evaluate(node.value, scope)
        return entries

    def _register(self, node: Definition, scope: Scope) -> None:
        if isinstance(node, ast.ClassDef):
            value = unwrapped(self.lookup(node.name, scope, node.lineno))
            if isinstance(value, Class):
                self.run_subclass_hook(value, Arguments((value,), is_complete=False), scope, 0)
        else:
            value = Function(node, scope)
        for decorator in node.decorator_list:
            self.call(self.evaluate(decorator, scope), Arguments((value,)), scope, node.lineno)
