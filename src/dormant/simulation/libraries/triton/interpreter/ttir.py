"""Parses Triton IR (TTIR), the text of a kernel after the compiler's first stage.

It has a line for each operation, such as

    %sum = arith.addf %a, %b : tensor<16xf32> loc(#loc7)
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Location = tuple[tuple[str, int], ...]  # files and lines, from a helper's out to the kernel's

STRING = re.compile(r'"([^"]*)"')
VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
BINDING = re.compile(rf"({VALUE.pattern}) = ")
PARAMETER = re.compile(rf"({VALUE.pattern}): ([^%]*)")
OPERATION = re.compile(r'(?:(%[^=]*) = )?"?([a-z_]+\.[\w.]+)"?(.*)')
ATTRIBUTES = re.compile(r"\{[^{}]*\}")
BRANCH = re.compile(r"(\^\w+)(?:\(([^)]*)\))?")
LOCATION = re.compile(r" loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
TYPE = re.compile(
    r"(!tt\.tensordesc<)?(?:tensor<)?((?:\d+x)*)(!tt\.ptr<)?[su]?(i\d+|bf16|f\d\w*)\b"
)


class Type(NamedTuple):
    element: str  # such as "i32" or "bf16". For a pointer or a descriptor, what it points at
    shape: tuple[int, ...] = ()
    is_pointer: bool = False
    is_descriptor: bool = False


@dataclass(eq=False)
class Block:
    parameters: list[str] = field(default_factory=list)
    operations: list["Operation"] = field(default_factory=list)


Region = dict[str, Block]  # by label, with the entry first


@dataclass(eq=False)
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    text: str  # all that follows the name, but for its regions
    types: list[Type]  # of its signature, which ends with the result's
    location: Location = ()
    regions: list[Region] = field(default_factory=list)
    is_used: bool = True  # something reads its result
    compute: Any = None  # the interpreter's function, once it has been needed

    def attribute(self, name: str) -> str:
        found = re.search(rf'\b{name} = "?([\w.-]+)', self.text)
        return found[1] if found else ""

    @property
    def keyword(self) -> str:
        """Return the word that follows the name, such as a comparison's predicate."""
        return str(re.findall(r"\w+", self.text)[0])

    @property
    def strings(self) -> list[str]:
        return [_unescaped(text) for text in STRING.findall(self.text)]

    @property
    def successors(self) -> list[tuple[str, list[str]]]:
        """Return the blocks that a branch leads to, each with the values that it passes."""
        return [(label, VALUE.findall(values)) for label, values in BRANCH.findall(self.text)]

    def walk(self) -> Iterator["Operation"]:
        yield self
        for region in self.regions:
            for block in region.values():
                for operation in block.operations:
                    yield from operation.walk()


def entry(region: Region) -> Block:
    return next(iter(region.values()))


def _unescaped(text: str) -> str:
    escapes = re.compile(rb"\\([0-9A-F]{2}|\\)")
    data = escapes.sub(lambda m: bytes.fromhex(m[1].decode()) if m[1][1:] else m[1], text.encode())
    return data.decode(errors="surrogateescape")


def _types(text: str) -> list[Type]:
    text = re.sub(r"ptr<(!tt\.ptr<)+\w+", "ptr<i64", text)  # a pointer in memory is an int64
    return [
        Type(element, tuple(map(int, sizes.split("x")[:-1])), bool(pointer), bool(descriptor))
        for descriptor, sizes, pointer, element in TYPE.findall(text)
    ]


def _code(text: str) -> str:
    """Return a line without its strings, attributes and locations."""
    return ATTRIBUTES.sub("", LOCATION.sub("", STRING.sub("", text)))


def _results(text: str) -> list[str]:
    names = []
    for name, count in re.findall(rf"({VALUE.pattern})(?::(\d+))?", text):
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return names


class _Parser:
    def __init__(self, text: str) -> None:
        lines = [line.strip() for line in text.split("\n")]
        self._aliases = dict(line.split(" = ", 1) for line in lines if line.startswith("#loc"))
        self._lines = (line for line in lines if line and not line.startswith(("#", "module")))

    def _location(self, text: str) -> Location:
        places: list[tuple[str, int]] = []
        for path, line, alias in re.findall(r'"([^"]*)"(?::(\d+))?|(#loc\d*)', text):
            if line:
                places.append((_unescaped(path), int(line)))
            elif alias:
                places += self._location(self._aliases[alias])
        return tuple(places)

    def region(self, parameters: list[str]) -> tuple[Region, str]:
        """Read a region, and return it with the line that closes it."""
        block = Block(parameters)
        region = {"": block}
        while not (line := next(self._lines)).startswith("}"):
            if line.startswith("^"):
                if not block.operations:
                    region.clear()
                block = Block([name for name, _ in PARAMETER.findall(_code(line))])
                region[BRANCH.findall(line)[0][0]] = block
            else:
                block.operations.append(self._operation(line))
        return region, line

    def _operation(self, line: str) -> Operation:
        results, name, text = OPERATION.findall(line)[0]
        code = _code(text)
        parameters, operands = BINDING.findall(code), VALUE.findall(BINDING.sub("", code))
        types = _types(code.rpartition(" : ")[2])
        if name == "tt.func":
            declared = PARAMETER.findall(code)
            parameters, operands = [each for each, _ in declared], []
            types = [_types(written)[0] for _, written in declared]
        regions: list[Region] = []
        while line.endswith("{"):
            region, line = self.region([] if regions else parameters)
            regions.append(region)
            if line.startswith("}) :"):
                types = _types(_code(line))
        location = self._location(line.rpartition(" loc(")[2]) if line.endswith(")") else ()
        return Operation(name, _results(results), operands, text, types, location, regions)


def function_name(operation: Operation) -> str:
    """Return the name that a function defines, or that a call refers to."""
    return str(re.findall(r'@("[^"]*"|[^(]*)', operation.text)[0])


def parse(text: str) -> list[Operation]:
    """Return the functions, with the kernel first. A function's types are its parameters'."""
    functions = entry(_Parser(text).region([])[0]).operations
    for function in functions:
        used = {name for operation in function.walk() for name in operation.operands}
        for operation in function.walk():
            operation.is_used = not used.isdisjoint(operation.results)
    return sorted(functions, key=lambda function: function.keyword == "private")
