"""Makes a file's new contents. All that no edit touches stays the same, byte for byte."""

import difflib
import io
import json
import os
import re
import stat
import tempfile
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from ...source_files import notebook
from ...source_files.loader import UnreadableError, is_notebook, parse, read_bytes
from ..source import Source, source_of
from . import imports
from .edits import END, HELPER, Edit, Fix, Position
from .helper import Helpers

LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
DRAFT = ".dormant-draft-"
CALL = re.compile(rf"{HELPER}(\w+)\(([^{END}]*){END}\)")


class Change(NamedTuple):
    path: str
    before: bytes
    after: bytes
    texts: list[tuple[str, str, str]]  # a label, the old and the new: of the file, or of each cell
    fixes: int

    def diff(self, name: str) -> Iterator[str]:
        for label, old, new in self.texts:
            sides = LINE.findall(old), LINE.findall(new)
            for line in difflib.unified_diff(*sides, name + label, name + label):
                yield line if line[-1] in "\r\n" else f"{line}\n\\ No newline at end of file\n"

    def write(self) -> None:
        """Replace the file in one step, so that a failure leaves the old file whole."""
        target = os.path.realpath(self.path)
        if read_bytes(target) != self.before:
            raise UnreadableError("it changed while it was being checked")
        status = os.stat(target)
        if not status.st_mode & stat.S_IWUSR or not os.access(target, os.W_OK):
            raise UnreadableError("it is read-only")
        handle, draft = tempfile.mkstemp(dir=os.path.dirname(target), prefix=DRAFT)
        try:
            with open(handle, "wb") as file:
                file.write(self.after)
                file.flush()
                os.fsync(handle)
            with suppress(OSError, AttributeError):
                os.chown(draft, status.st_uid, status.st_gid)
            os.chmod(draft, stat.S_IMODE(status.st_mode))
            os.replace(draft, target)
        except BaseException:
            with suppress(FileNotFoundError):  # Ctrl-C came just after the replacement
                os.unlink(draft)
            raise


def remove_drafts(folder: str) -> None:
    """Remove the temporary files that a killed run left behind."""
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.startswith(DRAFT):
                os.unlink(os.path.join(folder, name))


def helpers_of(fixes: Sequence[Fix]) -> set[str]:
    return {name for fix in fixes for edit in fix.edits for name, _ in CALL.findall(edit.text)}


def _without_overlaps(fixes: Sequence[Fix]) -> list[Fix]:
    """Return the fixes, keeping of two that overlap the one that starts first."""
    kept: list[Fix] = []
    for fix in sorted(set(fixes)):
        others = (other for taken in kept for other in taken.edits)
        if not any(a.start < b.end and b.start < a.end for b in others for a in fix.edits):
            kept.append(fix)
    return kept


def _edited(text: str, edits: Sequence[Edit]) -> str:
    """Return the text with the edits made. A new line ends as the line above it does."""
    lines = LINE.findall(text)
    starts = [0, *accumulate(map(len, lines))]
    for (line, column), (last, end), new in sorted(edits, reverse=True):
        ending = re.search(r"\r\n?|\n", text[starts[max(0, min(line, len(lines)) - 2)] :])
        new = new.replace("\n", ending[0] if ending else "\n")
        if line > len(lines) and text[-1:] not in "\r\n":  # after a cell's last line
            new = f"\n{new.rstrip()}"
        text = text[: starts[line - 1] + column] + new + text[starts[last - 1] + end :]
    return text


def _script(source: Source, data: bytes, edits: Sequence[Edit], count: int) -> Change:
    encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
    old = data.decode(encoding)  # with its own line ends
    if old.encode(encoding) != data:
        raise UnreadableError(f"it would not be saved the same in {encoding}")
    new = _edited(old, edits)
    parse(new)
    mark = "\ufeff" if encoding == "utf-8-sig" else ""
    return Change(source.path, data, new.encode(encoding), [("", mark + old, mark + new)], count)


def _dumped_as(document: object, data: bytes, like: object) -> bytes:
    """Return `document` in the layout in which `data` holds `like`."""
    text = data.decode("utf-8", "replace")
    indent = re.search(r"\{\r?\n([ \t]*)", text)
    head, tail = text[: text.index("{")], text[text.rindex("}") + 1 :]
    for separators in ((",", ": "), (", ", ": "), (",", ":")):
        for is_ascii in (False, True):
            old, new = (
                json.dumps(
                    value, indent=indent and indent[1], separators=separators, ensure_ascii=is_ascii
                ).replace("\n", "\r\n" if "\r\n" in text else "\n")
                for value in (like, document)
            )
            if (head + old + tail).encode("utf-8", "replace") == data:
                return (head + new + tail).encode()
    raise UnreadableError("its JSON is laid out in a way that could not be kept")


def _in_cell(edit: Edit, source: Source, cell_text: str) -> Edit:
    """Return the edit with its positions in a cell, which still has its margin and its magics."""
    written = [line.rstrip("\r\n") for line in LINE.findall(cell_text)]

    def position(line: int, column: int) -> Position:
        number = notebook.locate(source.cells, line)[1]
        if edit.end[1] == 0:  # it inserts whole lines
            return number, 0
        python = source.lines[line - 1]
        if not written[number - 1].endswith(python):
            raise UnreadableError(f"a fix would change the magic {written[number - 1]!r}")
        return number, column + len(written[number - 1]) - len(python)

    return Edit(position(*edit.start), position(*edit.end), edit.text)


def _notebook(source: Source, data: bytes, edits: Sequence[Edit], count: int) -> Change:
    by_cell: dict[int, list[Edit]] = {}
    for edit in edits:
        by_cell.setdefault(notebook.locate(source.cells, edit.start[0])[0], []).append(edit)
    document, texts = notebook.load(data), []
    for number, cell_edits in sorted(by_cell.items()):
        cell = document["cells"][number - 1]
        old = "".join(cell["source"])
        new = _edited(old, [_in_cell(edit, source, old) for edit in cell_edits])
        cell["source"] = new if isinstance(cell["source"], str) else LINE.findall(new)
        texts.append((f":cell {number}", old, new))
    after = _dumped_as(document, data, notebook.load(data))
    if len(source_of(source.path, after).problems) > len(source.problems):
        raise UnreadableError("a cell would no longer parse")
    return Change(source.path, data, after, texts, count)


def change_for(path: str, fixes: Sequence[Fix], helpers: Helpers) -> Change:
    """Return what the fixes make of a file. Raise UnreadableError if that is not safe to write."""
    data, fixes = read_bytes(path), _without_overlaps(fixes)
    source = source_of(path, data)
    edits = [edit for fix in fixes for edit in fix.edits]
    first_use = min(edit.start[0] for edit in edits)
    wanted = helpers.imports(helpers_of(fixes))
    plan = imports.plan(parse(source.text), source.lines, first_use, wanted)

    def spell(call: re.Match[str]) -> str:
        text = helpers.spell(call[1], call[2], plan.names)
        is_argument = re.search(r"\w\($|\{$", call.string[: call.start()])
        text = f"({text})" if text.endswith(' else "cpu"') and not is_argument else text
        return text.replace('"', "'") if call.string.lstrip().startswith('f"') else text

    edits = [e._replace(text=CALL.sub(spell, e.text)) for e in edits]
    make = _notebook if is_notebook(path) else _script
    return make(source, data, [*plan.edits, *edits], len(fixes))
