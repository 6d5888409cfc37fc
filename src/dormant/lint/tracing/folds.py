"""Passes over a folded definition, if the parts of it that run at import do nothing.

The same few decorators and bases recur in every file of a project, so each is tried only once.
"""

import ast
from collections.abc import Callable

from ...source.loader import UnreadableError
from ..events import Kind
from ..reading.finder import Layout
from ..reading.folded import HOOK, Folded, Part, Parts, parse_part
from ..reading.modules import Library
from .definitions import Definitions, decorating
from .scope import DEFAULT_DEVICE, Scope
from .sight import OWN_CODE
from .standard import BUILTINS
from .values import ANY_ARGUMENTS, UNKNOWN, Decorated, Imported, Member, Unopened, Value

Role = Callable[..., object]  # traces a part
MAX_HOPS = 20  # from a name to its definition, or from a class to an ancestor


class Folds(Definitions):
    def __init__(self, library: Library, has_gpu: bool, layout: Layout) -> None:
        super().__init__(library, has_gpu, layout)
        self._handlers[Folded] = self._fold

    def _fold(self, node: Folded, scope: Scope) -> None:
        # One that replaces another may be made of it, and a script is followed line by line.
        may_wait = node.name not in scope.names and self.sight in (None, OWN_CODE)
        if may_wait and scope.is_muted:
            scope.names[node.name] = Unopened(node, scope, {})
        elif may_wait and (parts := node.parts()) and self._does_nothing(node, parts, scope):
            names = [name for part in parts.values for name in part.names]
            names += [base.partition(".")[0] for base in node.bases]
            reads = {name: scope.names[name] for name in names if name in scope.names}
            scope.names[node.name] = Unopened(node, scope, reads)
        else:
            self.run([scope.module.outline.unfold(node)], scope)

    def open(self, value: Unopened, scope: Scope, line: int) -> Value:
        home = value.scope

        def define() -> Value:
            inner = Scope(home.module, parent=home)
            inner.is_muted, inner.names = True, dict(value.reads)
            with self.as_an_import():
                self.run([node], inner)
            defined, inner.names = inner.names.get(node.name, UNKNOWN), {}
            return defined  # its functions will see the module's names as they then are

        try:
            node = home.module.outline.unfold(value.node)
        except UnreadableError as error:
            scope.emit(line, Kind.UNFOLLOWED, f"{home.module.path}:{error.line}: {error}")
            return UNKNOWN
        if not home.is_live:
            return self.memory.recall(value, define, UNKNOWN)
        if value.opened is None:
            value.opened = UNKNOWN  # while it is being defined
            value.opened = define()
        return value.opened

    def _does_nothing(self, node: Folded, parts: Parts, scope: Scope) -> bool:
        for part, is_for_a_class in parts.decorators:
            if not self._decorates_idly(part, Decorated(is_for_a_class), scope):
                return False
        for part in parts.values:
            found = (self._definition(name, scope) for name in part.names)
            is_a_list = part.only_lists and all(type(value) is Unopened for value in found)
            if not (is_a_list or self._is_idle_as(self.evaluate_for_later, part, scope)):
                return False
        return self._are_idle_bases(node.bases, scope)

    def _definition(self, name: str, scope: Scope) -> Value | None:
        """What a name is bound to, by way of imports. Nothing is opened."""
        value = scope.names.get(name)
        if value is None and not scope.is_live:
            value = self._global(scope.module, name)
        for _ in range(MAX_HOPS):
            if type(value) is not Member or type(value.owner) is not Imported:
                break
            module = self._module_of(value.owner)
            value = self._global(module, value.name) if module else None
        return value

    def _are_idle_bases(self, bases: list[str], scope: Scope, hops: int = MAX_HOPS) -> bool:
        for base in bases:
            if self._inherits_idly(self._definition(base, scope), hops):
                continue
            if not self._is_idle_as(self._trace_subclassing, parse_part(base), scope):
                return False
        return True

    def _inherits_idly(self, base: Value | None, hops: int) -> bool:
        """Whether that can be told of a folded class from its text and its own bases."""
        if type(base) is not Unopened or not hops:
            return False
        if base.scope.is_live:  # its bases were tried when it was left folded
            return base.node.only_inherits
        node, home = base.node, base.scope
        return self.memory.recall(
            (HOOK, base, self.sight),
            lambda: node.only_inherits and self._are_idle_bases(node.bases, home, hops - 1),
            False,
        )

    def _decorates_idly(self, part: Part, subject: Decorated, scope: Scope) -> bool:
        """A decorator that calls what it decorates leaves an event, and so is not idle."""
        if part.call and self._is_idle_as(self._trace_maker, part, scope, subject):
            return True
        whole = parse_part(part.call) if part.call else part
        return self._is_idle_as(self._trace_decorator, whole, scope, subject)

    def _trace_maker(self, node: ast.expr, subject: Decorated, scope: Scope) -> None:
        """Leaves an event unless it makes an idle decorator, whatever data it is given."""
        if not self._is_idle(self.evaluate(node, scope), scope, ANY_ARGUMENTS, decorating(subject)):
            scope.emit(node.lineno, Kind.CALLBACK)

    def _is_idle_as(self, role: Role, part: Part | None, scope: Scope, *more: Value) -> bool:
        if part is None:
            return False

        def find_out() -> bool:
            trial = Scope(scope.module, parent=scope)
            trial.is_muted, trial.names = False, dict(scope.names)
            role(part.node, *more, trial)
            return not trial.events

        values = tuple(map(scope.names.get, part.names))
        unbound = (n for n, v in zip(part.names, values, strict=True) if not v and "." not in n)
        # The answer serves other modules only if their names can be seen to mean the same.
        is_local = any(name not in BUILTINS or scope.stars for name in unbound) or any(
            type(value) is Unopened for value in values
        )
        if is_local or DEFAULT_DEVICE in scope.names:
            return find_out()
        return self.memory.recall((role, part.node, more, values, self.sight), find_out, False)
