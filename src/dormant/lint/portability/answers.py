"""Expressions on a machine that has another accelerator, and no CUDA."""

import ast
import re

from ..reading.finder import Layout
from ..reading.library import Library
from ..reading.syntax import last_name, text_of
from ..tracing.expressions import origin_of
from ..tracing.frameworks import ELSEWHERE
from ..tracing.interpreter import Interpreter
from ..tracing.machine import ASKED, COMPARED, OF_THE_MACHINE, SPELLED, Machine
from ..tracing.objects import Instance
from ..tracing.operators import MIRRORS, NEGATIONS, negation, plain, truth
from ..tracing.scope import Scope
from ..tracing.values import (
    NONE,
    UNKNOWN,
    Arguments,
    Choice,
    Const,
    External,
    Items,
    Method,
    Origin,
    Registered,
    Value,
    options,
    texts,
)
from . import spelling

CUDA_NAME = re.compile(r"cuda(?::(?:\d*|%[dsi]|\{\w*\}))?")
CURRENT_DEVICE = "torch.cuda.current_device"
SKIPS = External("a marker that skips a test")
# The markers, and the outcome of the condition for which each skips.
MARKERS = {"pytest.mark.skipif": True, "unittest.skipIf": True, "unittest.skipUnless": False}
ABSENT = Const(False, SPELLED)
NOT_CUDA = Const(False, COMPARED)


def is_literal(node: ast.AST) -> bool:
    """Whether it spells out CUDA as a device, or NCCL as a backend."""
    if isinstance(node, ast.Attribute):
        return node.attr == "NCCL" and last_name(node.value) == "Backend"
    text = text_of(node)
    return CUDA_NAME.fullmatch(text) is not None or text in ("nccl", "NCCL")


def origins(value: Value | None) -> list[Origin]:
    found = options(value) if value else ()
    return [option.origin for option in found if type(option) is Const and option.origin]


def _is_unresolved(value: Value) -> bool:
    """A constant counts, since a flag such as `USE_CUDA = True` is there to be changed."""
    match value:
        case Const(constant, unless):
            return not unless and not isinstance(constant, str)
        case Choice():
            return any(map(_is_unresolved, value.options))
        case External(name):
            return not name.startswith("torch.") or "()" in name
    return value is UNKNOWN or isinstance(value, (Method, Registered))


def _names_asked(node: ast.expr) -> list[str]:
    """`no_cuda` for `args.no_cuda`, `options["no_cuda"]` and `options.get("no_cuda")`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return [name]
        case ast.Subscript(_, key):
            return [text_of(key)]
        case ast.Call(ast.Name("isinstance" | "issubclass"), [_, kind]):
            return re.findall(r"\w+", ast.unparse(kind))
        case ast.Call(function, args) if last_name(node) not in ("cuda", "to", "hasattr", "device"):
            owner = getattr(function, "value", None)
            named = f"{last_name(owner)}_{last_name(node)}" if "avail" in last_name(node) else ""
            return [last_name(node), named, *(t for t in map(text_of, args) if t != t.upper())]
    return []


def _is_absent(value: Value) -> bool:
    """Whether it is known only to say "no device": None, False, 0, -1 or empty."""
    return isinstance(value, Const) and value.unless == SPELLED and not value.value


def _compare_absent(kind: type, other: Value) -> Value:
    if kind in (ast.Eq, ast.Is) and isinstance(other, Const):
        return Const(other.value in (None, 0, -1, "", "-1", "0", "cpu"), SPELLED)
    return Const(kind in (ast.Lt, ast.LtE), SPELLED) if kind in MIRRORS else UNKNOWN


def _is_named(name: Value) -> Value:
    """Whether the device at hand has this name."""
    if not isinstance(name, Const) or not isinstance(name.value, str):
        return UNKNOWN
    word = name.value.partition(":")[0].lower()
    if spelling.ACCELERATOR.matches(word):
        return Const(True, COMPARED)
    return NOT_CUDA if spelling.CUDA.matches(word) or word.startswith("cuda ") else UNKNOWN


def _is_open(value: Value) -> bool:
    """Whether it could be any device. A literal is open too: it is what is to be ported."""
    return not isinstance(value, Const) or value.origin is not None or value == ELSEWHERE


class Answers(Interpreter):
    def __init__(self, library: Library, layout: Layout) -> None:
        super().__init__(library, Machine.OTHER, layout)

    def evaluate(self, node: ast.expr, scope: Scope) -> Value:
        value = self.resolve(super().evaluate(node, scope), scope, node.lineno)
        if type(value) is Const and value.unless and value.unless not in OF_THE_MACHINE:
            value = UNKNOWN  # it depends on the environment, and so may be anything
        if not _is_unresolved(value):
            return value
        for name in _names_asked(node):
            if (answer := spelling.answer_elsewhere(name)) is not None:
                return Const(answer, COMPARED if name == "is_cuda" else SPELLED)
        is_search = isinstance(node, ast.Call) and spelling.FINDS_A_DEVICE.matches(last_name(node))
        return ELSEWHERE if is_search else value

    def _on_Constant(self, node: ast.Constant, scope: Scope) -> Value:
        if isinstance(node.value, str) and is_literal(node):
            return Const(node.value, "", origin_of(node, scope))
        return super()._on_Constant(node, scope)

    def _on_Attribute(self, node: ast.Attribute, scope: Scope) -> Value:
        if is_literal(node):
            return Const("nccl", "", origin_of(node, scope))
        return super()._on_Attribute(node, scope)

    def _on_Call(self, node: ast.Call, scope: Scope) -> Value:
        value = super()._on_Call(node, scope)
        if value == External(f"{CURRENT_DEVICE}()"):
            return Const("cuda:0", "", origin_of(node, scope))
        return value

    def _on_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp, scope: Scope) -> Value:
        inner = Scope(scope.module, scope.function, scope, scope.is_body)
        for clause in node.generators:
            self.assign(clause.target, UNKNOWN, inner)
            if any(self.is_false(self.evaluate(test, inner)) for test in clause.ifs):
                return ABSENT
        iterable = self.evaluate(node.generators[0].iter, scope)
        if _is_absent(iterable) or iterable == Items((), True):
            return ABSENT
        if isinstance(node, ast.DictComp) or isinstance(node.elt, ast.Call):
            return UNKNOWN
        return Items((self.evaluate(node.elt, inner),), False)

    _on_SetComp = _on_DictComp = _on_ListComp

    def operate(self, kind: type, left: Value, right: Value) -> Value:
        if kind in NEGATIONS:
            return negation(self.operate(NEGATIONS[kind], left, right))
        left, right = plain(left), plain(right)
        for one, other, way in ((left, right, kind), (right, left, MIRRORS.get(kind, kind))):
            if _is_absent(one) and kind is not ast.In:
                return _compare_absent(way, other)
            is_equality = kind in (ast.Eq, ast.Is) or (kind is ast.In and one is right)
            if is_equality and _is_open(one) and (answer := _is_named(other)) is not UNKNOWN:
                return answer
        if kind is ast.In and _is_open(left) and isinstance(right, Items) and right.is_complete:
            answers = {_is_named(plain(name)) for name in right.values}
            if answers == {NOT_CUDA} or Const(True, COMPARED) in answers:
                return Const(answers != {NOT_CUDA}, COMPARED)
        return super().operate(kind, left, right)

    def is_false(self, value: Value) -> bool:
        known = truth(value)
        return known is not None and not known.value

    def item_of(self, iterable: Value, scope: Scope, line: int) -> Value | None:
        return None if _is_absent(iterable) else super().item_of(iterable, scope, line)

    def call(self, callee: Value, arguments: Arguments, scope: Scope, line: int) -> Value:
        first = arguments.get(0, "condition")
        match callee:
            case Instance():
                return UNKNOWN  # a layer of a model, whose result says nothing of the machine
            case _ if callee == SKIPS:
                return SKIPS
            case External(name) if name in MARKERS:
                known = truth(first)
                is_skipped = known.value == MARKERS[name] if known else False
                return SKIPS if is_skipped or any("cuda" in t for t in texts(first)) else UNKNOWN
            case External("builtins.len" | "builtins.range") if _is_absent(first):
                return first
            case External("builtins.min") if Const(0, ASKED) in arguments.positional:
                return Const(0, ASKED)
            case External("builtins.any" | "builtins.all"):
                return truth(self.item_of(first, scope, line) or UNKNOWN) or UNKNOWN
            case External("builtins.getattr") if arguments.get(2, default=NONE) != NONE:
                return UNKNOWN
            case Method(owner, "startswith") if _is_open(owner):
                return _is_named(first)
        return super().call(callee, arguments, scope, line)
