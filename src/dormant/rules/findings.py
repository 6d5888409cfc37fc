"""Findings, and the report that holds them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from ..calls import FRAMEWORKS
from ..ranks import global_rank, local_rank

if TYPE_CHECKING:
    from .timeline import Timeline

Severity = Literal["error", "warning"]
Place = tuple[str, str, int, int]  # a rule, a path, a cell and a line

INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
STANDARD_LIBRARY = re.compile(r"^<frozen |/lib(?:64)?/python3\.\d+t?/|\\Lib\\")


class Frame(NamedTuple):
    path: str
    line: int  # 0 where there is no Python source, as in a C program
    function: str = ""
    module: str = ""
    is_body: bool = False  # the body of a module or a class, and not of a function
    cell: int = 0  # in a notebook, from 1 and counting every kind of cell; `line` is inside it

    def __str__(self) -> str:
        cell = f":cell {self.cell}" if self.cell else ""
        return f"{self.path}{cell}:{self.line}" if self.line else f"{self.path}{cell}"

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_main(self) -> bool:
        return self.module in ("__main__", "__mp_main__")

    @property
    def is_importlib(self) -> bool:
        return self.path.startswith("<frozen importlib.")

    @property
    def is_installed(self) -> bool:
        return bool(INSTALLED.search(self.path))

    @property
    def is_standard_library(self) -> bool:
        return bool(STANDARD_LIBRARY.search(self.path)) and not self.is_installed

    @property
    def is_framework(self) -> bool:
        return self.package in FRAMEWORKS


Stack = tuple[Frame, ...]  # outermost first


class Related(NamedTuple):
    frame: Frame
    message: str


class HasEnviron(Protocol):
    @property
    def environ(self) -> Mapping[str, str]: ...


class RecordedProcess(HasEnviron, Protocol):
    host: str
    pid: int

    @property
    def events(self) -> Sequence[HasEnviron]: ...


class Origin(NamedTuple):
    host: str
    rank: int | None
    pid: int


def origin_of(process: RecordedProcess) -> Origin:
    # A worker of mp.spawn sets its rank itself, so it is the last state that counts.
    environ = (process.events[-1] if process.events else process).environ
    rank = global_rank(environ)
    return Origin(process.host, local_rank(environ) if rank is None else rank, process.pid)


@dataclass(frozen=True)
class Finding:
    rule: str
    message: str
    breaks: str
    help: str
    frame: Frame  # the line to change
    stack: Stack
    related: tuple[Related, ...] = ()
    severity: Severity = "error"
    processes: frozenset[RecordedProcess] = frozenset()  # those in which it was found
    fix: str = ""  # "safe" or "unsafe", if `dormant check` can make the change

    @property
    def place(self) -> Place:
        return self.rule, self.frame.path, self.frame.cell, self.frame.line

    @property
    def origins(self) -> list[Origin]:
        return sorted(map(origin_of, self.processes), key=lambda o: (o.host, o.rank or 0, o.pid))


@dataclass
class Report:
    machine: str  # empty for a static check, which runs nothing
    findings: list[Finding] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why there is no verdict
    limits: list[str] = field(default_factory=list)  # what this mode is known not to see
    baselined: int = 0  # how many findings a baseline left out
    timelines: list["Timeline"] = field(default_factory=list)  # only for a format that draws them

    def extend(self, other: "Report") -> None:
        self.findings += other.findings
        self.problems += other.problems
        self.limits += other.limits
        self.timelines += other.timelines

    @property
    def exit_status(self) -> int:
        if any(finding.severity == "error" for finding in self.findings):
            return 1
        return 3 if self.problems else 0


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each rule and line, at its worst."""
    merged: dict[Place, Finding] = {}
    for finding in findings:
        if kept := merged.get(finding.place):
            worst = finding if (kept.severity, finding.severity) == ("warning", "error") else kept
            finding = replace(worst, processes=kept.processes | finding.processes)
        merged[finding.place] = finding
    return list(merged.values())
