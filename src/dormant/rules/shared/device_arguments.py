"""Tells from source whether a statement names the device that it uses, or loads onto.

torch makes the same driver calls for "cuda:0" as for "cuda", so only the source can tell.
"""

import ast
import re
from collections.abc import Iterator

from ... import source_files
from ...calls import PLUGIN_BACKENDS
from ...calls.spellings import TAKE_A_DEVICE, USE_THE_CURRENT
from ...events.frames import Frame
from ...source_files import SourceFile, last_name
from ...source_files.syntax import arguments_of, inside, text_of

DEVICE_NAME = "|".join(["cuda", "xpu", *PLUGIN_BACKENDS])
MAX_HOPS = 4


def _has_index(value: ast.expr, file: SourceFile, hops: int = MAX_HOPS) -> Iterator[bool]:
    """Yield, for each device that the expression may hold, whether it has an index."""
    parts: list[ast.expr] = []
    match value:
        case ast.Constant(value=int()):
            yield True
        case ast.Constant(value=str(text)) if re.match(DEVICE_NAME, text):
            yield ":" in text
        case ast.JoinedStr(values=pieces):
            if any(":" in text_of(piece) for piece in pieces):
                yield True
        case ast.Call() if last_name(value) in USE_THE_CURRENT:
            yield False
        case ast.Call() if last_name(value) == "device":
            parts = arguments_of(value)[-1:]
            if len(arguments_of(value)) > 1:
                yield True
        case ast.Name() | ast.Attribute():
            parts = file.bindings.get(ast.unparse(value), [])
        case ast.IfExp():
            parts = [value.body, value.orelse]
        case ast.List() | ast.Tuple():
            parts = value.elts
        case ast.ListComp():
            parts = [value.elt]
        case ast.Subscript():
            parts = [value.value]
    for part in parts if hops else ():
        yield from _has_index(part, file, hops - 1)


def _devices_in(statement: ast.AST, file: SourceFile) -> Iterator[bool]:
    """Yield, for each device that the statement uses, whether it has an index."""
    for node in ast.walk(statement):
        if not isinstance(node, ast.Call):
            continue
        callee = last_name(node)
        given = [k.value for k in node.keywords if k.arg in ("device", "map_location")]
        if callee in TAKE_A_DEVICE or callee == "to":
            given += node.args[:1]
        if callee in USE_THE_CURRENT or (callee in TAKE_A_DEVICE and not given):
            yield False
        for value in given:
            yield from _has_index(value, file)


def names_its_device(frame: Frame) -> bool:
    """Return True if the statement names a device by index, and never uses the default device."""
    if (statement := source_files.simple_statement(frame)) is None:
        return False
    return set(_devices_in(statement, source_files.file_of(frame))) == {True}


def may_map_locations(frame: Frame) -> bool:
    """Return True if the statement, which loads tensors, may pass a `map_location`."""
    nodes = inside(source_files.statements_around(frame)[-1:])
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return any(
        any(keyword.arg in ("map_location", None) for keyword in call.keywords)
        or (last_name(call) == "load" and len(call.args) > 1)
        for call in calls
    )
