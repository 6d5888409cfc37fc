"""Reads a notebook's code cells as Python, replacing IPython's own syntax line for line."""

import json
import re
from typing import Any

from .loader import MAX_BYTES, UnreadableError, parse, refuse_past

Cells = tuple[tuple[int, int], ...]  # the first line and the number of each

# The cell magics whose body is Python that runs in the kernel.
PYTHON_CELLS = ("time", "timeit", "capture", "prun", "debug")
CELL_MAGIC = re.compile(r"(\s*)%%(\w+).*")
ENVIRONMENT = re.compile(r"(\s*)%(?:set_)?env\s+(\w+)\s*[=\s]\s*(.*)")
TIMED = re.compile(r"(\s*)%time(?:it)?\s+(?!-)(.+)")
CAPTURED = re.compile(r"(\s*[\w., ]+=\s*)[!%].*")
MAGIC = re.compile(r"(\s*)(?:[%!?].*|[\w.*]+\?\??\s*|(?:pip|conda|cd|ls|cat|mkdir|rm) +[^ =(].*)")


def _as_python(line: str) -> str | None:
    """Return the Python that stands for a magic or a shell command, or None for any other line."""
    if match := ENVIRONMENT.fullmatch(line):
        return f"{match[1]}__import__('os').environ[{match[2]!r}] = {match[3].strip()!r}"
    if match := TIMED.fullmatch(line):
        return match[1] + match[2]
    if match := CAPTURED.fullmatch(line):
        return f"{match[1]}get_ipython()"
    if match := MAGIC.fullmatch(line):
        return f"{match[1]}pass"
    return None


def without_magics(cell: str) -> list[str]:
    """Return the cell's lines as Python. Raise UnreadableError if they still do not parse."""
    if magic := CELL_MAGIC.match(cell):
        if magic[2] not in PYTHON_CELLS:
            return []
        # A blank line and not `pass`, or a fix might put its import above the magic.
        cell = magic[1] + cell[magic.end() :]
    lines = cell.split("\n")
    if margin := re.match(r"(?:[ \t]*\n)*([ \t]+)\S", cell):  # IPython removes the first line's
        lines = [line.removeprefix(margin[1]) for line in lines]
    while True:
        try:
            parse("\n".join(lines))
            return lines
        except UnreadableError as error:
            # Only where Python fails: a line can also start with % or != inside brackets.
            suspects = range(min(error.line, len(lines)))
            magics = (index for index in reversed(suspects) if _as_python(lines[index]))
            if (index := next(magics, None)) is None:
                raise
        is_continued = lines[index].endswith("\\")
        lines[index] = _as_python(lines[index]) or ""
        while is_continued and (index := index + 1) < len(lines):
            is_continued, lines[index] = lines[index].endswith("\\"), ""


def load(data: bytes) -> Any:
    try:
        notebook = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it is not a notebook: {error}") from None
    if not isinstance(notebook, dict) or not isinstance(notebook.get("cells"), list):
        raise UnreadableError("it is not a notebook of format 4: it has no list of cells")
    return notebook


def code_cells(data: bytes) -> dict[int, str]:
    """Return the source of each Python cell, by its number among all the cells."""
    notebook = load(data)
    try:
        metadata = notebook.get("metadata", {})
        language = metadata.get("kernelspec", {}).get("language")
        language = language or metadata.get("language_info", {}).get("name") or "python"
        return {
            number: re.sub(r"\r\n?", "\n", "".join(cell["source"]))
            for number, cell in enumerate(notebook["cells"], start=1)
            if cell["cell_type"] == "code" and "python" in language.lower()
        }
    except (LookupError, TypeError, AttributeError):
        raise UnreadableError("it is not a notebook: a cell or its metadata is malformed") from None


def read_cells(path: str, data: bytes) -> tuple[str, Cells, tuple[str, ...]]:
    """Return the cells as one program, where each starts in it, and those that do not parse."""
    cells = code_cells(data)
    refuse_past(MAX_BYTES, sum(map(len, cells.values())))
    lines: list[str] = []
    starts, problems = [], []
    for number, cell in cells.items():
        starts.append((len(lines) + 1, number))
        try:
            lines += without_magics(cell)
        except UnreadableError as error:
            problems.append(f"cannot check {path}:cell {number}:{error.line}: {error}")
    return "\n".join(lines) + "\n", tuple(starts), tuple(problems)


def locate(cells: Cells, line: int) -> tuple[int, int]:
    """Return the cell, or 0, and the line inside it."""
    first, cell = max((start for start in cells if start[0] <= line), default=(1, 0))
    return cell, line - first + 1
