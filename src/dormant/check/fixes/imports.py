"""Adds the import that a file's fixes need."""

import ast
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ...source_files.syntax import IMPORTS, first_line
from .edits import OURS, Edit


class Plan(NamedTuple):
    names: dict[str, str]  # what the file is to call each thing that is imported
    edits: list[Edit]


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _bindings(tree: ast.Module, name: str) -> list[ast.AST]:
    """Return whatever gives the name a meaning, in any scope."""
    return [
        node
        for node in ast.walk(tree)
        if (isinstance(node, ast.Name) and node.id == name and not isinstance(node.ctx, ast.Load))
        or (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, IMPORTS) and name in map(_bound_by, node.names))
        or (not isinstance(node, ast.alias) and getattr(node, "name", None) == name)
    ]


def _provides(node: ast.AST, module: str, name: str) -> bool:
    if isinstance(node, ast.Import):
        return any(a.name.partition(".")[0] == name == module and not a.asname for a in node.names)
    if not isinstance(node, ast.ImportFrom) or not node.module:
        return False
    is_same = node.module == module or (node.level > 0 and module.endswith(f".{node.module}"))
    return is_same and any(alias.name == name and not alias.asname for alias in node.names)


def _place(tree: ast.Module, lines: list[str], first_use: int, module: str) -> tuple[int, str]:
    """Return the line to insert before, and a blank line if one is to follow."""
    body = [node for node in tree.body if (node.end_lineno or 0) < first_use]
    following = tree.body[len(body)]
    starts = [i for i, node in enumerate(body) if isinstance(node, IMPORTS)]
    if module != OURS:  # it imports torch, which has to come after what prepares for it
        starts = [i for i in starts if re.search(r"\btorch\b", ast.unparse(body[i]))] or starts
    start = starts[0] if starts else len(body)
    block = []
    for node in body[start:]:
        if not isinstance(node, IMPORTS):
            break
        block.append(node)
    if not block:
        line = first_line(tree.body[ast.get_docstring(tree) is not None])
        # A comment stays with the statement under it, but the file's header stays at the top.
        above = line
        while above > 1 and lines[above - 2].startswith("#"):
            above -= 1
        return above if above > 2 else line, "\n"
    if module == OURS:  # where isort would put it
        for node in block:
            name = node.names[0].name if isinstance(node, ast.Import) else node.module or ""
            is_standard = name.partition(".")[0] in sys.stdlib_module_names
            is_later = isinstance(node, ast.ImportFrom) or name.lower() > OURS
            if is_later and not is_standard and not node.col_offset:
                return node.lineno, ""
    last = block[-1].end_lineno or 0
    # `import torch; x = ...` leaves no room after the import.
    return (block[-1].lineno if last >= first_line(following) else last + 1), ""


def plan(
    tree: ast.Module, lines: list[str], first_use: int, wanted: Sequence[tuple[str, str]]
) -> Plan:
    """Plan to import the `wanted` modules, each with the name to take from it, if any."""
    text = "\n".join(lines)
    early = [node for node in tree.body if (node.end_lineno or 0) < first_use]
    names: dict[str, str] = {}
    missing: dict[tuple[str, bool], list[str]] = {}
    for module, taken in wanted:
        name = taken or module
        bindings = _bindings(tree, name)
        names[name] = name
        if not all(_provides(node, module, name) for node in bindings):
            while re.search(rf"\b{names[name]}\b", text):
                names[name] = f"_{names[name]}"
            missing.setdefault((module, bool(taken)), []).append(f"{name} as {names[name]}")
        elif not any(node in early for node in bindings):
            missing.setdefault((module, bool(taken)), []).append(name)
    if not missing:
        return Plan(names, [])
    statements = "".join(
        f"from {module} import {', '.join(listed)}\n" if is_taken else f"import {listed[0]}\n"
        for (module, is_taken), listed in missing.items()
    )
    line, gap = _place(tree, lines, first_use, wanted[-1][0])
    return Plan(names, [Edit((line, 0), (line, 0), statements + gap)])
