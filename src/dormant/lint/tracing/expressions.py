"""Evaluates expressions."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ...calls import FRAMEWORKS
from ...model.frames import Stack
from ...ranks import LAUNCHERS
from ..events import AS_MAIN, Event, Kind, Test
from ..reading.bodies import ON_DEMAND
from ..reading.syntax import dotted
from . import frameworks
from .environment import WATCHED
from .objects import Class, Function, Instance, Pending
from .operators import PYTHON_VERSION, negation, operate, plain, truth
from .scope import Scope
from .values import (
    AN_INDEX,
    FALSE,
    NONE,
    OF_THE_BUILD,
    UNKNOWN,
    Arguments,
    Const,
    External,
    Items,
    Origin,
    Partial,
    Registered,
    Table,
    Value,
    assuming,
    compute,
    constant,
    either,
    is_of_the_build,
    options,
    shallow,
    texts,
)

RANK_NAMES = {name for launcher in LAUNCHERS for name in (launcher.local_rank, launcher.rank)}
DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)


def _is_number(value: Value) -> bool:
    return isinstance(value, Const) and isinstance(value.value, (int, float))


def origin_of(node: ast.expr, scope: Scope) -> Origin:
    return scope.module.path, node.lineno, node.col_offset


def _registry_at(node: ast.expr, scope: Scope) -> Origin | None:
    """An empty list or dictionary is there to be filled. Others may, if it outlives its scope."""
    return origin_of(node, scope) if scope.is_body or scope.function == "__init__" else None


def some_gpu(template: Value) -> Value | None:
    """What comes of filling in a text that starts with "cuda:". Which device is of no account."""
    if isinstance(template, Const) and str(template.value).startswith("cuda:"):
        return Const("cuda:0", template.unless, template.origin)
    return None


def line_of(call: ast.Call) -> int:
    """In a chain of methods, Python gives each call the line of its name."""
    return (isinstance(call.func, ast.Attribute) and call.func.end_lineno) or call.lineno


def test_at(node: ast.expr | ast.stmt, scope: Scope) -> Test:
    return scope.module.name, node.lineno, node.col_offset


class Expressions(ABC):
    def __init__(self) -> None:
        self._handlers: dict[type, Callable[[Any, Scope], Any]] = {
            getattr(ast, name[4:]): getattr(self, name)
            for name in dir(self)
            if name.startswith("_on_") and hasattr(ast, name[4:])
        }
        self._handlers |= {kind: self._handlers[base] for base, kind in ON_DEMAND.items()}

    @abstractmethod
    def lookup(self, name: str, scope: Scope, line: int) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str, scope: Scope, line: int) -> Value: ...

    @abstractmethod
    def call(self, callee: Value, arguments: Arguments, scope: Scope, line: int) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value, scope: Scope) -> None: ...

    @abstractmethod
    def store(self, registry: Value, key: Value, value: Value) -> None:
        """Note that something is put in a list or a dictionary."""

    def evaluate(self, node: ast.expr, scope: Scope) -> Value:
        value: Value = self._handlers.get(type(node), self._parts)(node, scope)
        return value

    def quietly(self, node: ast.expr, scope: Scope) -> Value:
        """Its value, for an expression whose events have been counted already."""
        mark = len(scope.events)
        value = self.evaluate(node, scope)
        scope.take(mark)
        return value

    def item_of(self, iterable: Value, scope: Scope, line: int) -> Value | None:
        """Run through an iterable. None if it is known to be empty."""
        match iterable:
            case Pending():
                mark = len(scope.events)
                item = iterable.run(scope, line)
                scope.keep(mark, lambda event: event.kind is not Kind.YIELD)
                return item
            case Items((), True):
                return None
            case Items(values, is_complete, origin):
                added = Registered(origin) if origin else UNKNOWN
                return either(values if is_complete else (*values, added))
            case Class() if iterable.is_enum:
                return either(iterable.members)
            case Instance():
                items = self.special(iterable, "__iter__", scope, line)
                return self.item_of(items, scope, line) if type(items) is Pending else UNKNOWN
            case Table(pairs):
                return either([*(key for key, _ in pairs), UNKNOWN])
        return UNKNOWN

    def special(
        self, owner: Value, name: str, scope: Scope, line: int, *given: Value
    ) -> Value | None:
        """Call the method that Python calls for an operation. None if there is none to follow."""
        if type(owner) is not Instance or not owner.of.defines(name):
            return None
        mark = len(scope.events)
        value = self.call(self.attribute(owner, name, scope, line), Arguments(given), scope, line)
        if not scope.is_body:  # a lazy table that a decorator reads would be a limit at every use
            scope.keep(mark, lambda event: event.kind is not Kind.COMPUTED_IMPORT)
        return value

    def as_a_test(self, value: Value, scope: Scope, line: int) -> Value:
        """A value with the same truth."""
        if type(value) is not Instance:
            return value
        own = (self.special(value, name, scope, line) for name in ("__bool__", "__len__"))
        return next(filter(None, own), value)

    def tested(self, node: ast.expr, scope: Scope) -> Value:
        return self.as_a_test(self.evaluate(node, scope), scope, node.lineno)

    def condition(self, node: ast.expr, scope: Scope) -> Const | None:
        return truth(self.tested(node, scope))

    def operate(self, kind: type, left: Value, right: Value) -> Value:
        return operate(kind, left, right)

    def is_false(self, value: Value) -> bool:
        """Under every condition that this machine allows."""
        return truth(value) == FALSE

    def aside(self, mark: int, condition: str, scope: Scope) -> None:
        """The events since `mark` do not happen by default."""
        events = scope.take(mark)
        if condition == AS_MAIN:  # one condition is kept, and no other may hide this one
            events = [event for event in events if event.condition in ("", AS_MAIN)]
        scope.events += [e._replace(condition=e.condition or condition) for e in events]

    def _parts(self, node: ast.AST, scope: Scope) -> Value:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child, scope)
        return UNKNOWN

    def _on_Constant(self, node: ast.Constant, scope: Scope) -> Value:
        return constant(node.value)

    def _on_Name(self, node: ast.Name, scope: Scope) -> Value:
        return self.lookup(node.id, scope, node.lineno)

    def _on_Attribute(self, node: ast.Attribute, scope: Scope) -> Value:
        if type(node.value) is ast.Name and (path := f"{node.value.id}.{node.attr}") in scope.names:
            return scope.names[path]
        owner = self.evaluate(node.value, scope)
        return self.attribute(owner, node.attr, scope, node.end_lineno or node.lineno)

    def _on_Call(self, node: ast.Call, scope: Scope) -> Value:
        callee = self.evaluate(node.func, scope)
        value = self.call(callee, self.arguments_of(node, scope), scope, line_of(node))
        if type(callee) is Partial and dotted(node.func).startswith("self."):
            # The method may have changed them, and the instance has all that they may be.
            scope.names = {k: v for k, v in scope.names.items() if not k.startswith("self.")}
        return value

    def arguments_of(self, node: ast.Call, scope: Scope) -> Arguments:
        positional: list[Value] = []
        keywords: list[tuple[str, Value]] = []
        is_complete = True
        for argument in node.args:
            value = self.evaluate(argument, scope)
            if not isinstance(argument, ast.Starred):
                positional += [value] * is_complete
            elif isinstance(value, Items) and value.is_complete:
                positional += value.values * is_complete
            else:
                is_complete = False
        for keyword in node.keywords:
            value = self.evaluate(keyword.value, scope)
            if keyword.arg:
                keywords.append((keyword.arg, value))
            elif isinstance(value, Table):
                keywords += [(name, item) for key, item in value.pairs for name in texts(key)]
                is_complete = is_complete and value.is_complete
            else:
                is_complete = False
        return Arguments(tuple(positional), tuple(keywords), is_complete)

    def _on_Starred(self, node: ast.Starred, scope: Scope) -> Value:
        value = self.evaluate(node.value, scope)
        self.item_of(value, scope, node.lineno)
        return value if isinstance(value, Items) else UNKNOWN

    def _on_Tuple(self, node: ast.Tuple | ast.List | ast.Set, scope: Scope) -> Value:
        values = tuple([shallow(self.evaluate(element, scope)) for element in node.elts])
        if ast.Starred in map(type, node.elts):
            return UNKNOWN
        if values or isinstance(node, ast.Tuple):
            return Items(values, True)
        return Items((), False, _registry_at(node, scope))

    _on_List = _on_Set = _on_Tuple

    def _on_Dict(self, node: ast.Dict, scope: Scope) -> Value:
        pairs = [
            (plain(self.evaluate(k, scope)) if k else UNKNOWN, shallow(self.evaluate(v, scope)))
            for k, v in zip(node.keys, node.values, strict=True)
        ]
        return Table(tuple(pairs), False, None if pairs else _registry_at(node, scope))

    def _on_Subscript(self, node: ast.Subscript, scope: Scope) -> Value:
        owner, key = self.evaluate(node.value, scope), self.evaluate(node.slice, scope)
        match owner, key:
            case Table(), _:
                return either(owner.get(plain(option)) for option in options(key))
            case Items(values), Const(int(index)) if -len(values) <= index < len(values):
                return values[index]
            case Items((), _, origin), _ if origin:
                return Registered(origin)
            case Class(), Const(str(name)) if owner.is_enum:
                return self.attribute(owner, name, scope, node.lineno)
            case Instance(), _:
                return self.special(owner, "__getitem__", scope, node.lineno, key) or UNKNOWN
            case Class(), _:  # Base[T]
                return owner
            case _ if owner == PYTHON_VERSION and isinstance(node.slice, ast.Slice):
                return UNKNOWN if node.slice.lower else owner
            case _, Const(0) if owner == PYTHON_VERSION:
                return Const(3)
            case _ if is_of_the_build(owner):
                return OF_THE_BUILD
            case _ if frameworks.is_tensor(owner):
                return frameworks.SOME_TENSOR
            case External("os.environ"), Const(str(name)) if name in RANK_NAMES:
                return AN_INDEX
            case External("os.environ"), Const(str(name)) if name in WATCHED:
                return Const("0", name)
            case External("sys.argv"), Const(int(index)) if index > 0:
                scope.emit(node.lineno, Kind.COMMAND_LINE)
            case External("sys.modules"), Const(str(name)) if name in FRAMEWORKS:
                return External(name)
        return UNKNOWN

    def _on_JoinedStr(self, node: ast.JoinedStr, scope: Scope) -> Value:
        parts = (p.value if isinstance(p, ast.FormattedValue) else p for p in node.values)
        text, *rest = [self.evaluate(part, scope) for part in parts] or [Const("")]
        for part in rest or [Const("")]:
            text = some_gpu(text) or compute(lambda start, end: f"{start}{end}", text, part)
        return text

    def _on_UnaryOp(self, node: ast.UnaryOp, scope: Scope) -> Value:
        operand = self.evaluate(node.operand, scope)
        if isinstance(node.op, ast.Not):
            return negation(self.as_a_test(operand, scope, node.lineno))
        return compute(operator.neg, operand) if isinstance(node.op, ast.USub) else UNKNOWN

    def _on_BinOp(self, node: ast.BinOp, scope: Scope) -> Value:
        left, right = self.evaluate(node.left, scope), self.evaluate(node.right, scope)
        if gpu := some_gpu(left):
            return gpu
        if type(node.op) in DIVISIONS and right == Const(0) and _is_number(left):
            scope.emit(node.lineno, Kind.RAISE, "ZeroDivisionError")
        return operate(type(node.op), left, right)

    def _on_Compare(self, node: ast.Compare, scope: Scope) -> Value:
        left, *others = (self.evaluate(n, scope) for n in (node.left, *node.comparators))
        if len(others) > 1:
            return UNKNOWN
        if isinstance(node.ops[0], (ast.In, ast.NotIn)):
            self.special(others[0], "__contains__", scope, node.lineno, left)
        result = self.operate(type(node.ops[0]), left, others[0])
        if "__name__" in map(dotted, (node.left, *node.comparators)):
            return assuming(result, AS_MAIN)
        return result

    def _on_BoolOp(self, node: ast.BoolOp, scope: Scope) -> Value:
        return self._first_of(node.values, isinstance(node.op, ast.Or), scope)

    def _first_of(self, nodes: list[ast.expr], wanted: bool, scope: Scope) -> Value:
        """The first operand whose truth is `wanted`, or else the last."""
        value = self.evaluate(nodes[0], scope)
        if len(nodes) == 1:
            return value
        known = truth(self.as_a_test(value, scope, nodes[0].lineno))
        if known == Const(wanted):
            return value
        mark = len(scope.events)
        rest = self._first_of(nodes[1:], wanted, scope)
        if known is None:
            if value is not OF_THE_BUILD:
                scope.doubt(mark, test_at(nodes[0], scope))
            # `unknown and False` is false either way.
            if (last := truth(rest)) and last.value == wanted:
                return rest
            if value is OF_THE_BUILD and (last or rest is OF_THE_BUILD):
                return value
            return either([value, rest, UNKNOWN])
        if known.value != wanted:
            return rest if truth(rest) == Const(wanted) else assuming(rest, known.unless)
        self.aside(mark, known.unless, scope)
        return rest if truth(rest) == Const(wanted) else value

    def _on_IfExp(self, node: ast.IfExp, scope: Scope) -> Value:
        test = self.tested(node.test, scope)
        if (known := truth(test)) is None:
            values = []
            for arm, branch in enumerate((node.body, node.orelse)):
                mark = len(scope.events)
                values.append(self.evaluate(branch, scope))
                if test is not OF_THE_BUILD:
                    scope.doubt(mark, test_at(node, scope), arm)
            return either(values)
        taken, other = (node.body, node.orelse) if known.value else (node.orelse, node.body)
        if known.unless:
            mark = len(scope.events)
            self.evaluate(other, scope)
            self.aside(mark, known.unless, scope)
        return assuming(self.evaluate(taken, scope), known.unless)

    def _on_NamedExpr(self, node: ast.NamedExpr, scope: Scope) -> Value:
        value = scope.names[node.target.id] = self.evaluate(node.value, scope)
        return value

    def _on_Await(self, node: ast.Await, scope: Scope) -> Value:
        self.item_of(self.evaluate(node.value, scope), scope, node.lineno)
        return UNKNOWN

    def _on_Yield(self, node: ast.Yield, scope: Scope) -> Value:
        scope.yields.append(self.evaluate(node.value, scope) if node.value else NONE)
        scope.emit(node.lineno, Kind.YIELD)
        return UNKNOWN

    def _on_YieldFrom(self, node: ast.YieldFrom, scope: Scope) -> Value:
        item = self.item_of(self.evaluate(node.value, scope), scope, node.lineno)
        scope.yields.append(item or UNKNOWN)
        return UNKNOWN

    def _on_Lambda(self, node: ast.Lambda, scope: Scope) -> Value:
        for default in filter(None, [*node.args.defaults, *node.args.kw_defaults]):
            self.evaluate(default, scope)
        return Function(node, scope)

    def _on_GeneratorExp(self, node: ast.GeneratorExp, scope: Scope) -> Value:
        first = self.evaluate(node.generators[0].iter, scope)  # this much is not put off

        def run(consumer: Scope, line: int) -> Value:
            item, events = self._comprehend(node, first, scope)
            if consumer is scope and line <= (node.end_lineno or line):  # in the same statement
                scope.events += events
            else:
                consumer.absorb(line, [e._replace(chain=_as_function(e.chain)) for e in events])
            return item

        return Pending(run)

    def _on_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp, scope: Scope) -> Value:
        item, events = self._comprehend(node, self.evaluate(node.generators[0].iter, scope), scope)
        scope.events += events
        return UNKNOWN if isinstance(node, ast.DictComp) else Items((item,), False)

    _on_SetComp = _on_DictComp = _on_ListComp

    def _comprehend(self, node: Any, first: Value, scope: Scope) -> tuple[Value, list[Event]]:
        inner = Scope(scope.module, scope.function, scope, scope.is_body)
        result = UNKNOWN
        for clause in node.generators:
            iterable = first if clause is node.generators[0] else self.evaluate(clause.iter, inner)
            if (item := self.item_of(iterable, inner, node.lineno)) is None:
                break
            self.assign(clause.target, item, inner)
            if any(self.is_false(self.tested(test, inner)) for test in clause.ifs):
                break
        else:
            for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
                result = self.evaluate(part, inner)
        if not isinstance(first, Items) or any(clause.ifs for clause in node.generators):
            inner.doubt(0, test_at(node, scope))
        return result, inner.events


def _as_function(chain: Stack) -> Stack:
    return (chain[0]._replace(function="<genexpr>", is_body=False), *chain[1:])
