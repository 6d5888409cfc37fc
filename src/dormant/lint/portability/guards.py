"""Whether code runs only where there is CUDA, or has another way for when there is none.

In doubt it answers yes: a missed warning costs less than a false one.
"""

import ast
import functools
import itertools
import re
from collections.abc import Iterator, Sequence

from ...calls.errors import CATCH_ALL, DEVICE_ERRORS
from ..reading.syntax import (
    FUNCTIONS,
    IMPORTS,
    AnyFunction,
    Definition,
    dotted,
    last_name,
    names_bound_by,
    split_words,
    text_of,
    words_in,
)
from .file import File
from .questions import (
    ALTERNATIVES,
    MAX_HOPS,
    OTHER_ACCELERATORS,
    Oracle,
    Questions,
    may_test,
    names_cuda,
)

# Code that uses one of these has a CUDA kernel or handle of its own, and cannot run elsewhere.
CUDA_HANDLES = {"CUDAGraph", "cuda_stream", "cudart", "get_device_capability"}
CUDA_LIBRARY = re.compile(
    r"(?:cuda|pycuda|cupy|cudf|cudnn|cutlass|nvidia|tensorrt\w*|numba\.cuda|flashinfer|flash_attn"
    r"|nixl|deep_ep|deep_gemm|cpm_kernels|tinycudann|nvdiffrast|gsplat"
    r"|torch\.distributed\._symmetric_memory)\b"
)
# A file may well import these for one function among many.
CUDA_MACHINERY = re.compile(
    rf"^{CUDA_LIBRARY.pattern}|^(?:apex|transformer_engine\w*|triton\.runtime\.driver)\.|cuda\.graph"
    r"|_cuda\.\w|nvrtc|pynvml|load_inline|nvshmem|(?:NCCL|Nccl)[A-Z][a-z]"
)
CUDA_MODULE = re.compile(
    r"_?cuda(?:_?(?:graph|ipc|kernel|op|accelerator|backend|platform)\w*)?"
    r"|(?:\w*_)?(?:nccl|nvidia|nvshmem|cutlass|cute|tensorrt|trt(?:llm)?)(?:_\w*)?"
)
CHECKS = {"require", "requires", "assert", "check", "ensure", "skip", "importorskip"}
# A decorator with one of these in its name confines a function to what its arguments name.
CONFINERS = re.compile(r"register\w*|impl|op|kernel|requires?|only|skip|run|dispatch")
PREPARATIONS = ("setup", "__init__")
EXITS = ("exit", "_exit", "quit", "skip", "skipTest", "xfail", "error", "fail")
# The message of an error by which code refuses to go on without CUDA.
NEEDS_CUDA = re.compile(
    r"(?i)\b(?:requires?|needs?|only|no)\b[\w -]{0,30}\bcuda\b(?![ _-]?(?:graph|\d|>))"
    r"|\bcuda\b[\w ]{0,12} (?:required|needed|not available|unavailable)"
)
FALLBACK_ERRORS = CATCH_ALL.union(DEVICE_ERRORS)


def leaves(body: Sequence[ast.stmt]) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.Expr):
        return last_name(last.value) in EXITS
    return isinstance(last, (ast.Return, ast.Raise, ast.Continue, ast.Break))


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
        questions = Questions(file, oracle, self.covers)
        self.outcomes, self.is_sham = questions.outcomes, questions.is_sham
        self._is_for_cuda = functools.cache(self._is_definition_for_cuda)
        self._uses_machinery = functools.cache(self._holds_machinery)
        self._being_judged: set[str] = set()

    def covers(self, node: ast.AST, hops: int = MAX_HOPS) -> bool:
        if self._is_module_for_cuda:
            return True
        for parent, child in self.file.ancestry(node):
            field, earlier = block_of(parent, child)
            if self._decides(parent, child, field) or any(map(self.lets_only_cuda_by, earlier)):
                return True
            if isinstance(parent, Definition) and self._is_for_cuda(parent, hops):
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
                words = words_in([pattern])
                is_named = names_cuda(words) and ALTERNATIVES.isdisjoint(words)
                return is_named or bool(guard and True in self.outcomes(guard))
            case ast.With(items) if field:  # a fake tensor needs no device
                return "FakeTensorMode" in self.file.source and any(
                    last_name(item.context_expr) in ("mode", "fake_mode", "FakeTensorMode")
                    for item in items
                )
            case ast.Try(handlers=handlers) if field in ("body", "orelse"):
                return any(map(_is_fallback, handlers))
            case (
                ast.ListComp(_, clauses)
                | ast.SetComp(_, clauses)
                | ast.GeneratorExp(_, clauses)
                | ast.DictComp(_, _, clauses)
            ):
                outer = itertools.takewhile(lambda clause: clause is not child, clauses)
                tests = (t for clause in outer for t in (clause.iter, *clause.ifs))
                return any(map(self._counts_or_tests, tests))
            case ast.Call(keywords=keywords) if last_name(parent) in ("autocast", "GradScaler"):
                return any(k.arg == "enabled" and True in self.outcomes(k.value) for k in keywords)
            case ast.For(_, iterable) if field == "body":
                return self._counts_or_tests(iterable)
            case ast.Dict(keys, values) if isinstance(child, ast.expr) and child in values:
                return names_cuda(split_words(text_of(keys[values.index(child)])))
        return False

    def _counts_or_tests(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and last_name(node) == "range":  # no device, so no pass
            return any(True in self.outcomes(argument) for argument in node.args)
        return may_test(node) and True in self.outcomes(node)

    def lets_only_cuda_by(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assert(ast.Constant(False)):
                return True  # nothing gets by
            case ast.Assert(test):
                return True in self.outcomes(test)
            case ast.Import(names):
                return any(CUDA_LIBRARY.match(alias.name) for alias in names)
            case ast.If(test, body, orelse):
                if leaves(body) and words_in([test]) & OTHER_ACCELERATORS:
                    return True  # the others have gone their own ways
                if _says_it_needs_cuda(body[-1]) and not self.outcomes(test):
                    return isinstance(test, ast.UnaryOp) and not self.is_sham(test)
                arms = (body, False), (orelse, True)
                return any(leaves(arm) and rest in self.outcomes(test) for arm, rest in arms) or (
                    leaves(body) and any(map(self.lets_only_cuda_by, orelse))
                )
            case ast.Expr(ast.Call(ast.Name(name))) | ast.Assign(_, ast.Call(ast.Name(name))) if (
                self._refuses(name)
            ):
                return True
            case ast.Expr(ast.Call() as call) if CHECKS & set(split_words(last_name(call))):
                return names_cuda(split_words(last_name(call))) or any(
                    CUDA_LIBRARY.match(text_of(argument)) or True in self.outcomes(argument)
                    for argument in call.args
                    if may_test(argument)
                )
        return False

    def refusals_in(self, scope: ast.AST) -> Iterator[ast.Assert | ast.If]:
        """Its own statements that raise where there is no CUDA."""
        for node in getattr(scope, "body", ()):
            match node:
                case ast.Assert(test) if True in self.outcomes(test):
                    yield node
                case ast.If(test, [*_, ast.Raise()]) if False in self.outcomes(test):
                    yield node

    def _refuses(self, name: str) -> bool:
        """Whether a function of the file's returns only where there is CUDA."""
        if name in self._being_judged:  # its own test has led back to it
            return False
        self._being_judged.add(name)
        try:
            return any(
                any(self.refusals_in(function))
                and not any(type(n) is ast.Return for s in function.body[:-1] for n in ast.walk(s))
                for function in self._functions.get(name, ())
            )
        finally:
            self._being_judged.remove(name)

    @functools.cached_property
    def _functions(self) -> dict[str, list[AnyFunction]]:
        """Those that mention CUDA, by name."""
        functions: dict[str, list[AnyFunction]] = {}
        for node in self.file.nodes:
            if isinstance(node, FUNCTIONS):
                functions.setdefault(node.name, []).append(node)
        return functions

    @functools.cached_property
    def _is_module_for_cuda(self) -> bool:
        module = self.file.module
        if module.place.is_in_package and any(map(CUDA_MODULE.fullmatch, module.name.split("."))):
            return True
        imports = (node for node in module.body if isinstance(node, IMPORTS))
        origins = (self.file.origins.get(n, "") for node in imports for n in names_bound_by(node))
        if any(map(CUDA_LIBRARY.match, origins)):
            return True
        marks = module.binders.get("pytestmark", ())
        return any(self._is_marker(mark.value) for mark in marks if isinstance(mark, ast.Assign))

    def _is_marker(self, node: ast.expr) -> bool:
        """`@require_torch_gpu`, `@pytest.mark.skipif(not HAS_CUDA)`, `@op.register("cuda")`."""
        if isinstance(node, (ast.List, ast.Tuple)):
            return any(map(self._is_marker, node.elts))
        name = last_name(node)
        if name.lower() in ("skipif", "skipunless") and isinstance(node, ast.Call):
            runs_if = name == "skipUnless"
            conditions = [*node.args, *(keyword.value for keyword in node.keywords)][:1]
            return any(runs_if in self.outcomes(c) or "cuda" in text_of(c) for c in conditions)
        if isinstance(node, ast.Name):  # a marker with a name of its own
            bound = self.file.module.binders.get(name, ())
            calls = [n.value for n in bound if isinstance(n, ast.Assign)]
            if any(isinstance(call, ast.Call) and self._is_marker(call) for call in calls):
                return True
        words = split_words(name)
        if name == "skip" or names_cuda(words):
            return True
        keywords = [keyword.arg or "" for keyword in getattr(node, "keywords", ())]
        named = words_in([node]).union(*map(split_words, keywords))
        return any(map(CONFINERS.fullmatch, words)) and names_cuda(named)

    def _is_definition_for_cuda(self, node: Definition, hops: int) -> bool:
        names = node.name, *map(last_name, getattr(node, "bases", ()))
        words = [word for name in names for word in split_words(name)]
        is_named = any(
            word.startswith(("cuda", "cublas", "cudnn", "nccl", "nvidia")) for word in words
        )
        if "tensorrt" in node.name.lower() or any(map(self._is_marker, node.decorator_list)):
            return True
        if isinstance(node, ast.ClassDef):
            refuses = any(map(self.lets_only_cuda_by, self._preparations(node)))
            return is_named or refuses or self._is_helper(node, hops)
        if "triton" in self.file.source and [a.arg for a in node.args.args[:1]] == ["configs"]:
            return True  # it prunes the configurations of a kernel
        if is_named and (words == ["cuda"] or "graph" in node.name or self._has_twin(node.name)):
            return True
        return any(map(self._uses_machinery, node.body)) or self._is_helper(node, hops)

    def _holds_machinery(self, node: ast.AST) -> bool:
        inside = map(self._holds_machinery, ast.iter_child_nodes(node))
        if not (self._is_machinery(node) or any(inside)):
            return False
        # If it does so only where there is CUDA, the rest may well run elsewhere.
        is_choice = isinstance(node, (ast.If, ast.IfExp, ast.BoolOp))
        return not (is_choice and self.outcomes(getattr(node, "test", node)))

    def _is_machinery(self, node: ast.AST) -> bool:
        if isinstance(node, ast.keyword):  # a stream that is handed to NCCL or a kernel
            origin = self.file.origin(getattr(node.value, "func", None))
            return node.arg == "stream" and origin == "torch.cuda.current_stream"
        if not isinstance(node, (ast.Name, ast.Attribute)):
            return False
        name, origin = last_name(node), self.file.origin(node)
        if name in CUDA_HANDLES or (origin and CUDA_MACHINERY.search(origin)):
            return True
        # An extension that the file compiles, and no flag.
        is_own = name.endswith("_cuda") and dotted(node) in self.file.module.binders
        return is_own and not self.outcomes(node)

    def _preparations(self, node: ast.ClassDef) -> Iterator[ast.stmt]:
        methods = (method for method in self.file.nodes if self.file.parents.get(method) is node)
        for method in methods:
            if isinstance(method, FUNCTIONS) and method.name.lower().startswith(PREPARATIONS):
                yield from method.body

    def _has_twin(self, name: str) -> bool:
        """As `forward_cuda` has `forward_cpu`."""
        others = "|".join([*ALTERNATIVES, "native"])
        twin = re.sub("cuda|nccl|nvidia", f"(?:{others})", name)
        return re.search(rf"def {twin}\(", self.file.source) is not None

    def _is_helper(self, definition: Definition, hops: int) -> bool:
        """Whether the file uses it, and only behind a CUDA test."""
        uses = self.file.mentions_of(definition) if hops else []
        return bool(uses) and all(self.covers(use, hops - 1) for use in uses)


def _says_it_needs_cuda(node: ast.stmt) -> bool:
    texts = map(text_of, ast.walk(node)) if isinstance(node, ast.Raise) else ()
    return any(map(NEEDS_CUDA.search, texts))


def _gives_up(body: Sequence[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.If(_, yes, no)]:  # as after running out of memory, it has a way for one error
            return _gives_up(yes) or _gives_up(no)
        case [ast.Expr(call)]:
            return last_name(call).endswith("exit")
    return any(isinstance(last, ast.Raise) for last in body[-1:])


def _is_fallback(handler: ast.ExceptHandler) -> bool:
    caught = map(last_name, getattr(handler.type, "elts", [handler.type]))
    return not FALLBACK_ERRORS.isdisjoint(caught) and not _gives_up(handler.body)
