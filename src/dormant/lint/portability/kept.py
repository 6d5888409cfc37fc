"""Whether a definition or a name is for CUDA alone, by its own account."""

import ast

from ...calls.portability import NVIDIA_ATTRIBUTES, NVIDIA_FUNCTIONS, NVIDIA_LIBRARIES
from ..reading.syntax import FUNCTIONS, Definition, dotted, last_name, text_of
from ..tracing.machine import ASKED
from ..tracing.objects import Class, Function, Pending
from ..tracing.operators import truth
from ..tracing.scope import Scope
from ..tracing.values import (
    ANY_ARGUMENTS,
    UNKNOWN,
    Arguments,
    Const,
    Decorated,
    External,
    Value,
    options,
    unwrapped,
)
from . import spelling
from .answers import SKIPS
from .elsewhere import REFUSES, Elsewhere
from .file import File

TEST_FRAMEWORKS = ("pytest", "unittest")
PREPARATIONS = ("__init__", "setUp", "setUpClass", "setup_method", "setup_class")


def uses_nvidia(node: ast.AST, file: File) -> bool:
    """Whether it uses a library, a kernel or a handle that only NVIDIA's hardware has."""
    if isinstance(node, ast.keyword):  # a stream that is handed to NCCL or a kernel
        origin = file.origin(getattr(node.value, "func", None))
        return node.arg == "stream" and origin == "torch.cuda.current_stream"
    is_tested = isinstance(file.parents[node], (ast.Compare, ast.If, ast.UnaryOp, ast.BoolOp))
    if is_tested or not isinstance(node, (ast.Name, ast.Attribute)):
        return False
    if origin := file.origin(node):
        is_listed = NVIDIA_LIBRARIES.match(origin) or NVIDIA_FUNCTIONS.match(origin)
        return bool(is_listed) or spelling.NVIDIA_CODE.matches(origin)
    for binder in file.module.binders.get(dotted(node), ()):
        match getattr(binder, "value", None):
            case ast.Call(function) if NVIDIA_FUNCTIONS.match(file.origin(function)):
                return True
            case ast.Call(function, [name, *_]) if spelling.IMPORTING.is_in(last_name(function)):
                is_a_module = isinstance(file.parents[node], ast.Attribute)  # and not its flag
                return is_a_module and NVIDIA_LIBRARIES.match(text_of(name)) is not None
    return last_name(node) in NVIDIA_ATTRIBUTES


def _is_abstract(method: Value) -> bool:
    if not isinstance(method, Function) or not isinstance(method.node, FUNCTIONS):
        return False
    last = method.node.body[-1]
    return "abstractmethod" in method.marks or (
        isinstance(last, ast.Raise) and last_name(last.exc) == "NotImplementedError"
    )


def _speaks_for_cuda(node: ast.ClassDef, file: File, machine: Elsewhere) -> bool:
    """Whether it is CUDA's implementation of an interface, which other devices implement too."""
    if any(spelling.NVIDIA_CODE.matches(file.origin(base) or dotted(base)) for base in node.bases):
        return True
    scope = Scope(file.module)
    if not node.bases or (of := class_of(node, scope, machine)) is None:
        return False
    for method in (method for method in node.body if isinstance(method, FUNCTIONS)):
        asked = (base.scope.names.get(method.name) for base in of.lineage[1:])
        if any(_is_abstract(unwrapped(machine.resolve(m, scope, 0))) for m in asked if m):
            answer = machine.call(Function(method, of.scope), ANY_ARGUMENTS, scope, 0)
            if truth(machine.resolve(answer, scope, 0)) == Const(False, ASKED):
                return True
    return False


def class_of(node: ast.ClassDef, scope: Scope, machine: Elsewhere) -> Class | None:
    found = (unwrapped(option) for option in options(machine.lookup(node.name, scope, 0)))
    return next((one for one in found if isinstance(one, Class) and one.node is node), None)


def is_marked(node: Definition | ast.Module, scope: Scope, machine: Elsewhere) -> bool:
    """Whether a decorator keeps it for CUDA: it skips a test, or registers a kernel."""
    if isinstance(node, ast.Module):
        marks = [n.value for n in scope.module.binders.get("pytestmark", ()) if hasattr(n, "value")]
        decorators = [part for mark in marks for part in getattr(mark, "elts", [mark])]
    else:
        decorators = node.decorator_list
    return any(_is_marker(decorator, scope, machine) for decorator in decorators)


def _sets_precision(value: Value) -> bool:
    return isinstance(value, External) and ".amp." in value.name


def _is_marker(node: ast.expr, scope: Scope, machine: Elsewhere) -> bool:
    name = last_name(node)
    given = [*getattr(node, "args", ()), *(k.value for k in getattr(node, "keywords", ()))]
    is_named = any(spelling.CUDA.is_in(text_of(part) or dotted(part)) for part in given)
    if name == "skip" or (is_named and spelling.CHECK.is_in(name) and "skip" not in name.lower()):
        return True
    decorator = machine.evaluate(node, scope)
    if spelling.CUDA.is_in(name):
        return not all(map(_sets_precision, options(decorator)))
    result = machine.call(decorator, Arguments((Decorated(False),)), scope, 0)
    result = machine.resolve(result, scope, 0)
    if isinstance(result, Function) and machine.may_refuse(result):
        return machine.call(result, ANY_ARGUMENTS, scope, 0) is REFUSES
    return SKIPS in options(result) or result is REFUSES


def _is_fixture_for_cuda(name: str, file: File, machine: Elsewhere) -> bool:
    scope = Scope(file.module)
    fixture = machine.lookup(name, scope, 0)
    if not isinstance(fixture, Function):
        return spelling.answer_elsewhere(name) is False
    result = machine.call(fixture, ANY_ARGUMENTS, scope, 0)
    return (result.run(scope, 0) if isinstance(result, Pending) else result) is REFUSES


def _cannot_be_made(node: ast.ClassDef, file: File, machine: Elsewhere) -> bool:
    """Whether making an instance, or preparing its tests, raises for want of CUDA."""
    scope = Scope(file.module)
    if (of := class_of(node, scope, machine)) is None:
        return False
    methods = (c.scope.names.get(name) for c in of.lineage for name in PREPARATIONS)
    for method in (unwrapped(machine.resolve(m, scope, 0)) for m in methods if m):
        if isinstance(method, Function) and machine.may_refuse(method):
            arguments = Arguments((UNKNOWN,), is_complete=False)
            if machine.call(method, arguments, scope, 0) is REFUSES:
                return True
    return False


def is_kept_for_cuda(node: Definition, file: File, machine: Elsewhere) -> bool:
    if is_marked(node, Scope(file.module), machine):
        return True
    if isinstance(node, ast.ClassDef):
        return _speaks_for_cuda(node, file, machine) or _cannot_be_made(node, file, machine)
    if node.name.startswith("test") and file.imports(TEST_FRAMEWORKS):
        return any(_is_fixture_for_cuda(p.arg, file, machine) for p in node.args.args)
    return node.name == "cuda"  # as torch's `.cuda()`
