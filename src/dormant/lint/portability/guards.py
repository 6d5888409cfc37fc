"""Whether code runs only where there is CUDA, or has another way for when there is none.

In doubt it answers yes: a missed warning costs less than a false one.
"""

import ast
import functools
import re
from collections.abc import Callable, Iterator, Sequence

from ...hardware.vendors import BUILT_IN
from ..reading.modules import names_bound_by
from ..tracing.expressions import dotted
from .file import FUNCTIONS, File, last_name, split_words, text_of, words_in

# The truth of an expression where there is CUDA, if it is the opposite where there is none.
Oracle = Callable[[ast.expr], bool | None]

CUDA_WORD = re.compile(
    r"cuda\w*|cudnn|n?gpus?|nccl|nvidia|nvml|rocm|hip|sm\d*|capability|hopper|ampere|blackwell"
)
OTHER_ACCELERATORS = {vendor.kind for vendor in BUILT_IN} - {"cuda"} | {"xla", "ascend", "habana"}
OTHER_BACKENDS = {vendor.backend for vendor in BUILT_IN} - {"nccl"} | {"gloo", "mpi"}
ALTERNATIVES = OTHER_ACCELERATORS | OTHER_BACKENDS | {"cpu"}
DENIALS = {"no", "not", "non", "disable", "disabled", "without", "skip"}
# Code that uses one of these has a CUDA kernel or handle of its own, and cannot run elsewhere.
CUDA_MACHINERY = re.compile(
    r"CUDAGraph|cuda\.graph|\.cuda_stream|cudart\b|\bcupy\b|\bcutlass\b|\bcute\.|tensorrt|\btrt\."
    r"|nvrtc|pynvml|load_inline|nvshmem|flash_attn\b|(?<!is)_cuda\.\w|get_device_capability"
)
CUDA_LIBRARIES = {"cuda", "cupy", "cutlass", "pycuda", "tensorrt", "flashinfer", "flash_attn"}
CUDA_MODULE = re.compile(
    r"_?(?:cuda|nccl|nvidia)(?:_?(?:graph|ipc|kernel|op|accelerator|backend|platform)\w*)?"
)
QUESTIONS = {"is", "has", "available", "count", "startswith", "all", "any", "bool"}
PREPARATIONS = ("setup", "__init__")
EXITS = ("exit", "_exit", "quit", "skip", "skipTest", "xfail", "error", "fail")
FALLBACK_ERRORS = {"", "BaseException", "Exception", "RuntimeError", "AssertionError"}
MAX_HOPS = 3


def _names_cuda(words: Sequence[str] | set[str]) -> bool:
    return any(map(CUDA_WORD.fullmatch, words))


def _asks_about_cuda(node: ast.AST) -> bool:
    """`x.cuda()`, `x.to("cuda")` and `zeros(device="cuda")` use CUDA, and ask nothing."""
    if (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and node.func.attr in ("cuda", "to")
    ):
        return False
    if isinstance(node, ast.keyword) and node.arg == "device":
        return False
    name = "" if isinstance(node, ast.Call) else last_name(node) or text_of(node)
    is_named = " " not in name and _names_cuda(split_words(name))
    return is_named or any(map(_asks_about_cuda, ast.iter_child_nodes(node)))


def _may_test(value: ast.expr) -> bool:
    """Whether a variable that is given this value could be the answer to a question."""
    words = split_words(last_name(value))
    return not isinstance(value, ast.Call) or not QUESTIONS.isdisjoint(words)


def leaves(body: Sequence[ast.stmt]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.Expr):
        return last_name(last.value) in EXITS
    return isinstance(last, (ast.Return, ast.Raise, ast.Continue, ast.Break))


def _is_negative(node: ast.Compare) -> bool:
    """`!= "cuda"`, `== 0`, `< 2`, `is None`."""
    other = node.comparators[0]
    is_nothing = isinstance(other, ast.Constant) and not other.value
    if isinstance(node.ops[0], (ast.Eq, ast.Is)):
        return is_nothing
    if isinstance(node.ops[0], (ast.NotEq, ast.IsNot)):
        return not is_nothing
    return isinstance(node.ops[0], (ast.NotIn, ast.Lt, ast.LtE))


def block_of(parent: ast.AST, child: ast.AST) -> tuple[str, list[ast.stmt]]:
    """The field of `parent` that holds a statement, and the statements before it there."""
    for field in ("body", "orelse", "finalbody"):
        block = getattr(parent, field, None)
        if block is child:
            return field, []
        if isinstance(block, list) and isinstance(child, ast.stmt):
            for index, node in enumerate(block):
                if (node.lineno, node.col_offset) == (child.lineno, child.col_offset):
                    return field, block[:index]
    return "", []


class Guards:
    def __init__(self, file: File, oracle: Oracle) -> None:
        self.file = file
        self.oracle = oracle
        self.outcomes = functools.cache(self._outcomes)
        self._is_for_cuda = functools.cache(self._is_definition_for_cuda)

    def _outcomes(self, test: ast.expr, hops: int = MAX_HOPS) -> frozenset[bool]:
        """Those outcomes of a test which mean that there is CUDA."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return frozenset(not outcome for outcome in self.outcomes(operand, hops))
            case ast.BoolOp(_, parts) | ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
                return frozenset().union(*(self.outcomes(part, hops) for part in parts))
            case ast.NamedExpr(_, part) | ast.GeneratorExp(part) | ast.ListComp(part):
                return self.outcomes(part, hops)
            case ast.Call(ast.Name("all" | "any" | "bool" | "len"), [part]):
                return self.outcomes(part, hops)
            case ast.Compare(left, _, [right, *_]):
                named = _asks_about_cuda(test)
                sides = {True} if named else self.outcomes(left, hops) | self.outcomes(right, hops)
                return frozenset(outcome != _is_negative(test) for outcome in sides)
            case ast.Attribute(_, "is_available"):  # not called, so always true
                return frozenset()
            case ast.Name() | ast.Attribute() | ast.Call() | ast.Subscript():
                if _asks_about_cuda(test):
                    return frozenset([DENIALS.isdisjoint(split_words(last_name(test)))])
                return self._behind(test, hops - 1) if hops else frozenset()
        return frozenset()

    def _behind(self, test: ast.expr, hops: int) -> frozenset[bool]:
        """The outcomes of what a variable was set to, or of what a function returns."""
        values = (value for value in self._values.get(last_name(test), ()) if _may_test(value))
        found = {outcome for value in values for outcome in self.outcomes(value, hops)}
        first = dotted(getattr(test, "func", test)).partition(".")[0]
        is_global = first in self.file.module.binders
        if not found and is_global and (outcome := self.oracle(test)) is not None:
            found.add(outcome)
        return frozenset(found)

    @functools.cached_property
    def _values(self) -> dict[str, list[ast.expr]]:
        """What is assigned to each name, or returned by it, among the file's mentions of CUDA."""
        values: dict[str, list[ast.expr]] = {}
        for node in self.file.nodes:
            match node:
                case ast.Assign([target, *_], value) | ast.AnnAssign(
                    target, _, ast.expr() as value
                ):
                    values.setdefault(last_name(target), []).append(value)
                case ast.Return(ast.expr() as value):
                    values.setdefault(getattr(self.file.scope_of(node), "name", ""), []).append(
                        value
                    )
        return values

    def covers(self, node: ast.AST, hops: int = MAX_HOPS) -> bool:
        if self._is_module_for_cuda:
            return True
        for parent, child in self.file.ancestry(node):
            field, earlier = block_of(parent, child)
            if self._decides(parent, child, field) or any(map(self._lets_only_cuda_by, earlier)):
                return True
            if isinstance(parent, (*FUNCTIONS, ast.ClassDef)) and self._is_for_cuda(parent, hops):
                return True
        return False

    def _decides(self, parent: ast.AST, child: ast.AST, field: str) -> bool:
        match parent:
            case ast.If(test) | ast.IfExp(test) | ast.While(test) if field:
                is_last_resort = field == "orelse" and words_in([test]) & OTHER_ACCELERATORS
                return (field == "body") in self.outcomes(test) or bool(is_last_resort)
            case ast.BoolOp(operator, values) if isinstance(child, ast.expr):
                before = values[: values.index(child)]
                return any(isinstance(operator, ast.And) in self.outcomes(v) for v in before)
            case ast.match_case(pattern, guard):
                return _names_cuda(words_in([pattern])) or bool(guard and self.outcomes(guard))
            case ast.Try(handlers=handlers) if field in ("body", "orelse"):
                return any(map(_is_fallback, handlers))
            case (
                ast.ListComp(_, clauses)
                | ast.GeneratorExp(_, clauses)
                | ast.DictComp(_, _, clauses)
            ):
                tests = (t for clause in clauses for t in (clause.iter, *clause.ifs))
                return any(map(self._counts_or_tests, tests))
            case ast.Call(keywords=keywords) if last_name(parent) in ("autocast", "GradScaler"):
                return any(k.arg == "enabled" and True in self.outcomes(k.value) for k in keywords)
            case ast.For(_, iterable) if field == "body":
                return self._counts_or_tests(iterable)
            case ast.Dict(keys, values) if isinstance(child, ast.expr) and child in values:
                return _names_cuda(split_words(text_of(keys[values.index(child)])))
        return False

    def _counts_or_tests(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and last_name(node) == "range":  # no device, so no pass
            return any(True in self.outcomes(argument) for argument in node.args)
        return _may_test(node) and True in self.outcomes(node)

    def _lets_only_cuda_by(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assert(test):
                return True in self.outcomes(test)
            case ast.If(test, body, orelse):
                if leaves(body) and words_in([test]) & OTHER_ACCELERATORS:
                    return True  # the others have gone their own ways
                arms = (body, False), (orelse, True)
                return any(leaves(arm) and rest in self.outcomes(test) for arm, rest in arms) or (
                    leaves(body) and any(map(self._lets_only_cuda_by, orelse))
                )
            case ast.Expr(ast.Call() as call):
                words = split_words(last_name(call))
                checks = {
                    "require",
                    "requires",
                    "assert",
                    "check",
                    "ensure",
                    "skip",
                    "importorskip",
                }
                return not checks.isdisjoint(words) and _names_cuda(words_in([call]))
        return False

    @functools.cached_property
    def _is_module_for_cuda(self) -> bool:
        module = self.file.module
        if module.place.is_in_package and any(map(CUDA_MODULE.fullmatch, module.name.split("."))):
            return True
        imports = (node for node in module.body if isinstance(node, (ast.Import, ast.ImportFrom)))
        origins = (self.file.origins.get(n, "") for node in imports for n in names_bound_by(node))
        if any(origin.partition(".")[0] in CUDA_LIBRARIES for origin in origins):
            return True
        marks = module.binders.get("pytestmark", ())
        return any(self._is_marker(mark.value) for mark in marks if isinstance(mark, ast.Assign))

    def _is_marker(self, node: ast.expr) -> bool:
        """`@require_torch_gpu`, `@pytest.mark.skipif(not HAS_CUDA)`, `@op.register("cuda")`."""
        if isinstance(node, (ast.List, ast.Tuple)):
            return any(map(self._is_marker, node.elts))
        name = last_name(node)
        if name in ("autocast", "custom_fwd", "custom_bwd", "parametrize"):
            return False
        if isinstance(node, ast.Name):  # a marker with a name of its own
            bound = self.file.module.binders.get(name, ())
            calls = [n.value for n in bound if isinstance(n, ast.Assign)]
            if any(isinstance(call, ast.Call) and self._is_marker(call) for call in calls):
                return True
        conditions = node.args[:1] if isinstance(node, ast.Call) and "skip" in name else ()
        return _names_cuda(words_in([node])) or any(map(self.outcomes, conditions))

    def _is_definition_for_cuda(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, hops: int
    ) -> bool:
        words = split_words(node.name)
        is_named = any(
            word.startswith(("cuda", "cublas", "cudnn", "nccl", "nvidia")) for word in words
        )
        if any(map(self._is_marker, node.decorator_list)):
            return True
        if isinstance(node, ast.ClassDef):
            return is_named or any(map(self._lets_only_cuda_by, self._preparations(node)))
        if is_named and (words == ["cuda"] or "graph" in node.name or self._has_twin(node.name)):
            return True
        return any(map(self._uses_machinery, node.body)) or (
            hops > 0 and self._is_helper(node, hops)
        )

    def _uses_machinery(self, node: ast.AST) -> bool:
        if isinstance(node, (ast.If, ast.IfExp, ast.BoolOp)) and self.outcomes(
            getattr(node, "test", node)
        ):
            return False  # only where there is CUDA, so the rest may well run elsewhere
        if isinstance(node, (ast.Attribute, ast.Name)):
            name = self.file.origin(node) or dotted(node) or f".{last_name(node)}"
            if CUDA_MACHINERY.search(name):
                return True
        return any(map(self._uses_machinery, ast.iter_child_nodes(node)))

    def _preparations(self, node: ast.ClassDef) -> Iterator[ast.stmt]:
        methods = (method for method in self.file.nodes if self.file.parents.get(method) is node)
        for method in methods:
            if isinstance(method, FUNCTIONS) and method.name.lower().startswith(PREPARATIONS):
                yield from method.body

    def _has_twin(self, name: str) -> bool:
        """As `forward_cuda` has `forward_cpu`."""
        others = "|".join([*ALTERNATIVES, "native"])
        twin = re.sub("cuda|nccl|nvidia", f"(?:{others})", name)
        return re.search(rf"def {twin}\(", self.file.module.source.text) is not None

    def _is_helper(self, function: ast.FunctionDef | ast.AsyncFunctionDef, hops: int) -> bool:
        """Whether the file uses the function, and only behind a CUDA test."""
        mentions = (n for n in self.file.around(function.name) if not isinstance(n, ast.Call))
        uses = [node for node in mentions if last_name(node) == function.name]
        outside = [use for use in uses if function not in self.file.functions_around(use)]
        return bool(outside) and all(self.covers(use, hops - 1) for use in outside)


def _is_fallback(handler: ast.ExceptHandler) -> bool:
    caught = map(last_name, getattr(handler.type, "elts", [handler.type]))
    return not FALLBACK_ERRORS.isdisjoint(caught) and not isinstance(handler.body[-1], ast.Raise)
