"""Reads one file, and makes its outline and its summary."""

import ast
import re
import sys
from collections.abc import Iterator

from ..calls.spellings import COMMAND_LINES, VISIBILITY
from ..errors import unknown
from ..rules.catalogue import RULES
from ..source_files import IGNORE, SourceFile, last_name
from ..source_files.loader import TOO_DEEP, UnreadableError, parse, read_bytes
from ..source_files.notebook import locate
from .conditions import merged
from .expressions import SPELLED_SWITCHES
from .scope import Notes, Scope
from .source import Source, source_of
from .statements import block, function
from .summary import CALLED, Body, Context, Doubt, Kind, Outline, Step, Summary, is_followed
from .uses import uses_in

# A file with none of these has no use of a device and no step about order, so the bodies of its
# functions are walked only if a call leads there.
DEVICE_WORDS = ["cuda", "nccl", "NCCL", "torch.load", "import torch as", "multiprocessing"]
DEVICE_WORDS += ["ProcessPool", "_RANK", '"RANK', "'RANK", *VISIBILITY, *SPELLED_SWITCHES]
DEVICE_CODE = [r"\.to\(\s*(?:\d|[\w.]*rank)", r"device\s*=\s*(?:\d|[\w.]*rank)", r"get_\w*rank\("]
DEVICE_CODE += [r"from torch import .*\bload\b"]
REMARK = re.compile(r"\n *(?:#|>>> |\.\.\. ).*")  # a comment, or an example in a docstring
TEST = re.compile(r"^test|Tests?(?![a-z])")
ATTRIBUTE = re.compile(r"\.\s*(\w+)")
IMPORTED = re.compile(r"import\b\s*(\((?:#.*|[^)#])*\)|(?:\\\n|.)*)")


def _mentions_a_device(text: str) -> bool:
    code = REMARK.sub("", text)
    return any(w in code for w in DEVICE_WORDS) or any(re.search(p, code) for p in DEVICE_CODE)


def _words(text: str, summary: Summary) -> str:
    """Return at least every attribute, imported name and switch. Comments only add to them."""
    imported = " ".join(IMPORTED.findall(text))
    names = re.findall(r"\w+", text if "*" in imported.split() else imported)
    modules = re.findall(r"from +(\w+)", text)
    switches = (name for body in summary.bodies.values() for name in body.switches)
    return f" {' '.join({*ATTRIBUTE.findall(text), *modules, *names, *switches})} "


def _misspelt_rules(source: Source) -> Iterator[str]:
    """Yield a complaint for each ignore comment that names no rule, and so silences nothing."""
    for number, comment in SourceFile(source.text).directives.items():
        cell, line = locate(source.cells, number)
        place = f"{source.path}:cell {cell}:{line}" if cell else f"{source.path}:{line}"
        listed = ",".join(match[1] or "" for match in IGNORE.finditer(comment))
        for name in filter(None, map(str.strip, listed.split(","))):
            if name not in RULES:
                complaint = str(unknown("rule", name, RULES)).partition(" Known:")[0]
                yield f"the comment at {place} names an {complaint}"


def _is_about_order(step: Step) -> bool:
    return step.kind in (Kind.POOL, Kind.TASK) or step.name in VISIBILITY


def _classify_top_level(tree: ast.Module, scope: Scope, summary: Summary) -> None:
    """Note the signs that a file is run, and not imported."""
    summary.is_program |= summary.reads_arguments
    for node in tree.body:
        called = node.value if isinstance(node, (ast.Expr, ast.Assign)) else None
        if isinstance(called, ast.Call):
            origin = scope.origin(called.func)
            summary.is_program |= last_name(called) in ("print", "parse_args", "parse_known_args")
            is_own = origin[0] in "@?" or (CALLED in origin and not origin.startswith("logging."))
            summary.has_side_effects |= is_own and isinstance(node, ast.Expr)
        summary.has_side_effects |= isinstance(node, (ast.For, ast.While))
    summary.has_side_effects |= any(map(_is_about_order, scope.body.steps))


def _summary(source: Source, tree: ast.Module, is_whole: bool) -> Summary:
    notes = Notes(source, summary := Summary({"": Body()}, cells=source.cells))
    scope = Scope(tree, "", None, summary.bodies[""], notes)
    block(tree.body, Context(), scope)
    _classify_top_level(tree, scope, summary)
    if is_whole:
        for inner in notes.functions:  # it grows as inner functions are met
            function(*inner)
        steps = (step for body in summary.bodies.values() for step in body.steps)
        imported = {step.name.partition(".")[0] for step in steps if step.kind is Kind.IMPORT}
        summary.reads_arguments |= not imported.isdisjoint(COMMAND_LINES)
        summary.needs_nvidia = () in scope.nvidia
        summary.values |= {n: merged(b) for n, b in (scope.bindings | notes.attributes).items()}
        summary.uses = list(uses_in(notes))
    # The scopes refer back to these, which would keep the tree alive while the collector is off.
    notes.functions, notes.sites, notes.choices = [], [], []
    return summary


def _outline(source: Source, tree: ast.Module, summary: Summary) -> Outline:
    top = summary.bodies[""].steps
    early = [s for s in top if all(branch.doubt < Doubt.MAIN for branch in s.context.branches)]
    calls = (s for s in early if s.kind is Kind.CALL or (s.kind is Kind.REFER and CALLED in s.name))
    imports = (s.name for s in top if s.kind is Kind.IMPORT and not s.context.block)
    packages = {name.partition(".")[0] for name in imports} - {""}
    asserting = (name for name, body in summary.bodies.items() if body.asserts_cuda)
    return Outline(
        calls=tuple(dict.fromkeys((step.kind, sys.intern(step.name)) for step in calls)),
        packages=frozenset(filter(is_followed, packages)),
        words=_words(source.text, summary),
        problems=source.problems,
        limits=tuple(_misspelt_rules(source)),
        starts=any(step.kind is Kind.START for step in early),
        has_uses=bool(summary.uses),
        has_order=any(_is_about_order(s) for body in summary.bodies.values() for s in body.steps),
        asserting=tuple(name.rpartition(".")[2] for name in asserting),
        is_program=summary.is_program or summary.has_side_effects or bool(source.cells),
        imports_pytest="pytest" in packages,
        defines_tests=any(TEST.search(getattr(node, "name", "")) for node in tree.body),
        defines_cuda=any(name.endswith(".cuda") for name in summary.bodies),
    )


def summarise(path: str, is_needed: bool) -> tuple[Outline, Summary | None]:
    """Return a file's outline, and its summary if that is needed or the file mentions a device."""
    try:
        source = source_of(path, read_bytes(path))
        tree, is_whole = parse(source.text), is_needed or _mentions_a_device(source.text)
        summary = _summary(source, tree, is_whole)
        return _outline(source, tree, summary), summary if is_whole else None
    except UnreadableError as error:
        problem = f"{path}:{error.line}: {error}" if error.line else f"{path}: {error}"
    except RecursionError:
        problem = f"{path}: {TOO_DEEP}"
    except Exception as error:  # a fault of dormant's own is no reason to lose the other files
        problem = f"{path}: dormant failed on it, with {type(error).__name__}: {error}"
    return Outline(problems=(f"cannot check {problem}",)), Summary({"": Body()})
