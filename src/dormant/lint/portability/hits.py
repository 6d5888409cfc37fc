"""Makes a finding at a node, with the edit that mends it."""

import ast
import re

from ...model.findings import Finding
from ...model.rule import Rule
from ..fixing.edits import Edit, Fix, Position
from ..outcome import Found
from ..reading.syntax import FUNCTIONS, AnyFunction, dotted, last_name
from .callers import Callers
from .file import File
from .reach import Study
from .typical import defaults_of
from .uses import Use, whole_value

# Their bodies are compiled, and cannot call an ordinary function.
COMPILERS = re.compile(r"(?:^|\.)(?:jit|script|script_method|export)$")
TRACERS = re.compile(r"(?:^|[._])compile$")


class Context:
    """What a rule is given: the nodes to look at, and the means to report one."""

    def __init__(self, study: Study, callers: Callers, nodes: list[ast.AST]) -> None:
        self.study = study
        self.file = study.file
        self.callers = callers
        self.nodes = nodes
        self.lines = study.file.module.lines

    def runs(self, node: ast.AST) -> bool:
        return self.callers.runs(self.study, node)

    def uses_of(self, node: ast.expr) -> set[Use]:
        """What becomes of a literal, or of the result of `current_device()`."""
        return self.callers.reach.uses[self.file.module.path, node.lineno, node.col_offset]

    def is_spent(self, node: ast.expr) -> bool:
        """Whether it is passed to a call where it stands, and so is not kept for later."""
        return self.file.call_of(whole_value(node, self.file)) is not None

    def is_unused_default(self, node: ast.expr) -> bool:
        value = whole_value(node, self.file)
        signature = self.file.parents[value]
        if not isinstance(signature, ast.arguments):
            return _lists_choices(signature)
        function = self.file.parents[signature]
        parameter = next(p for p, default in defaults_of(signature) if default is value)
        if _lists_choices(parameter) or not isinstance(function, FUNCTIONS):
            return _lists_choices(parameter)
        is_passed_up = _is_passed_up(parameter.arg, function)
        return is_passed_up or self.callers.always_pass(function, parameter.arg, self.file)

    def start(self, node: ast.expr | ast.keyword) -> Position:
        return self._position(node.lineno, node.col_offset)

    def end(self, node: ast.expr | ast.keyword) -> Position:
        return self._position(node.end_lineno or 0, node.end_col_offset or 0)

    def _position(self, line: int, offset: int) -> Position:
        return line, len(self.lines[line - 1].encode()[:offset].decode(errors="ignore"))

    def text(self, start: Position, end: Position) -> str:
        lines = self.lines[start[0] - 1 : end[0]]
        lines[-1] = lines[-1][: end[1]]
        return "\n".join(lines)[start[1] :]

    def spelling(self, node: ast.expr) -> str:
        return self.text(self.start(node), self.end(node))

    def replace(self, node: ast.expr, text: str) -> Edit:
        line, column = start = self.start(node)
        follows_a_keyword = self.lines[line - 1][:column][-1:].isalpha()  # `else"cuda"`
        return Edit(start, self.end(node), " " * follows_a_keyword + text)

    def torch_name(self, node: ast.expr) -> str:
        """What torch is called where this name of one of its parts stands, or nothing."""
        first = dotted(node).partition(".")[0]
        return first if self.file.origins.get(first) == "torch" else self.file.torch

    def _usable(self, fix: Fix | None, node: ast.AST) -> Fix | None:
        if fix is None or any("#" in self.text(edit.start, edit.end) for edit in fix.edits):
            return None
        if any(isinstance(parent, ast.FormattedValue) for parent, _ in self.file.ancestry(node)):
            return None  # before Python 3.12, neither positions nor quotes can be relied on there
        if _is_compiled(node, self.file, set()):
            return None
        is_safe = fix.is_safe and not _is_decorated(node, TRACERS, self.file)
        is_safe = is_safe and not self.callers.is_caught(node, self.file)
        return fix._replace(is_safe=is_safe, has_torch=self.file.is_sure_to_import_torch)

    def hit(
        self, rule: Rule, node: ast.expr, message: str, breaks: str, help: str, fix: Fix | None
    ) -> Found:
        callee = node.func if isinstance(node, ast.Call) else node
        line = callee.end_lineno if isinstance(callee, ast.Attribute) else None
        functions = [d for d in self.file.definitions_around(node) if isinstance(d, FUNCTIONS)]
        name = functions[0].name if functions else "<module>"
        frame = self.file.module.frame(line or node.lineno, name, not functions)
        finding = Finding(rule.name, message, breaks, help, frame, (frame,), severity="warning")
        return Found(finding, self._usable(fix, node))


def _lists_choices(holder: ast.AST) -> bool:
    """As `device: Literal["cpu", "cuda"]` does. Its value has to be one of them."""
    return last_name(getattr(getattr(holder, "annotation", None), "value", None)) == "Literal"


def _is_passed_up(parameter: str, method: AnyFunction) -> bool:
    """Whether a method hands it to the one that it overrides, whose default it only repeats."""
    for node in ast.walk(method):
        match node:
            case ast.Call(ast.Attribute(ast.Call(ast.Name("super")), name), args, keywords):
                given = map(dotted, (*args, *(keyword.value for keyword in keywords)))
                if name == method.name and parameter in given:
                    return True
    return False


def _is_decorated(node: ast.AST, names: re.Pattern[str], file: File) -> bool:
    decorators = (d for owner in file.definitions_around(node) for d in owner.decorator_list)
    return any(names.search(dotted(getattr(d, "func", d))) for d in decorators)


def _is_scripted(use: ast.expr, file: File) -> bool:
    """Whether it is passed to `script`, by itself or as the variable that it goes into."""
    assigned = (p.targets[0] for p, _ in file.ancestry(use) if isinstance(p, ast.Assign))
    reads = [read for name in map(last_name, assigned) for read in file.mentions(name)]
    return any(last_name(p) == "script" for one in (use, *reads) for p, _ in file.ancestry(one))


def _is_compiled(node: ast.AST, file: File, seen: set[ast.AST]) -> bool:
    """TorchScript also compiles what it is handed, and whatever that calls."""
    if _is_decorated(node, COMPILERS, file):
        return True
    if not file.mentions("jit") and not file.mentions("script"):
        return False
    owners = [owner for owner in file.definitions_around(node) if owner not in seen]
    seen.update(owners)
    return any(
        _is_scripted(use, file) or _is_compiled(use, file, seen)
        for owner in owners
        for use in file.uses_of(owner)
    )
