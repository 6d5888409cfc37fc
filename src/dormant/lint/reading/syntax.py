"""Small questions about syntax trees."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator

AnyFunction = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
IMPORTS = ast.Import, ast.ImportFrom
BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
CATCHERS = ("suppress", "raises", "assertRaises", "assertRaisesRegex")
COMPOUND = (
    *(ast.If, ast.For, ast.AsyncFor, ast.While, ast.With, ast.AsyncWith, ast.Match),
    *(ast.Try, getattr(ast, "TryStar", ast.Try)),
)


def nested_statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of one scope, at any depth."""
    for node in body:
        yield node
        if isinstance(node, COMPOUND):
            for field in ("body", "orelse", "finalbody"):
                yield from nested_statements(getattr(node, field, ()))
            for clause in getattr(node, "handlers", None) or getattr(node, "cases", ()):
                yield from nested_statements(clause.body)


def outer_functions(body: Iterable[ast.stmt]) -> Iterator[AnyFunction]:
    """Those that are not inside another."""
    for node in nested_statements(body):
        if isinstance(node, FUNCTIONS):
            yield node
        elif isinstance(node, ast.ClassDef):
            yield from outer_functions(node.body)


def parts_of(node: ast.AST, with_blocks: bool = True) -> list[ast.AST]:
    """Its children, less the marks of `Load` and `Store`."""
    parts: list[ast.AST] = []
    is_head = not with_blocks and isinstance(node, ast.stmt)
    for field in node._fields:
        if field == "ctx" or (is_head and field in BLOCKS):
            continue
        if type(value := getattr(node, field, None)) is list:
            parts += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST):
            parts.append(value)
    return parts


def _targets(node: ast.expr | None) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, (ast.Tuple, ast.List)):
        for element in node.elts:
            yield from _targets(element)


def names_bound_by(node: ast.stmt) -> list[str]:
    """Not counting the statements inside it."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.Import() | ast.ImportFrom():
            return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
        case ast.Assign():
            return [name for target in node.targets for name in _targets(target)]
        case ast.AnnAssign() | ast.AugAssign() | ast.For():
            return list(_targets(node.target))
        case ast.With():
            return [name for item in node.items for name in _targets(item.optional_vars)]
    return []


def names_changed_by(node: ast.stmt) -> list[str]:
    """The `a` of `a.b = c` and `a[b] = c`."""
    targets = node.targets if isinstance(node, ast.Assign) else ()
    owners = (t.value for t in targets if isinstance(t, (ast.Attribute, ast.Subscript)))
    return [owner.id for owner in owners if isinstance(owner, ast.Name)]


def imported_names(node: ast.AST) -> list[str]:
    """The dotted name of each thing that it imports. A relative one starts with a dot."""
    if isinstance(node, ast.ImportFrom):
        source = "." * node.level + (f"{node.module}." if node.module else "")
        return [source + alias.name for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def caught_by(handler: ast.ExceptHandler) -> set[str]:
    """The names of the exceptions. A bare `except` has an empty one."""
    return set(map(last_name, getattr(handler.type, "elts", [handler.type])))


def suppressed_by(item: ast.withitem) -> set[str]:
    """The names of the exceptions that a context catches."""
    call = item.context_expr
    if not isinstance(call, ast.Call) or last_name(call) not in CATCHERS:
        return set()
    return {last_name(one) for given in call.args for one in getattr(given, "elts", [given])} - {""}


def first_line(node: ast.stmt | ast.expr) -> int:
    decorators = getattr(node, "decorator_list", None)
    return decorators[0].lineno if decorators else node.lineno


def is_type_checking(test: ast.expr) -> bool:
    return (getattr(test, "id", None) or getattr(test, "attr", None)) == "TYPE_CHECKING"


def dotted(node: ast.expr) -> str:
    """`a.b.c` as it is written. Empty for any other expression."""
    if isinstance(node, ast.Attribute):
        return f"{owner}.{node.attr}" if (owner := dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST | None) -> str:
    """`c` for `c`, `a.b.c` and `a.b.c()`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", "") or getattr(node, "id", ""))


def text_of(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


@functools.cache
def split_words(name: str) -> tuple[str, ...]:
    return tuple(map(str.lower, re.findall(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*", name)))


def words_in(nodes: Iterable[ast.AST]) -> set[str]:
    """The lower-case words of the names and the short strings under these nodes."""
    parts = (part for node in nodes for part in ast.walk(node))
    names = (last_name(part) or text_of(part) for part in parts)
    return {word for name in names if " " not in name for word in split_words(name)}
