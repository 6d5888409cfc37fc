"""A top-level function or class that has not been parsed, and the parts of it that run at import.

Most definitions run nothing but their decorators, the hooks of their bases, and a few plain values.
Those are picked out of the text. A definition that holds anything else has to be parsed.
"""

import ast
import functools
import re
from typing import NamedTuple

from ...hardware.vendors import BUILT_IN
from ...source.loader import UnreadableError, parse
from .strings import SHORT_STRING

BEGINS = r"[^ \n#)\]}]"  # a statement, as the first character of a line
_STRING = rf"(?<![fF]){SHORT_STRING}"
_TUPLE = rf"(?:(?<=[=\[])|(?<=[=,] ))\((?:[^()#'\"]|{_STRING})*\)"  # `=(1, 2)`, but not `=f(1, 2)`
_DEFAULT = r"=(?! ?(?!torch\.|np\.)[a-z_]\w*\.)"  # not `=config.device`, which may be a property
_PLAIN = r"[^()#'\"=]*"
# With no call among its defaults and annotations, a signature does nothing at import.
IDLE_SIGNATURE = re.compile(
    rf"\({_PLAIN}(?:(?:{_DEFAULT}|{_STRING}|#[^\n]*\n|{_TUPLE}){_PLAIN})*\)"
    r"(?: -> [^()\n]*[^(),\n])?:[^(\n]*(?:\n|\Z)"
)
# After its name: `(Base, nn.Module):`
CLASS_HEADER = re.compile(r"(?:\(([\w.,\s]*)\))?:(?: \.\.\.| pass)? *(?:#[^\n]*)?(?=\n|\Z)")
INDENT = re.compile(r"\n( +)[^ \n#]")
_LONG_STRING = r'r?"""[^"]*(?:"(?!"")[^"]*)*"""'
_FILLER = r"[\s\d.,:()\[\]{}-]*"
_TOKEN = rf"{SHORT_STRING}|{_LONG_STRING}|None|True|False|(?<=\d)e|\b(?!\d)\w+=|#[^\n]*(?![^\n])"
# `[1e-3, "a", None]`, or the arguments `"a", size=2)`
LITERAL = re.compile(rf"{_FILLER}(?:(?:{_TOKEN}){_FILLER})*")
# `f(1)` but not `f(1)(2)`. The second group runs to the end, past the bracket.
ONE_CALL = re.compile(r"([\w.]+)\((?!.*\)\s*[(\[])(.*)", re.DOTALL)
DEVICE = re.compile(rf"['\"](?:{'|'.join(vendor.kind for vendor in BUILT_IN)})\b")
LISTING = {ast.Name, ast.Load, ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict}
HOOK = "__init_subclass__"


def rest_of_statement(indent: str) -> str:
    return rf"[^\n]*(?:\n(?!{indent}{BEGINS})[^\n]*)*(?![^\n])"


@functools.cache
def _members(indent: str) -> re.Pattern[str]:
    """Its groups are a decorator, a value, and the start of anything else that may act."""
    rest = rest_of_statement(indent)
    idle = (
        rf"(?:async )?def \w+{IDLE_SIGNATURE.pattern}|@\w+\.(?:setter|deleter)\n"
        rf"|(?:{_LONG_STRING}|pass|\.\.\.)(?![^\n])"
    )
    assignment = rf"\w+(?: ?=|:(?:[^\n(=#'\"]|{_STRING})*(?:=|(?![^\n#])))"  # or only `x: int`
    return re.compile(
        rf"\n{indent}(?={BEGINS})(?!{idle})(?:@({rest})|{assignment}({rest})|({BEGINS}))"
    )


class Part(NamedTuple):
    node: ast.expr
    names: tuple[str, ...]  # all that it reads: `a` and `a.b` for `a.b.c`
    only_lists: bool  # it puts names and constants into containers, and does no more
    call: str = ""  # for a decorator that is a call with only data, of which `node` is the callee


@functools.lru_cache(maxsize=1 << 12)
def parse_part(text: str) -> Part | None:
    try:
        [statement] = parse(f"({text}\n)").body
    except (UnreadableError, ValueError):
        return None
    if not isinstance(statement, ast.Expr) or ":=" in text:
        return None
    nodes = list(ast.walk(statement.value))
    names = [node.id for node in nodes if type(node) is ast.Name]
    attributes = (node for node in nodes if type(node) is ast.Attribute)
    names += [f"{a.value.id}.{a.attr}" for a in attributes if type(a.value) is ast.Name]
    return Part(statement.value, tuple(names), LISTING.issuperset(map(type, nodes)))


@functools.lru_cache(maxsize=1 << 14)
def _is_data(text: str) -> bool:
    """Whether it is a literal that names no device, so that it can make nothing happen."""
    return LITERAL.fullmatch(text) is not None and not DEVICE.search(text)


@functools.lru_cache(maxsize=1 << 12)
def _decorator(text: str) -> Part | None:
    call = ONE_CALL.fullmatch(text)
    if call and _is_data(call[2]) and (callee := parse_part(call[1])):
        return callee._replace(call=text)
    return parse_part(text)


class Parts(NamedTuple):
    decorators: list[tuple[Part, bool]]  # with whether it is on the class itself
    values: list[Part]


class Folded(ast.stmt):
    """It stands in a module's tree until the outline is asked to unfold it."""

    col_offset = 0

    def __init__(self, text: str, head: re.Match[str], end: int, first_line: int) -> None:
        """`head` has matched the decorators, the keyword and the name. `text` is what it read."""
        self.name: str = head["name"]
        self.is_class = head["keyword"] == "class"
        self.span = head.start() + 1, end
        self.head_end = head.end()
        self.first_line = first_line
        self._text, self._decorators = text, head["decorators"]
        self._header = (CLASS_HEADER if self.is_class else IDLE_SIGNATURE).match(
            text, self.head_end, end
        )

    @property
    def bases(self) -> list[str]:
        listed = self._header[1] if self.is_class and self._header else None
        return listed.replace(",", " ").split() if listed else []

    @property
    def only_inherits(self) -> bool:
        """Whether it is a class that adds nothing to what making a subclass runs."""
        return self.is_class and bool(self._header) and self._text.find(HOOK, *self.span) < 0

    def parts(self) -> Parts | None:
        """Besides the bases. None if more than these may run when it is defined."""
        if self._header is None:
            return None
        decorators = list(map(_decorator, f"\n{self._decorators}".split("\n@")[1:]))
        parts = Parts([(part, self.is_class) for part in decorators if part], [])
        start, end = self._header.end(), self.span[1]
        if indent := self.is_class and INDENT.search(self._text, start, end):
            members = dict.fromkeys(_members(indent[1]).findall(self._text, start, end))
            for decorator, value, other in members:
                if other:
                    return None
                if decorator or not _is_data(value):
                    part = _decorator(decorator) if decorator else parse_part(value)
                    if part is None or any(self._binds(name, indent[1]) for name in part.names):
                        return None
                    if decorator:
                        parts.decorators.append((part, False))
                    else:
                        parts.values.append(part)
        return parts if all(decorators) else None

    def _binds(self, name: str, indent: str) -> bool:
        """Whether the name may mean something else inside the class than it does outside."""
        find = self._text.find
        return max(find(f"def {name}(", *self.span), find(f"\n{indent}{name}", *self.span)) >= 0
