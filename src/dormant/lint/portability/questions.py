"""What a test tells about the machine: which of its outcomes, if any, mean that there is CUDA."""

import ast
import functools
import re
from collections.abc import Callable, Iterable

from ...hardware.vendors import BUILT_IN
from ..reading.syntax import dotted, last_name, split_words, text_of, words_in
from .file import File

# The truth of an expression where there is CUDA, if it is the opposite where there is none.
Oracle = Callable[[ast.expr], bool | None]
Outcomes = frozenset[bool]

CUDA_WORD = re.compile(
    r"cuda\w*|cudnn|n?gpus?|nccl|nvidia|nvml|rocm|hip|sm\d*|capability|hopper|ampere|blackwell"
)
OTHER_ACCELERATORS = {vendor.kind for vendor in BUILT_IN} - {"cuda"} | {"xla", "ascend", "habana"}
OTHER_BACKENDS = {vendor.backend for vendor in BUILT_IN} - {"nccl"} | {"gloo", "mpi"}
ALTERNATIVES = OTHER_ACCELERATORS | OTHER_BACKENDS | {"cpu"}
DENIALS = {"no", "not", "non", "disable", "disabled", "without", "skip"}
# With one of these, a name is a question, whatever else is in it: `use_cuda_graphs`.
ASKING = re.compile(r"is|has|have|can|use|using|with|on|avail\w*|enabled?|support\w*|found|ok")
# With only these, it is the device itself or a count of them: `num_gpus`, but not `gpu_batch`.
COUNTING = re.compile(r"n|num|count|ids?|index|devices?|multi|torch|test|run|per|node|accelerator")
# These describe how torch was built, and are the same on a machine with no GPU.
BUILD = re.compile(r"torch\.(?:version\.cuda|backends\.cud(?:a|nn)|has_cuda|_C\._has_cuda)\b")
QUESTIONS = {"is", "has", "available", "count", "startswith", "all", "any", "bool"}
ASSIGNED = r"(?:, *[\w.]+)*,?\)? *(?::.*)?=(?!=)"  # after a name
NEITHER: Outcomes = frozenset()
MAX_HOPS = 3


def names_cuda(words: Iterable[str]) -> bool:
    return any(map(CUDA_WORD.fullmatch, words))


def _is_question(name: str) -> bool:
    words = split_words(name)
    rest = [word for word in words if not CUDA_WORD.fullmatch(word) and word not in DENIALS]
    is_asked = any(map(ASKING.fullmatch, rest)) or all(map(COUNTING.fullmatch, rest))
    return " " not in name and names_cuda(words) and is_asked


def may_test(value: ast.expr) -> bool:
    """Whether a variable that is given this value could be the answer to a question."""
    words = split_words(last_name(value))
    return not isinstance(value, ast.Call) or not QUESTIONS.isdisjoint(words)


def _is_negative(operator: ast.cmpop, other: ast.expr, is_mirrored: bool) -> bool:
    """`!= "cuda"`, `== 0`, `== -1`, `is None`, `count < 2`, and its mirror `2 > count`."""
    is_nothing = not other.value if isinstance(other, ast.Constant) else ast.unparse(other) == "-1"
    if isinstance(operator, (ast.Eq, ast.Is)):
        return is_nothing
    if isinstance(operator, (ast.NotEq, ast.IsNot)):
        return not is_nothing
    less = (ast.Gt, ast.GtE) if is_mirrored else (ast.Lt, ast.LtE)
    return isinstance(operator, (ast.NotIn, *less))


def _setting_in(node: ast.expr) -> str:
    """`no_cuda` for `args.no_cuda`, `options["no_cuda"]` and `options.get("no_cuda")`."""
    match node:
        case ast.Subscript(_, key) | ast.Call(ast.Attribute(_, "get"), [key, *_]):
            return text_of(key)
        case ast.Call(ast.Name("getattr"), [_, key, *_]):
            return text_of(key)
    return last_name(node)


def _pairs(node: ast.AST) -> Iterable[tuple[ast.expr, ast.expr]]:
    """The targets of an assignment, each with its value."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            return zip(targets, values, strict=False)
        case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
            return [(target, value)]
    return ()


class Questions:
    def __init__(self, file: File, oracle: Oracle, covers: Callable[[ast.AST], bool]) -> None:
        self.file = file
        self.oracle = oracle
        self.covers = covers
        self._is_following_a_flag = False
        self.outcomes = functools.cache(self._outcomes)

    def _outcomes(self, test: ast.expr, hops: int = MAX_HOPS) -> Outcomes:
        """Those outcomes of a test which mean that there is CUDA."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return frozenset(not outcome for outcome in self.outcomes(operand, hops))
            case ast.BoolOp(operator, parts):
                # A true `and` tells of each of its parts. A false one tells of only one of them.
                each, telling = [self.outcomes(p, hops) for p in parts], type(operator) is ast.And
                return NEITHER.union(*each) & {telling} | each[0].intersection(*each)
            case ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
                is_mixed = not ALTERNATIVES.isdisjoint(words_in(parts))
                return NEITHER.union(*(self.outcomes(p, hops) for p in parts if not is_mixed))
            case ast.NamedExpr(_, part) | ast.GeneratorExp(part) | ast.ListComp(part):
                return self.outcomes(part, hops)
            case ast.Call(ast.Name("all" | "any" | "bool" | "len" | "int"), [part]):
                return self.outcomes(part, hops)
            case ast.Compare(ast.Constant(str(text)), [ast.In() | ast.NotIn() as operator]) if (
                text.startswith("CUDA ")  # part of an error's message
            ):
                return frozenset([isinstance(operator, ast.In)])
            case ast.Compare(left, [operator, *_], [right, *_]):
                return frozenset(
                    outcome != _is_negative(operator, other, side is right)
                    for side, other in ((left, right), (right, left))
                    for outcome in self.outcomes(side, hops)
                )
            case _ if self.is_sham(test, hops):
                return NEITHER
            case _ if self._asks(test):
                return frozenset([DENIALS.isdisjoint(split_words(_setting_in(test)))])
            case ast.Name() | ast.Attribute() | ast.Call() | ast.Subscript() if hops:
                return self._behind(test, hops - 1)
        return NEITHER

    def _asks(self, node: ast.AST) -> bool:
        """By its spelling. `x.cuda()`, `x.to("cuda")` and `train(gpu)` use CUDA, and do not ask."""
        match node:
            case ast.Call(ast.Attribute(_, "cuda" | "to")):
                return False
            case ast.Call(function, args):
                is_type = last_name(node) in ("isinstance", "issubclass")
                subjects = (arg for arg in args if is_type or text_of(arg))
                return self._asks(function) or any(map(self._asks, subjects))
        name = last_name(node) or text_of(node)
        return _is_question(name) or any(map(self._asks, ast.iter_child_nodes(node)))

    def is_sham(self, node: ast.expr, hops: int = MAX_HOPS) -> bool:
        """Whether it looks like a test for CUDA, and passes where there is none."""
        match node:
            case ast.Compare(part) | ast.UnaryOp(_, part) | ast.Call(ast.Name("bool"), [part]):
                return self.is_sham(part, hops)
            case ast.Call(ast.Name("hasattr"), [_, ast.Constant("cuda")]):
                return True
        is_call = isinstance(node, ast.Call)
        origin = self.file.origin(getattr(node, "func", node))
        if origin in ("torch.cuda.is_available", "torch.cuda.device_count"):
            return not is_call
        if BUILD.match(origin) or origin.startswith(("torch.accelerator.", "dormant.")):
            return not any(text_of(part) == "cuda" for part in ast.walk(node))
        values = self._values_of(node) if hops else ()
        # `ask = torch.cuda.is_available` is a real test when it is called.
        return bool(values) and all(
            self.is_sham(value, hops - 1) and not (is_call and "torch.cuda." in dotted(value))
            for value in values
        )

    def _behind(self, test: ast.expr, hops: int) -> Outcomes:
        """The outcomes of what a variable was set to, or of what a function returns."""
        values = filter(may_test, self._values_of(test))
        found = {outcome for value in values for outcome in self.outcomes(value, hops)}
        first = dotted(getattr(test, "func", test)).partition(".")[0]
        is_global = first in self.file.module.binders
        if not found and is_global and (outcome := self.oracle(test)) is not None:
            found.add(outcome)
        return frozenset([True] if not found and self._is_flag(test) else found)

    def _is_flag(self, node: ast.expr) -> bool:
        """Whether it is None or False wherever there is no CUDA. A side stream often is."""
        if self._is_following_a_flag or not (name := dotted(node)):
            return False
        mentions = self.file.matching(re.escape(name) + ASSIGNED)
        values = [value for n in mentions for target, value in _pairs(n) if dotted(target) == name]
        raised = [value for value in values if getattr(value, "value", True)]
        if any(map(self._is_lowered_without_cuda, values)):
            return True
        self._is_following_a_flag = True
        is_flag = 0 < len(raised) < len(values) and all(map(self.covers, raised))
        self._is_following_a_flag = False
        return is_flag

    def _is_lowered_without_cuda(self, value: ast.expr) -> bool:
        """As in `if not torch.cuda.is_available(): self.index = -1`."""
        statement = self.file.parents.get(value, value)
        choice = self.file.parents.get(statement)
        if not isinstance(choice, ast.If) or ast.unparse(value) not in ("None", "False", "-1"):
            return False
        asks = any(self.file.origin(n) == "torch.cuda.is_available" for n in ast.walk(choice.test))
        return asks and (statement in choice.orelse) in self.outcomes(choice.test, 0)

    def _values_of(self, node: ast.expr) -> list[ast.expr]:
        """Less those of other functions' variables."""
        values = self._values.get(last_name(node), ())
        return [
            value
            for value, home in values
            if home is None or home.lineno <= node.lineno <= (home.end_lineno or 0)
        ]

    @functools.cached_property
    def _values(self) -> dict[str, list[tuple[ast.expr, ast.stmt | None]]]:
        """What is assigned to each name, or returned by it, among the file's mentions of CUDA."""
        values: dict[str, list[tuple[ast.expr, ast.stmt | None]]] = {}
        for node in self.file.nodes:
            for target, value in _pairs(node):
                name, homes = last_name(target), self.file.functions_around(node)
                is_local = isinstance(target, ast.Name) and f"global {name}" not in self.file.source
                values.setdefault(name, []).append(
                    (value, homes[0] if homes and is_local else None)
                )
            if isinstance(node, ast.Return) and node.value:
                name = getattr(self.file.scope_of(node), "name", "")
                values.setdefault(name, []).append((node.value, None))
        values.pop("", None)
        return values
