"""Adds the steps for what a call or an assignment does to the driver, devices and processes."""

import ast
import re

from ..calls import row_for
from ..calls.spellings import BACKEND_POSITIONS, FACTORIES, VISIBILITY
from ..calls.torch import DRIVER_COUNT
from ..source_files import last_name
from ..source_files.syntax import argument, key_of, line_of, text_of
from . import spelling
from .conditions import assume
from .scope import Scope
from .summary import CALLED, Context, Kind

MOVE = "torch.Tensor.cuda"  # the row for any way of putting a tensor on the device

METHOD_KEYWORDS = {"device", "non_blocking", "memory_format", None}  # those of `.cuda()`
UNSET, RESTORED = "<unset>", "<restored>"
PROCESSES = r"(?:torch\.)?multiprocessing\.(?:get_context\.\(\w*\)\.|pool\.)?"
POOL, PROCESS = re.compile(f"{PROCESSES}Pool"), re.compile(f"{PROCESSES}Process")
TASK = re.compile(rf"({PROCESSES}Pool|.*\.ProcessPoolExecutor)\.\(\)\.\w*(?:map|apply|submit)\w*")
RUNNERS = "fire.Fire", "typer.run", "absl.app.run"  # they call the function that they are given
LAUNCHERS = "subprocess.", "os.system", "os.exec", "os.popen", "os.spawn"


def is_cuda_method(call: ast.Call, scope: Scope) -> bool:
    """Return True for `x.cuda()`, and False for another library's function of that name."""
    if getattr(call.func, "attr", "") != "cuda" or {k.arg for k in call.keywords} - METHOD_KEYWORDS:
        return False
    root = ast.unparse(call.func).partition(".")[0]
    return root == "torch" or scope.origin(ast.Name(root)) != root


def _on_cuda(node: ast.expr, context: Context, scope: Scope, hops: int = 4) -> Context | None:
    """Return the context in which an expression is plainly a CUDA device, or else None."""
    match node := scope.assigned(node):
        case ast.JoinedStr([first, *_]) | ast.Call(ast.Attribute(_, "device"), [first, *_]) if hops:
            return _on_cuda(first, context, scope, hops - 1)  # a variable can be made from itself
        case ast.IfExp(test, body) if hops:
            return _on_cuda(body, assume(test, True, context, scope), scope, hops - 1)
    return context if text_of(node).partition(":")[0] == "cuda" else None


def _placement(call: ast.Call, callee: str, context: Context, scope: Scope) -> None:
    name = last_name(call)
    is_factory = callee.startswith("torch.") and name.removesuffix("_like") in FACTORIES
    device = argument(call, None if is_factory else 0, "device")
    if is_cuda_method(call, scope):
        scope.add(Kind.START, ".cuda()", line_of(call), context, MOVE)
    elif device and (is_factory or name == "to"):
        if on_cuda := _on_cuda(device, context, scope):
            shown = callee if is_factory else ".to"
            scope.add(Kind.START, f"{shown}() on CUDA", line_of(call), on_cuda, MOVE)
        elif spelling.DEVICE.fullmatch(key_of(device)):
            scope.add(Kind.PLACE, "", line_of(call), context)


def _framework(call: ast.Call, callee: str, context: Context, scope: Scope) -> None:
    row, line = row_for(callee.replace(CALLED, "__call__")), line_of(call)
    if callee in BACKEND_POSITIONS:
        backend = argument(call, BACKEND_POSITIONS[callee], "backend")
        if "nccl" in (text_of(backend) or key_of(backend)).lower():
            scope.add(Kind.START, f"{callee}() with NCCL", line, context, DRIVER_COUNT)
    elif row and row.role == "counts":
        scope.add(Kind.COUNT, callee, line, context)
    elif row and not row.is_harmless and not (row.name.endswith("*") and CALLED in callee):
        device = argument(call, 0, "device_type", "device") if row.takes_device_type else None
        enabled = argument(call, 0 if ".cuda.amp." in callee else None, "enabled")
        on_cuda = _on_cuda(device, context, scope) if device else context
        if on_cuda and getattr(enabled, "value", True) is not False:
            scope.add(Kind.START, f"{callee.removesuffix('.()')}()", line, on_cuda, row.name)


def _processes(call: ast.Call, callee: str, context: Context, scope: Scope) -> None:
    line, first = line_of(call), argument(call, 0, "method", "fn", "func")
    if callee in RUNNERS:
        scope.add(Kind.CALL, scope.origin(first), line, context)
    elif callee.startswith(LAUNCHERS):
        scope.add(Kind.LAUNCH, callee, line, context)
    elif callee.endswith("multiprocessing.set_start_method"):
        scope.add(Kind.METHOD, callee, line, context, text_of(first))
    elif POOL.fullmatch(callee):
        scope.add(Kind.POOL, callee, line, context, callee)
    elif PROCESS.fullmatch(callee):
        scope.add(Kind.TASK, scope.origin(argument(call, 1, "target")), line, context, callee)
    elif callee == "torch.multiprocessing.spawn":
        scope.add(Kind.TASK, scope.origin(first), line, context, "(spawn)")
    elif pool := TASK.fullmatch(callee):
        has_context = "mp_context" in ast.unparse(scope.assigned(getattr(call.func, "value", call)))
        scope.add(Kind.TASK, scope.origin(first), line, context, "()" if has_context else pool[1])


def write(name: str, value: ast.expr | None, line: int, context: Context, scope: Scope) -> None:
    """Add the step for a change to an environment variable, if it is one that chooses devices."""
    if name in VISIBILITY:
        text = ast.unparse(scope.assigned(value)) if value else UNSET
        is_saved = value and name in map(text_of, scope.sources(value))
        scope.add(Kind.WRITE, name, line, context, RESTORED if is_saved else text)


def _environment(call: ast.Call, method: str, context: Context, scope: Scope) -> None:
    line, first = line_of(call), argument(call, 0)
    is_set = any(step.name == text_of(first) for step in scope.body.steps)
    if method == "pop" or (method == "setdefault" and not is_set):
        write(text_of(first), None if method == "pop" else argument(call, 1), line, context, scope)
    elif method == "update" and first and not isinstance(first, ast.Dict):  # as of a saved copy
        for name in VISIBILITY:
            scope.add(Kind.WRITE, name, line, context, RESTORED)
    elif method == "update":
        table = first if isinstance(first, ast.Dict) else ast.Dict([], [])
        pairs = zip(map(text_of, table.keys), table.values, strict=True)
        for name, value in (*pairs, *((k.arg or "", k.value) for k in call.keywords)):
            write(name, value, line, context, scope)


def of_call(call: ast.Call, callee: str, context: Context, scope: Scope) -> None:
    """Add the steps for what a call does. `callee` is the origin of its function."""
    if call.keywords or callee.endswith((".to", ".cuda")):
        _placement(call, callee, context, scope)
    if callee.endswith(".cache_clear"):
        scope.add(Kind.CLEAR, callee, call.lineno, context)
    elif callee.startswith("os.environ."):
        _environment(call, last_name(call), context, scope)
    elif callee[0].isalpha() and not callee.startswith("builtins."):
        _framework(call, callee, context, scope)
        _processes(call, callee, context, scope)
