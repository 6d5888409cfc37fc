"""Goes through an expression in the order of evaluation, and notes each step and each site."""

import ast

from ..calls.portability import NVIDIA_FUNCTIONS, NVIDIA_LIBRARIES
from ..calls.spellings import PROPERTIES, SWITCHES
from ..source_files.syntax import key_of, line_of, text_of
from . import effects
from .conditions import assume, binding_of, enter, shows_cuda
from .scope import Binding, Scope
from .summary import CALLED, OWN, SPLAT, UNKNOWN, Branch, Context, Doubt, Kind, Step, is_followed

COUNT = f"torch.cuda.device_count.{CALLED}"
NAMES_CUDA = "cuda", "nccl", "NCCL", "torch.cuda."
SPELLED_SWITCHES = {name: name for name in SWITCHES} | {name.lower(): name for name in SWITCHES}


def arm(node: ast.stmt | ast.expr, number: int = 1, doubt: Doubt = Doubt.TESTED) -> Branch:
    return Branch((node.lineno, node.col_offset), number, doubt)


def _mention(node: ast.expr, context: Context, scope: Scope) -> str:
    """Note what it means to name this, whether or not it is called, and return its origin."""
    origin, root = scope.origin(node), node
    while isinstance(root, ast.Attribute):
        root = root.value
    if not isinstance(root, ast.Name):
        expression(root, context, scope)
    elif owner := scope.owner_of(root.id):
        owner.reads.setdefault(root.id, []).append((root, context))
    if origin.startswith(("torch.cuda.", "torch.load")) or origin.endswith((".is_cuda", ".NCCL")):
        scope.notes.sites.append(scope.site(node, context))
    for name in filter(origin.startswith, PROPERTIES):
        scope.add(Kind.START, name, node.lineno, context, PROPERTIES[name])
    return origin


def call(node: ast.Call, context: Context, scope: Scope) -> None:
    callee, given, kind = _mention(node.func, context, scope), node.args, Kind.CALL
    if callee == "functools.partial" and given:  # its function will get these arguments
        callee, given, kind = _mention(given[0], context, scope), given[1:], Kind.REFER
    if callee in ("builtins.isinstance", "builtins.issubclass", "builtins.super"):
        return  # they only name a class
    if scope.is_function and (NVIDIA_LIBRARIES.match(callee) or NVIDIA_FUNCTIONS.match(callee)):
        scope.nvidia.add(context.block)
    keywords = tuple(keyword.arg or SPLAT for keyword in node.keywords)
    for part in (*given, *(keyword.value for keyword in node.keywords)):
        # A generator that is handed to a call is taken to be consumed by it.
        walk = _children if isinstance(part, ast.GeneratorExp) else expression
        walk(part, context, scope)
    for name in filter(SWITCHES.__contains__, keywords):
        scope.body.switches.setdefault(name, node.lineno)
    scope.notes.called.add(last := callee.rpartition(".")[2])
    if last in ("cuda", "to") or "device" in keywords:
        scope.notes.sites.append(scope.site(node, context))
    if kind is Kind.CALL:
        effects.of_call(node, callee, context, scope)
    if callee != UNKNOWN and is_followed(callee):
        step = Step(kind, callee, line_of(node), context, in_class=scope.class_name)
        scope.body.steps.append(step._replace(positional=len(given), keywords=keywords))


def choose(test: ast.expr, context: Context, scope: Scope) -> tuple[Context, Context]:
    """Walk a test, and return the contexts of its two arms."""
    expression(test, context, scope)
    yes, no = assume(test, True, context, scope), assume(test, False, context, scope)
    if yes.guard != no.guard:
        scope.notes.choices.append(scope.site(test, context))
    return yes, no


def loop(target: ast.expr, items: ast.expr, context: Context, scope: Scope) -> Context:
    """Walk the head of a loop, and return the context of its body."""
    expression(items, context, scope)
    inside = enter(context, arm(items), shows_cuda(items, True, scope))
    assign(target, None, inside, scope, items)
    return inside


def _children(node: ast.AST, context: Context, scope: Scope) -> None:
    """Walk the expressions in a node, inside its `for` and `if` clauses if it has any."""
    for head in getattr(node, "generators", ()):
        context = loop(head.target, head.iter, context, scope)
        for test in head.ifs:
            expression(test, context, scope)
            context = assume(test, True, context, scope)
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.expr):
            expression(part, context, scope)


def expression(node: ast.AST, context: Context, scope: Scope) -> None:
    match node:
        case ast.Constant():
            if (text := text_of(node)).startswith(NAMES_CUDA):
                scope.notes.sites.append(scope.site(node, context))
            elif text in SPELLED_SWITCHES:
                scope.body.switches.setdefault(SPELLED_SWITCHES[text], node.lineno)
        case ast.Name() | ast.Attribute():
            origin = _mention(node, context, scope)
            scope.notes.summary.reads_arguments |= origin == "sys.argv"
            if origin == COUNT and isinstance(counted := scope.assigned(node), ast.Call):
                scope.add(Kind.REUSE, key_of(node), node.lineno, context, str(line_of(counted)))
            elif origin[0] != UNKNOWN and not origin.endswith(CALLED) and is_followed(origin):
                scope.add(Kind.REFER, origin, node.lineno, context)
        case ast.Call():
            call(node, context, scope)
        case ast.BoolOp(op, [*tests, last]):
            for test in tests:
                expression(test, context, scope)
                context = assume(test, isinstance(op, ast.And), context, scope)
            expression(last, context, scope)
        case ast.IfExp(test, body, orelse):
            for part, inside in zip((body, orelse), choose(test, context, scope), strict=True):
                expression(part, inside, scope)
        case ast.GeneratorExp() | ast.Lambda():
            _children(node, enter(context, arm(node, 0, Doubt.NEVER)), scope)
        case ast.NamedExpr(target, value):
            expression(value, context, scope)
            assign(target, value, context, scope)
        case _:
            if isinstance(node, (ast.Yield, ast.YieldFrom)):
                scope.body.is_lazy = "contextmanager" not in scope.body.decorators
            _children(node, context, scope)


def assign(
    target: ast.expr,
    node: ast.expr | None,
    context: Context,
    scope: Scope,
    of: ast.expr | None = None,
) -> None:
    """Bind a target to an expression, or else to some part `of` one."""
    match target:
        case ast.Name(name):
            is_from_parameter = scope.is_function and scope.is_from_parameter(node or of or target)
            held = binding_of(name, node, context, scope).value
            scope.bind(name, Binding(held, node or of, context, is_from_parameter))
        case ast.Tuple(parts) | ast.List(parts):
            values = node.elts if isinstance(node, ast.Tuple) else []
            for index, part in enumerate(parts):
                value = values[index] if len(values) == len(parts) else None
                assign(part, value, context, scope, node or of)
        case ast.Attribute(owner, name) if (origin := scope.origin(owner)).startswith(f"{OWN}."):
            key = f"{origin.removeprefix(f'{OWN}.').removesuffix(f'.{CALLED}')}.{name}"
            binding = binding_of(name, node, context, scope)
            scope.notes.attributes.setdefault(key, []).append(binding)
        case ast.Subscript(table, index):
            expression(target, context, scope)
            if scope.origin(table) == "os.environ":
                effects.write(text_of(scope.assigned(index)), node, target.lineno, context, scope)
