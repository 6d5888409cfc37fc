"""A module's syntax tree, less what is parsed only when it is reached.

Top-level definitions are folded, and the bodies of other functions are cut out. Those are most of
the source, and few run at import. They are found by indentation, which a bracket can mislead. So
the result is checked, and the text is parsed whole if it is wrong.
"""

import ast
import functools
import re
from collections.abc import Iterable
from typing import TypeVar

from ...source.loader import UnreadableError, parse
from .folded import BEGINS, IDLE_SIGNATURE, Folded, rest_of_statement
from .strings import with_strings_on_one_line
from .syntax import COMPOUND, AnyFunction, Definition, nested_statements

Function = TypeVar("Function", bound=AnyFunction)

HEAD = re.compile(
    r"\n(?:(?P<indent> +)def \w+"
    rf"|(?P<decorators>(?:@{rest_of_statement('')}\n)*)(?P<keyword>class|def) (?P<name>\w+))"
)


@functools.cache
def _dedent(indent: int) -> re.Pattern[str]:
    spaces = f" {{0,{indent}}}" * bool(indent)
    return re.compile(rf"\n{spaces}{BEGINS}")


def _function_lines(body: Iterable[ast.stmt]) -> set[int]:
    lines = set()
    for node in body:
        if type(node) is ast.FunctionDef:
            lines.add(node.lineno)
        elif type(node) is ast.ClassDef:
            lines |= _function_lines(node.body)
        elif isinstance(node, COMPOUND):
            inner = nested_statements([node])
            lines |= _function_lines(n for n in inner if not isinstance(n, COMPOUND))
    return lines


class Outline:
    def __init__(self, text: str, tree: ast.Module | None = None) -> None:
        """`tree` is the whole file's, where that is at hand."""
        self._text = text
        self._cuts: dict[int, tuple[int, int]] = {}  # by line: where the text starts and ends
        self._parsed: dict[int, ast.stmt] = {}
        if tree or "\t" in text or "\f" in text:
            self.tree = tree or parse(text)
        else:
            self._plain = with_strings_on_one_line(text)
            self.tree = self._parse_without_bodies(0, len(text), 1) or parse(text)

    def unfold(self, node: Folded) -> Definition:
        """A function whole, or a class without the bodies of its methods."""
        line = node.first_line
        if line not in self._parsed:
            tree = node.is_class and self._parse_without_bodies(*node.span, line, node.head_end)
            self._parsed[line] = _only(tree.body, line) if tree else self._parse(line, *node.span)
        found = self._parsed[line]
        assert isinstance(found, Definition)
        return found

    def whole(self, function: Function) -> Function:
        line = function.lineno
        if line not in self._cuts:
            return function
        if line not in self._parsed:
            self._parsed[line] = self._parse(line, *self._cuts[line])
        found = self._parsed[line]
        assert isinstance(found, type(function))
        found.decorator_list = function.decorator_list
        return found

    def opened(self, node: ast.AST) -> ast.AST:
        """Any node, with its own children in place."""
        if isinstance(node, Folded):
            return self.unfold(node)
        return self.whole(node) if isinstance(node, ast.FunctionDef) else node

    def lines_of(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        """Its first and last. In the tree, it may end at a function that was cut short."""
        decorators = getattr(node, "decorator_list", None)
        first = decorators[0].lineno if decorators else getattr(node, "first_line", node.lineno)
        last = node.end_lineno or node.lineno
        cut = self._cuts.get(last)
        return first, last + (self._text.count("\n", *cut) if cut else 0)

    def _parse(self, line: int, start: int, end: int) -> ast.stmt:
        text = self._text[start:end]
        if text[0] != " ":
            return _only(parse("\n" * (line - 1) + text).body, line)
        block, *rest = parse("if 1:" + "\n" * (line - 1) + text).body
        return _only([*getattr(block, "body", ()), *rest], line)

    def _end(self, start: int, indent: int, limit: int) -> int:
        """Of the block that `start` is in."""
        while dedent := _dedent(indent).search(self._plain, start, limit):
            start = dedent.end()
            if self._plain[dedent.start() - 1] != "\\":
                return dedent.start()
        return limit

    def _parse_without_bodies(
        self, kept: int, limit: int, line: int, position: int = 0
    ) -> ast.Module | None:
        """Of the text from `kept`, which is on `line`. Cutting starts at `position`."""
        text, plain, pieces = self._text, self._plain, ["\n" * (line - 1)]
        cuts: dict[int, tuple[int, int]] = {}
        folds: dict[int, Folded] = {}
        while head := HEAD.search(plain, position, limit):
            start, name_end = head.start() + 1, head.end()
            position = self._end(name_end, len(head["indent"] or ""), limit)
            if head["indent"] and not IDLE_SIGNATURE.match(plain, name_end, position):
                continue
            line += text.count("\n", kept, start)
            length = text.count("\n", start, position)
            if head["indent"]:
                cuts[line] = start, position
                pieces += text[kept:name_end], "():pass", "\n" * length
            else:
                folds[line] = folded = Folded(plain, head, position, line)
                folded.lineno = line + text.count("\n", start, name_end)
                folded.end_lineno = line + length
                pieces += text[kept:start], "pass", "\n" * length
            kept, line = position, line + length
        try:
            tree = parse("".join([*pieces, text[kept:limit]]))
        except UnreadableError:
            return None
        tree.body = [folds.pop(n.lineno, n) if type(n) is ast.Pass else n for n in tree.body]
        if folds or (cuts and not cuts.keys() <= _function_lines(tree.body)):
            return None
        self._cuts |= cuts
        return tree


def _only(body: list[ast.stmt], line: int) -> ast.stmt:
    if len(body) != 1:
        raise UnreadableError("the end of this definition is unclear", line)
    return body[0]
