"""Looks up names and attributes.

Another module is never run whole for the sake of one name. Only the statements that bind that name
are, so the answer does not depend on the order in which modules are traced.
"""

import ast
import builtins
import functools
import os

from ...calls import FRAMEWORKS
from ..events import Event, Kind
from ..reading.modules import ANY_NAME, Module
from ..reading.reads import ANY_FILE, WHOLE_FILE
from . import frameworks
from .imports import Imports
from .objects import Class, Function, Instance, Super
from .scope import Scope
from .values import (
    FALSE,
    NO_ARGUMENTS,
    NONE,
    OF_THE_BUILD,
    UNKNOWN,
    Arguments,
    Choice,
    Const,
    Decorated,
    External,
    Factory,
    Imported,
    Items,
    Kept,
    Later,
    Member,
    Method,
    Parser,
    Registered,
    Value,
    Wrapped,
    bound,
    either,
    is_of_the_build,
    options,
    unwrapped,
)

Promise = tuple[ast.ImportFrom, str]  # an import, and the name that it takes
Traced = tuple[Value | None, list[Event]]
NOTHING: Traced = None, []
UNRESOLVED = frozenset([Member, Later, Kept, Choice])
BUILTINS = {name: External(f"builtins.{name}") for name in [*dir(builtins), "exit", "quit"]}
CONSTANTS = {
    "sys.platform": Const("linux"),  # as on the machines that have accelerators
    "os.name": Const("posix"),
    "sys.version_info.major": Const(3),
    "typing.TYPE_CHECKING": FALSE,
}


class Names(Imports):
    def lookup(self, name: str, scope: Scope, line: int) -> Value:
        holder = scope
        while (value := holder.names.get(name)) is None and holder.parent:
            holder = holder.parent
            while holder.owner and holder.parent and not scope.is_body:
                holder = holder.parent  # a method does not see the names of its class
        if value is None:
            module = scope.module
            value = (
                (None if holder.is_live else self._global(module, name))
                or _own_name(module, name)
                or BUILTINS.get(name)
                or self._from_stars(module, name)
                or UNKNOWN
            )
        return self.resolve(value, scope, line)

    def resolve(self, value: Value, scope: Scope, line: int) -> Value:
        if type(value) not in UNRESOLVED:
            return value
        match value:
            case Member(owner, name):
                return self.attribute(owner, name, scope, line)
            case Later(work):
                return self.memory.recall(value, work, UNKNOWN)
            case Kept(count, holder):
                self.library.reads.note(holder.rsplit(":", 2)[0], WHOLE_FILE)  # for its line
                scope.emit(line, Kind.REUSE, value=holder)
                return count
            case Choice():
                return either(self.resolve(option, scope, line) for option in value.options)
        return UNKNOWN

    def _member(self, owner: Imported, name: str, scope: Scope, line: int) -> Value:
        def find() -> Traced:
            inner = Scope(scope.module, is_body=False)
            value = self.resolve(self._module_member(owner, name, inner, line), inner, line)
            return value, [event._replace(chain=event.chain[1:]) for event in inner.events]

        # Modules can take a name from each other in a circle.
        value, events = self.memory.recall((owner.location, name, self.sight), find, NOTHING)
        scope.absorb(line, events)
        return value or UNKNOWN

    def _global(self, module: Module, name: str) -> Value | None:
        def bind() -> Value | None:
            scope = Scope.binding(module, name)
            with self.as_an_import():
                self.run(binders, scope)
            return scope.names.get(name)

        binders = self.library.binders(module, name)
        return self.memory.recall((module, name), bind, None) if binders else None

    def _from_stars(self, module: Module, name: str) -> Value | None:
        def search() -> Value | None:
            scope = Scope.binding(module, ANY_NAME)
            with self.as_an_import():
                self.run(module.binders[ANY_NAME], scope)
            return self._exported(scope.stars, name)

        if ANY_NAME not in module.binders:
            return None
        return self.memory.recall((module, ANY_NAME, name), search, None)

    def _exported(self, sources: list[Value], name: str) -> Value | None:
        """What `from source import *` binds to a name. The last source wins."""
        unlisted = None
        for source in reversed(sources):
            if isinstance(source, External) and frameworks.is_function(f"{source.name}.{name}"):
                return Member(source, name)
            module = self._module_of(source)
            if module is None:
                continue
            value = self._global(module, name) or self._from_stars(module, name)
            listed = value and self._global(module, "__all__")
            if value and (not isinstance(listed, Items) or Const(name) in listed.values):
                return value
            unlisted = unlisted or value  # `__all__` may have been extended out of our sight
        return unlisted

    def _module_of(self, value: Value) -> Module | None:
        if isinstance(value, Imported) and value.location.file:
            return self.library.load(value.location.file)
        return None

    def attribute(self, owner: Value, name: str, scope: Scope, line: int) -> Value:
        match owner:
            case External(prefix):
                return self._external_member(f"{prefix}.{name}", scope, line)
            case Imported(location) if self.is_out_of_sight(location.file):
                return Method(UNKNOWN, name)
            case Imported():
                return self._member(owner, name, scope, line)
            case Instance(of, attributes):
                found = attributes.get(name) or self._inherited(of, name, owner, scope, line)
                return found or self._made_up(owner, name, scope, line)
            case Class() | Function() if name == "__name__":
                return Const(owner.name)
            case Class():
                return self._inherited(owner, name, owner, scope, line) or UNKNOWN
            case Super(after, instance):
                actual = instance.of if isinstance(instance, Instance) else instance
                of = actual if isinstance(actual, Class) else after
                found = self._inherited(of, name, instance, scope, line, after)
                return found or External(f"builtins.object.{name}")
            case Wrapped(inner):
                return self.attribute(inner, name, scope, line)
            case Choice():  # None has no attributes, so code that gets this far has ruled it out
                owners = (option for option in owner.options if option != NONE)
                return either(self.attribute(option, name, scope, line) for option in owners)
            case Const(str(device), unless, origin) if name == "type":  # a device is its name
                return Const(device.partition(":")[0], unless, origin)
            case Parser(defaults) if name in defaults:
                return either([defaults[name], UNKNOWN])
            case _ if is_of_the_build(owner):
                return OF_THE_BUILD
        is_unknown = isinstance(owner, (Decorated, Method, Registered))
        return Method(UNKNOWN if is_unknown else owner, name)

    def _external_member(self, name: str, scope: Scope, line: int) -> Value:
        if name.partition(".")[0] not in FRAMEWORKS:
            return CONSTANTS.get(name) or External(name)
        value = frameworks.member(name, self.machine)
        if isinstance(value, External):
            scope.absorb(line, frameworks.on_reading(value.name, self.machine))
        return value

    def _module_member(self, owner: Imported, name: str, scope: Scope, line: int) -> Value:
        module = self._module_of(owner)
        value = self._global(module, name) if module else None
        submodule = self.finder.find(owner.location.folders, name)
        if submodule and value in (None, Member(owner, name)):
            if module and module.is_lazy:
                self._note_import(submodule, scope, line)
            return Imported(submodule)
        if value or module is None:
            return value or UNKNOWN
        value = _own_name(module, name) or self._from_stars(module, name)
        return value or self._lazy_member(module, name, scope, line)

    def _lazy_member(self, module: Module, name: str, scope: Scope, line: int) -> Value:
        if not module.is_lazy or name.startswith("__"):
            return UNKNOWN
        value, events = self._promised(module, name)
        if value is None:
            hook = self.resolve(self._global(module, "__getattr__") or UNKNOWN, scope, line)
            return self.call(hook, Arguments((Const(name),)), scope, line)
        scope.absorb(line, events)
        return value

    def _promised(self, module: Module, name: str) -> Traced:
        """A name that a lazy package declares, and the imports that getting it leads to."""
        search = functools.partial(self._search_promises, module, name)
        return self.memory.recall((module, "promised", name, self.sight), search, NOTHING)

    def _search_promises(self, module: Module, name: str) -> Traced:
        self.library.reads.note(ANY_FILE, name)
        if (promise := self._promises(module).get(name)) is None:
            return NOTHING
        node, original = promise
        scope = Scope(module, "__getattr__", is_body=False)
        return self.attribute(
            self._source_of(node, scope), original, scope, node.lineno
        ), scope.events

    def _promises(self, module: Module) -> dict[str, Promise]:
        """By the name that a lazy package declares."""

        def index() -> dict[str, Promise]:
            starred: dict[str, Promise] = {}
            named: dict[str, Promise] = {}
            for node in reversed(self.library.promises(module)):
                named |= {alias.asname or alias.name: (node, alias.name) for alias in node.names}
                if node.names[0].name == ANY_NAME:
                    with self.as_an_import():
                        source = self._source_of(node, Scope(module))
                    if isinstance(source, Imported) and (file := source.location.file):
                        starred |= {name: (node, name) for name in self.library.offered(file)}
            return starred | named

        return self.memory.recall((module, "promises"), index, {})

    def _inherited(
        self,
        of: Class,
        name: str,
        receiver: Value,
        scope: Scope,
        line: int,
        after: Class | None = None,
    ) -> Value | None:
        lineage = of.lineage
        if after:
            lineage = lineage[lineage.index(after) + 1 :] if after in lineage else after.lineage[1:]
        holder = next((c for c in lineage if name in c.scope.names), None)
        if holder is None:
            return None
        found = options(self.resolve(holder.scope.names[name], scope, line))
        return either(self._bind(option, of, receiver, scope, line) for option in found)

    def _bind(self, value: Value, of: Class, receiver: Value, scope: Scope, line: int) -> Value:
        function = unwrapped(value)
        if isinstance(function, Factory):
            return UNKNOWN
        if not isinstance(function, Function) or "staticmethod" in function.marks:
            return value
        is_of_class = "classmethod" in function.marks or "classproperty" in function.marks
        if not is_of_class and isinstance(receiver, Class):
            return value
        method = bound(value, of if is_of_class else receiver)
        if "property" in function.marks:
            return self.call(method, NO_ARGUMENTS, scope, line)
        return method

    def _made_up(self, owner: Instance, name: str, scope: Scope, line: int) -> Value:
        hook = self._inherited(owner.of, "__getattr__", owner, scope, line)
        if hook is None or owner.is_being_made or name.startswith("__"):
            return Method(owner, name)
        mark = len(scope.events)
        value = self.call(hook, Arguments((Const(name),)), scope, line)
        scope.doubt(mark, (scope.module.name, line, -1))  # it may have been set out of our sight
        return value

    def _take_from(self, source: Value, name: str, scope: Scope, line: int) -> None:
        if isinstance(source, External):
            scope.absorb(line, frameworks.on_import(f"{source.name}.{name}"))
        elif isinstance(source, Imported) and source.location.folders:
            if submodule := self.finder.find(source.location.folders, name):
                self._note_import(submodule, scope, line)
            elif self._may_act_when_asked(source.location.file):
                module = self._module_of(source)
                if module and module.is_lazy and not self._global(module, name):
                    self._module_member(source, name, scope, line)

    def _may_act_when_asked(self, package: str) -> bool:
        """What a checked package only imports on demand is reported where it is."""
        if self.follows_main or not self.is_covered(package):
            return True
        self.library.reads.note(ANY_FILE, "__getattr__")
        return "__getattr__" in self.library.defined(package)


def _own_name(module: Module, name: str) -> Value | None:
    if name == "__name__":
        return Const(module.name)
    if name == "__package__":
        is_package = os.path.basename(module.path) == "__init__.py"
        return Const(module.name if is_package else module.name.rpartition(".")[0])
    return UNKNOWN if name in ("__file__", "__spec__", "__doc__", "__path__") else None
