"""Follows calls."""

import ast
import os
from collections.abc import Iterable, Iterator, Sequence

from ...calls import CALLS, FRAMEWORKS
from ..events import REMOTE, Event, Kind
from ..reading.modules import Module
from . import frameworks, standard
from .machine import Machine
from .objects import Class, Function, Instance, Pending, is_live
from .operators import operate
from .registries import Registries
from .scope import DEFAULT_DEVICE, Flow, Scope
from .sight import Sight
from .site import MODELS, Site
from .values import (
    ANY_ARGUMENTS,
    FALSE,
    NEVER_RETURNS,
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
    Items,
    Kept,
    Method,
    Partial,
    Registered,
    Table,
    Value,
    Wrapped,
    assuming,
    either,
    is_of_the_build,
    unwrapped,
)

MAX_DEPTH = 100  # of calls and look-ups inside one another
MAX_CALLS = 5000  # traced for one top-level statement

# The order of these does not matter among themselves, so a repeated one adds nothing.
REPEATABLE = {Kind.IMPORT, Kind.MISSING, Kind.INIT, Kind.COUNT, Kind.FAIL, Kind.UNFOLLOWED}
REPEATABLE |= {Kind.RAISE, Kind.REUSE, Kind.KEEP, Kind.COMPUTED_IMPORT, Kind.LAUNCH, Kind.CALLBACK}
REPEATABLE |= {Kind.TEST}

Outcome = tuple[Value, Sequence[Event]]
IN_CIRCLE: Outcome = UNKNOWN, ()


def _unless_remote(event: Event) -> Event:
    """An import inside a function is put off on purpose, and under a test it may never be made."""
    is_in_a_function = event.kind is Kind.IMPORT and not event.chain[-1].is_body
    if is_in_a_function and event.branches and not event.condition:
        return event._replace(condition=REMOTE)
    return event


def _distinct(events: Iterable[Event]) -> Iterator[Event]:
    seen: set[object] = set()
    for event in events:
        if event.kind is Kind.RAISE and not event.is_certain:
            continue
        if event.kind not in REPEATABLE:
            seen.clear()
        # One line of this body is kept apart from another, so that each can be ignored by itself.
        ends = () if event.kind is Kind.IMPORT else (event.chain[0], event.chain[-1])
        key = event[:3], ends, event.condition, not event.branches
        if key not in seen:
            seen.add(key)
            yield event


def _is_generator(node: ast.AST, module: Module) -> bool:
    if isinstance(node, ast.AsyncFunctionDef):
        return True
    lines = module.lines[getattr(node, "lineno", 1) - 1 : getattr(node, "end_lineno", 0)]
    waiting = list(ast.iter_child_nodes(node)) if any("yield" in line for line in lines) else []
    for inner in waiting:
        if not isinstance(inner, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
            waiting += ast.iter_child_nodes(inner)
    return any(isinstance(inner, (ast.Yield, ast.YieldFrom)) for inner in waiting)


def _store_globals(scope: Scope) -> None:
    module = scope
    while module.parent:
        module = module.parent
    for name, given in scope.globals.items():
        if name in scope.names:
            old = module.names.get(name)  # it stays possible, as the call may be conditional
            kept = [] if old is None or isinstance(old, Kept) else [old]
            module.names[name] = either([*kept, *given, scope.names[name]])


class Interpreter(Registries):
    """Traces modules for one machine."""

    _calls = 0

    def trace(self, module: Module, sight: Sight | None = None) -> list[Event]:
        """As it is imported or, with a sight, as it is run."""
        self.sight, self.live_classes = sight, []
        scope = self.live = Scope(module)
        scope.is_live = True
        for node in module.body:
            self._calls = 0
            flow = self.run([node], scope)
            self.memory.end_statement()
            if flow is Flow.RAISED and self.machine is Machine.NONE:
                break
        # With its cycles broken, the module is freed at once and not by the garbage collector.
        for made in self.live_classes:
            made.scope.names, made.scope.owner, made.lineage = {}, None, ()
        scope.names, self.live_classes, self.live = {}, [], None
        events = [e for e in scope.events if e.kind not in (Kind.CALLBACK, Kind.YIELD)]
        return list(map(_unless_remote, events)) if self.is_dependency(module.path) else events

    def call(self, callee: Value, arguments: Arguments, scope: Scope, line: int) -> Value:
        match callee:
            case External(name):
                return self._call_external(name, arguments, scope, line)
            case Function():
                return self._call_function(callee, arguments, scope, line)
            case Method(owner, name):
                return standard.method(owner, name, Site(self, arguments, scope, line))
            case Partial(inner, first):
                positional = first.positional + arguments.positional * first.is_complete
                is_complete = first.is_complete and arguments.is_complete
                merged = Arguments(positional, arguments.keywords + first.keywords, is_complete)
                return self.call(inner, merged, scope, line)
            case Registered():
                return self.call(self.registered(callee), arguments, scope, line)
            case Class() if callee.is_enum:
                given = arguments.get(0)
                return either(m for m in callee.members if operate(ast.Eq, m, given) != FALSE)
            case Class():
                return self._construct(callee, arguments, scope, line)
            case Instance():
                method = self.attribute(callee, "__call__", scope, line)
                if isinstance(method, Method):  # as in a torch.nn.Module
                    method = self.attribute(callee, "forward", scope, line)
                return self.call(method, arguments, scope, line)
            case Wrapped():
                return self._call_wrapped(callee, arguments, scope, line)
            case Choice():
                results = []
                for arm, option in enumerate(callee.options):
                    mark = len(scope.events)
                    results.append(self.call(option, arguments, scope, line))
                    scope.doubt(mark, (scope.module.name, line, -1), arm)
                return either(results)
            case Decorated():
                scope.emit(line, Kind.CALLBACK)
        return OF_THE_BUILD if is_of_the_build(callee) else UNKNOWN

    def _call_external(self, name: str, arguments: Arguments, scope: Scope, line: int) -> Value:
        if model := MODELS.get(name):
            return model(Site(self, arguments, scope, line))
        if name.startswith(standard.TEST_MARKERS):
            scope.emit(line, Kind.TEST)
        if name.partition(".")[0] not in FRAMEWORKS:
            return OF_THE_BUILD if any(map(is_of_the_build, arguments.positional)) else UNKNOWN
        default = scope.names.get(DEFAULT_DEVICE, UNKNOWN)
        scope.absorb(line, frameworks.call_events(name, arguments, self.machine, default))
        if default_now := frameworks.new_default_device(name, arguments):
            scope.names[DEFAULT_DEVICE] = default_now
        return frameworks.result(name, arguments, self.machine)

    def _call_wrapped(
        self, callee: Wrapped, arguments: Arguments, scope: Scope, line: int
    ) -> Value:
        mark = len(scope.events)
        self.call(callee.wrapper, ANY_ARGUMENTS, scope, line)
        value = self.call_back(callee.inner, arguments, mark, scope, line)
        if value is None:  # the wrapper may pass the call on in some way that was not followed
            mark = len(scope.events)
            value = self.call(callee.inner, arguments, scope, line)
            scope.doubt(mark, (scope.module.name, line, -1))
        return value

    def _construct(self, of: Class, arguments: Arguments, scope: Scope, line: int) -> Value:
        instance = Instance(of)
        new = self.attribute(of, "__new__", scope, line)
        self.call(Partial(new, Arguments((of,))), arguments, scope, line)
        is_generated = of.fields and "__init__" not in of.scope.names
        initialiser = self.attribute(instance, "__init__", scope, line)
        if is_generated or isinstance(initialiser, Method):
            self._fill_fields(instance, arguments, scope, line)
        if isinstance(initialiser, Method):
            for name in filter(of.defines, standard.AFTER_FIELDS):
                self.call(self.attribute(instance, name, scope, line), ANY_ARGUMENTS, scope, line)
        else:
            self.call(initialiser, arguments, scope, line)
        instance.is_being_made = False
        return instance

    def _fill_fields(self, instance: Instance, given: Arguments, scope: Scope, line: int) -> None:
        """As the `__init__` of a dataclass does."""
        lineage = reversed(instance.of.lineage)
        defaults = {name: c.scope.names.get(name, UNKNOWN) for c in lineage for name in c.fields}
        for position, (name, default) in enumerate(defaults.items()):
            value = given.get(position, name, default=self.resolve(default, scope, line))
            if isinstance(value, Factory):
                value = self.call(value.callee, NO_ARGUMENTS, scope, line)
            instance.attributes[name] = value

    def _call_function(
        self, function: Function, arguments: Arguments, scope: Scope, line: int
    ) -> Value:
        module = function.scope.module
        if module.package in FRAMEWORKS and (name := f"{module.name}.{function.name}") in CALLS:
            return self._call_external(name, arguments, scope, line)  # a framework is being checked
        if self.is_out_of_sight(module.path) or self._is_beside_the_point(function, arguments):
            return UNKNOWN
        node = function.node

        def run(scope: Scope, line: int) -> Value:
            value, events = self._outcome(function, arguments)
            scope.absorb(line, events)
            return value

        if node not in module.generators:
            module.generators[node] = _is_generator(node, module)
        return Pending(run) if module.generators[node] else run(scope, line)

    def _is_beside_the_point(self, function: Function, arguments: Arguments) -> bool:
        """Whether it is in a dependency such as SymPy, and has no way to any other package."""
        module = function.scope.module
        if not self.is_dependency(module.path) or self.library.defers_imports(module):
            return False
        given = (
            code for code in map(unwrapped, arguments.values) if isinstance(code, (Function, Class))
        )
        if any(code.scope.module.package != module.package for code in given):
            return False
        package = os.path.join(module.place.root, module.package)
        return self.memory.recall(package, lambda: self.library.knows_no_framework(package), False)

    def _outcome(self, function: Function, arguments: Arguments) -> Outcome:
        def trace() -> Outcome:
            self._calls += 1
            if self._calls > MAX_CALLS or self.memory.depth > MAX_DEPTH:
                self.memory.distrust()
                return UNKNOWN, [Event(Kind.UNFOLLOWED, "the calls go too deep, or are too many")]
            if any(map(is_live, (function, *given))):
                self.memory.distrust()
            return self._run_function(function, arguments)

        given = arguments.values
        is_changing = any(isinstance(value, Instance) and value.is_being_made for value in given)
        key = None if is_changing or self.entries is not None else (function, arguments, self.sight)
        return self.memory.recall(key, trace, IN_CIRCLE, identity=function)

    def enter(self, function: Function, arguments: Arguments) -> Scope:
        """The scope in which its body starts."""
        scope = Scope(function.scope.module, function.name, function.scope, is_body=False)
        self._bind_parameters(function.node.args, arguments, function.scope, scope)
        return scope

    def _run_function(self, function: Function, arguments: Arguments) -> Outcome:
        node, scope = function.node, self.enter(function, arguments)
        if isinstance(node, ast.Lambda):
            scope.returns.append(self.evaluate(node.body, scope))
        elif (flow := self.run(node.body, scope)) is Flow.ON:
            scope.returns.append(NONE)
        elif flow is Flow.RAISED and self.machine is not Machine.NVIDIA and not scope.returns:
            scope.returns.append(NEVER_RETURNS)
        if node.lineno in scope.module.bodies.unreadable:
            scope.emit(node.lineno, Kind.UNFOLLOWED, f"{function.name}() cannot be parsed")
        if scope.globals and scope.is_live:
            _store_globals(scope)
        events = list(_distinct(scope.events))
        if "cache" in function.marks and all(type(v) is Const for v in arguments.positional):
            events += frameworks.kept_in(standard.cache_name(function), events)
        return assuming(either(scope.yields or scope.returns), scope.unless), events

    def _bind_parameters(
        self, signature: ast.arguments, given: Arguments, home: Scope, scope: Scope
    ) -> None:
        positional = [*signature.posonlyargs, *signature.args]
        padding = [None] * (len(positional) - len(signature.defaults))
        defaults = [*padding, *signature.defaults, *signature.kw_defaults]
        keywords = dict(reversed(given.keywords))
        for index, parameter in enumerate([*positional, *signature.kwonlyargs]):
            if index < min(len(positional), len(given.positional)):
                value = given.positional[index]
            elif parameter.arg in keywords:
                value = keywords.pop(parameter.arg)
            elif (default := defaults[index]) and given.is_complete:
                value = self.quietly(default, home)
            else:
                value = UNKNOWN
            scope.names[parameter.arg] = value
        if signature.vararg:
            rest = given.positional[len(positional) :]
            scope.names[signature.vararg.arg] = Items(rest, given.is_complete)
        if signature.kwarg:
            pairs = tuple((Const(name), value) for name, value in keywords.items())
            scope.names[signature.kwarg.arg] = Table(pairs, given.is_complete)
