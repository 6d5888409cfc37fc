"""Finds "cuda" where it is used as a device, and "nccl" where it is used as a backend."""

import ast
import re

from ...calls.portability import NAMES_A_DEVICE, NAMES_NO_DEVICE, SETS_PRECISION
from ...rules import hardcoded_backend, hardcoded_device
from ...source_files import last_name
from ...source_files.syntax import key_of, text_of
from .. import spelling
from ..conditions import any_of, join
from ..fixes.edits import ACCELERATOR_DEVICE, ACCELERATOR_TYPE, Edit, Fix, helper
from ..scope import Scope, Site
from ..summary import Guard, Use, is_followed
from . import values

CUDA = re.compile(r"cuda(?::[\d%{].*|:)?")
ONLY_LOOKED_AT = ast.Compare, ast.Attribute, ast.List, ast.Tuple, ast.Set, ast.Dict


def _is_used(value: ast.expr, role: re.Pattern[str], scope: Scope) -> bool:
    """Return True if the value is plainly used as a device, or as a backend."""
    call = values.call_of(value, scope)
    if call and scope.origin(call.func).startswith(NAMES_NO_DEVICE):
        return False
    if any(values.is_placed(one, scope) for one in (value, *values.reads_of(value, scope))):
        return True
    if last_name(call) in NAMES_A_DEVICE | SETS_PRECISION:
        return True
    is_made = scope.origin(value) == "torch.device.()"
    is_kept = is_made and not isinstance(scope.parents[value], ONLY_LOOKED_AT)
    holder = values.assigned_name(value, scope)
    return is_kept or (bool(role.fullmatch(holder)) and not re.match("(?i)nccl_|cuda_", holder))


def _guard_of(name: str, scope: Scope) -> Guard:
    """Return whether a variable is replaced where there is no CUDA, or is not read there."""
    later = (b for binding in scope.history.get(name, [])[1:] for b in binding.context.block)
    reads = scope.reads.get(name, ())
    guards = (c.guard for n, c in reads if not isinstance(scope.parents[n], ast.Compare))
    return any_of(scope.is_function and join(True, guards), *(b.lacks_cuda for b in later))


def _default_of(node: ast.expr, value: ast.expr, scope: Scope) -> str:
    """Return the parameter or the field whose default this is, also in `kwargs.get()`."""
    for parent in scope.ancestors(node):
        match parent, getattr(scope.node, "args", None):
            case ast.Call(ast.Attribute(ast.Name(table))), ast.arguments(kwarg=ast.arg(name)):
                if table == name:
                    return key_of(parent)
    is_default = scope.class_name or isinstance(scope.parents[value], ast.arguments)
    return values.variable_of(value, scope) if is_default else ""


def _device_edit(node: ast.expr, is_loaded: bool, scope: Scope) -> Edit | None:
    source, parent = scope.notes.source, scope.parents[node]
    literal = parent if isinstance(parent, ast.JoinedStr) else node
    match text_of(node), parent:
        case ("cuda:", ast.JoinedStr([_, ast.FormattedValue(index)])) | (
            "cuda",
            ast.Call(ast.Attribute(_, "device"), [_, index], []),
        ) if isinstance(parent, ast.expr):
            if scope.origin(index) == "torch.cuda.current_device.()":
                text = ACCELERATOR_DEVICE if literal is node else f"str({ACCELERATOR_DEVICE})"
                return source.replace(parent, text) if scope.is_function else None
            if is_loaded:  # torch cannot load onto "cpu:1"
                device = helper("accelerator_device", ast.unparse(index))
                return source.replace(parent, f"str({device})")
    if text_of(literal) == "cuda":
        return source.replace(node, ACCELERATOR_TYPE)
    written = source.between(source.start(literal), source.end(literal))
    if is_loaded or not (parts := re.fullmatch(r"[fF]?(['\"])cuda(:.*)", written)):
        return None
    if literal is node and re.search("[%{]", written):  # a template, which is filled in afterwards
        return source.replace(node, f"({ACCELERATOR_TYPE} + {parts[1]}{parts[2]})")
    return source.replace(literal, f"f{parts[1]}{{{ACCELERATOR_TYPE}}}{parts[2]}")


def _use(site: Site, value: ast.expr, is_device: bool) -> Use:
    node, scope, source = site.node, site.scope, site.scope.notes.source
    call, wording = values.call_of(value, scope), hardcoded_device.LITERAL
    edit = _device_edit(node, last_name(call) == "load", scope)
    if not is_device:
        wording = hardcoded_backend.LITERAL
        edit = source.replace(node, helper("distributed_backend"))
    elif call and text_of(value) == "cuda" and (tensor := values.other_operand(call, scope)):
        fix = Fix((source.replace(node, f"{tensor}.device"),))
        return site.use(wording._replace(help=hardcoded_device.FOLLOW.format(tensor)), fix)
    elif last_name(call) in SETS_PRECISION:
        wording = wording._replace(breaks=hardcoded_device.IS_IGNORED)
    is_safe, is_used_at_once = values.is_sure_to_fail(value, scope), values.is_placed(value, scope)
    return site.use(wording, edit and Fix((edit,), is_safe, is_used_at_once))


def find(site: Site) -> Use | None:
    node, scope = site.node, site.scope
    is_device = bool(CUDA.fullmatch(text_of(node)))
    is_backend = "nccl" in (text_of(node).lower(), getattr(node, "attr", "").lower())
    if not is_device and (not is_backend or isinstance(scope.parents[node], ast.JoinedStr)):
        return None
    value, passed_to = values.enclosing_value(node, scope), None
    if not _is_used(value, spelling.DEVICE if is_device else spelling.BACKEND, scope):
        call = values.call_of(value, scope)
        if not call or node not in call.args or not is_followed(callee := scope.origin(call.func)):
            return None
        passed_to = callee, call.args.index(node)
    if variable := values.variable_of(value, scope):
        guard = any_of(site.context.guard, _guard_of(variable, scope))
        site = site._replace(context=site.context._replace(guard=guard))
    default_of = _default_of(node, value, scope)
    return _use(site, value, is_device)._replace(default_of=default_of, passed_to=passed_to)
