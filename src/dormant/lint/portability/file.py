"""The parts of a file that mention CUDA, with each node's parent and each name's origin."""

import ast
import bisect
import functools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...model.findings import Finding
from ...model.rule import Rule
from ..fixing.edits import Edit, Fix, Position
from ..reading.modules import Module
from ..reading.syntax import (
    FUNCTIONS,
    AnyFunction,
    Definition,
    dotted,
    last_name,
    nested_statements,
)

SCOPES = (*FUNCTIONS, ast.Lambda, ast.ClassDef, ast.Module)
# Their bodies are compiled, and cannot call an ordinary function.
COMPILERS = re.compile(r"(?:^|\.)(?:jit|script|script_method|export)$")
TRACERS = re.compile(r"(?:^|[._])compile$")
PAST_THE_END = sys.maxsize


class Hit(NamedTuple):
    finding: Finding
    fix: Fix | None


class File:
    def __init__(self, module: Module, words: Sequence[str]) -> None:
        self.module = module
        self.source = module.source.text
        self.tree = module.outline.tree
        self.parents: dict[ast.AST, ast.AST] = {}
        self.matching = functools.cache(self._matching)
        self._children = functools.cache(self._with_their_lines)
        self.origins = {"torch": "torch"}
        self._note_imports(nested_statements(self.tree.body))
        renamed = (
            n for n, origin in self.origins.items() if origin.endswith(("torch.load", "cuda"))
        )
        taken = (n for n, origin in self.origins.items() if origin.startswith("torch.cuda."))
        self.nodes = self.around(*words, *renamed, *taken)
        self._note_imports(self.nodes)

    def _note_imports(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self.origins[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(node, ast.ImportFrom):
                source = "." * node.level + (node.module or "")
                self.origins.update({a.asname or a.name: f"{source}.{a.name}" for a in node.names})

    def around(self, *words: str) -> list[ast.AST]:
        """The nodes whose lines hold one of the words, outermost first."""
        return self.matching(*map(re.escape, words))

    def _matching(self, *patterns: str) -> list[ast.AST]:
        text, outline = self.source, self.module.outline
        offsets = sorted(m.start() for pattern in patterns for m in re.finditer(pattern, text))
        lines, line, counted = [], 1, 0
        for offset in offsets:
            line += text.count("\n", counted, offset)
            counted = offset
            lines.append(line)
        lines.append(PAST_THE_END)
        found: list[ast.AST] = [self.tree]
        for node in found:
            for child, first, last in self._children(node):
                if lines[bisect.bisect_left(lines, first)] <= last:
                    whole = outline.opened(child)
                    self.parents[child] = self.parents[whole] = node
                    found.append(whole)
        return found

    def _with_their_lines(self, node: ast.AST) -> list[tuple[ast.AST, int, int]]:
        """A node's children. Those with no lines of their own to rely on are on every line."""
        is_in_text = isinstance(node, (ast.JoinedStr, ast.FormattedValue))
        return [
            (child, *self.module.outline.lines_of(child))
            if isinstance(child, (ast.stmt, ast.expr)) and not is_in_text
            else (child, 0, PAST_THE_END)
            for child in ast.iter_child_nodes(node)
            if not isinstance(child, ast.expr_context)
        ]

    def ancestry(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each parent on the way to the top, with its child."""
        while parent := self.parents.get(node):
            yield parent, node
            node = parent

    def scope_of(self, node: ast.AST) -> ast.AST:
        """The function, class or module that evaluates it. A default belongs to the outer one."""
        for parent, child in self.ancestry(node):
            is_header = isinstance(child, ast.arguments) or (
                isinstance(child, ast.expr) and not isinstance(parent, ast.Lambda)
            )
            if isinstance(parent, SCOPES) and not is_header:
                return parent
        return self.tree

    def functions_around(self, node: ast.AST) -> list[AnyFunction]:
        return [parent for parent, _ in self.ancestry(node) if isinstance(parent, FUNCTIONS)]

    def runs_at_import(self, node: ast.AST) -> bool:
        return isinstance(self.scope_of(node), (ast.ClassDef, ast.Module))

    def origin(self, node: ast.AST | None) -> str:
        """A dotted name with its import undone: `F.relu` is `torch.nn.functional.relu`."""
        first, dot, rest = (dotted(node) if isinstance(node, ast.expr) else "").partition(".")
        return self.origins[first] + dot + rest if first in self.origins else ""

    def uses_of(self, target: ast.expr) -> list[ast.AST]:
        """Where the variable or attribute that is assigned here is read."""
        name, home = dotted(target), self.scope_of(target)
        found = [n for n in self.around(last_name(target)) if isinstance(n, ast.expr)]
        reads = [n for n in found if dotted(n) == name and type(getattr(n, "ctx", 0)) is ast.Load]
        if isinstance(target, ast.Attribute):
            return [*reads]
        return [n for n in reads if any(parent is home for parent, _ in self.ancestry(n))]

    @functools.cached_property
    def imports_torch(self) -> bool:
        return re.search(r"(?:import|from) torch\b", self.source) is not None

    def torch_name(self, node: ast.expr) -> str:
        """What torch is called where this name of one of its parts stands, or nothing."""
        imports = (top for top in self.tree.body if isinstance(top, ast.Import))
        names = (a.asname or a.name.partition(".")[0] for top in imports for a in top.names)
        first = dotted(node).partition(".")[0]
        return next((name for name in (first, *names) if self.origins.get(name) == "torch"), "")

    def start(self, node: ast.expr | ast.keyword) -> Position:
        return self._position(node.lineno, node.col_offset)

    def end(self, node: ast.expr | ast.keyword) -> Position:
        return self._position(node.end_lineno or 0, node.end_col_offset or 0)

    def _position(self, line: int, offset: int) -> Position:
        return line, len(self.module.lines[line - 1].encode()[:offset].decode(errors="ignore"))

    def text(self, start: Position, end: Position) -> str:
        lines = self.module.lines[start[0] - 1 : end[0]]
        lines[-1] = lines[-1][: end[1]]
        return "\n".join(lines)[start[1] :]

    def spelling(self, node: ast.expr) -> str:
        return self.text(self.start(node), self.end(node))

    def replace(self, node: ast.expr, text: str) -> Edit:
        line, column = start = self.start(node)
        follows_a_keyword = self.module.lines[line - 1][:column][-1:].isalpha()  # `else"cuda"`
        return Edit(start, self.end(node), " " * follows_a_keyword + text)

    def mentions_of(self, definition: Definition) -> list[ast.AST]:
        """Where the file uses a function or a class, outside of itself."""
        nodes = self.matching(rf"{definition.name}\b(?<!def {definition.name})")
        found = (node for node in nodes if not isinstance(node, ast.Call))
        uses = (node for node in found if last_name(node) == definition.name)
        return [use for use in uses if all(p is not definition for p, _ in self.ancestry(use))]

    def _is_decorated(self, node: ast.AST, names: re.Pattern[str]) -> bool:
        decorators = (d for p, _ in self.ancestry(node) for d in getattr(p, "decorator_list", ()))
        return any(names.search(dotted(getattr(d, "func", d))) for d in decorators)

    def _is_compiled(self, node: ast.AST, hops: int = 3) -> bool:
        """TorchScript also compiles what it is handed, and whatever that calls."""
        if self._is_decorated(node, COMPILERS):
            return True
        if not hops or "jit" not in self.source:
            return False
        owners = [p for p, _ in self.ancestry(node) if isinstance(p, Definition)]
        return any(
            any(last_name(parent) == "script" for parent, _ in self.ancestry(use))
            or self._is_compiled(use, hops - 1)
            for owner in owners
            for use in self.mentions_of(owner)
        )

    def _usable(self, fix: Fix | None, node: ast.AST) -> Fix | None:
        if fix is None or any("#" in self.text(edit.start, edit.end) for edit in fix.edits):
            return None
        if any(isinstance(parent, ast.FormattedValue) for parent, _ in self.ancestry(node)):
            return None  # before Python 3.12, neither positions nor quotes can be relied on there
        if self._is_compiled(node):
            return None
        return fix._replace(is_safe=False) if self._is_decorated(node, TRACERS) else fix

    def hit(
        self, rule: Rule, node: ast.expr, message: str, breaks: str, help: str, fix: Fix | None
    ) -> Hit:
        callee = node.func if isinstance(node, ast.Call) else node
        line = callee.end_lineno if isinstance(callee, ast.Attribute) else None
        functions = self.functions_around(node)
        name = functions[0].name if functions else "<module>"
        frame = self.module.frame(line or node.lineno, name, not functions)
        finding = Finding(rule.name, message, breaks, help, frame, (frame,), severity="warning")
        return Hit(finding, self._usable(fix, node))
