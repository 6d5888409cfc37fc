"""What one file says, from its own text alone.

A name in a summary is dotted, and starts from where the file got it:

    torch.cuda.init     an absolute import
    ..utils.pick        a relative import
    @.Trainer.().step   the file's own definition; `()` stands for the result of a call
    ?.step              anything else
"""

import sys
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from ..calls import FRAMEWORKS
from ..events.rule import Wording
from .fixes.edits import Fix

OWN, UNKNOWN, CALLED = "@", "?", "()"
SPLAT = "**"  # among a call's keywords, where it may pass any argument
NOT_FOLLOWED = FRAMEWORKS | sys.stdlib_module_names  # the call table says what these do


def is_followed(name: str) -> bool:
    return name.partition(".")[0] not in NOT_FOLLOWED


class Named(NamedTuple):
    """A guard that holds if the name has this truth value only where there is CUDA."""

    name: str
    truth: bool


class Joined(NamedTuple):
    """A guard that is the `and`, or else the `or`, of others."""

    needs_all: bool
    parts: "tuple[Guard, ...]"


# Whether a condition shows that there is CUDA. Linking decides what depends on other names.
Guard = bool | Named | Joined


class Doubt(IntEnum):
    """How far a branch is from being taken by every import."""

    CERTAIN = auto()  # it tests only how torch was built
    TESTED = auto()
    OPTION = auto()  # it takes an environment variable, or an error
    VALUES = auto()  # it depends on what its function is given
    MAIN = auto()  # it is under `if __name__ == "__main__":`
    NEVER = auto()  # it is a lambda's body, is for a type checker, or waits for the driver's start


class Branch(NamedTuple):
    """One arm of an `if`, a loop, a `try` or the like."""

    test: tuple[int, int]  # its line and column
    arm: int
    doubt: Doubt = Doubt.TESTED
    option: str = ""  # the environment variable or the error that it takes
    lacks_cuda: Guard = False  # whether CUDA would have taken the other arm


class Context(NamedTuple):
    """The tests that enclose a statement, or that return before it."""

    guard: Guard = False
    branches: tuple[Branch, ...] = ()
    block: tuple[Branch, ...] = ()  # only those that enclose it
    is_caught: bool = False  # it is in a `try` that carries on without a device
    is_deferred: bool = False  # it is under `dormant.defer_init()`

    @property
    def is_main(self) -> bool:
        return any(branch.doubt is Doubt.MAIN for branch in self.branches)

    def is_in(self, block: tuple[Branch, ...]) -> bool:
        return self.block[: len(block)] == block


class Kind(Enum):
    """What a step does. Each comment says what its `name` holds, and after a `;` its `value`."""

    CALL = auto()
    REFER = auto()  # a name that is read, and not called
    INHERIT = auto()  # the base; the class that inherits from it
    IMPORT = auto()
    START = auto()  # what starts the driver, as a message names it; its row of the call table
    PLACE = auto()  # data is put on a device that a variable names
    WRITE = auto()  # an environment variable; the source of its new value
    COUNT = auto()  # a call that counts the devices
    REUSE = auto()  # a variable that keeps a count; the line that counted
    CLEAR = auto()  # a cache is cleared
    METHOD = auto()  # set_start_method; the new start method
    POOL = auto()  # a pool, which forks as it is made
    TASK = auto()  # the function that a child runs; the process or the pool
    LAUNCH = auto()  # another program starts


class Step(NamedTuple):
    """One thing that a body does, such as a call or an import."""

    kind: Kind
    name: str
    line: int
    context: Context
    value: str = ""
    in_class: str = ""  # the class in whose body it stands
    positional: int = 0  # how many such arguments a call passes
    keywords: tuple[str, ...] = ()


class Value(NamedTuple):
    """What a variable holds, or what a function returns."""

    origin: str = UNKNOWN
    if_true: Guard = False
    if_false: Guard = False

    def guard(self, truth: bool) -> Guard:
        return self.if_true if truth else self.if_false


@dataclass
class Body:
    """A function, or the top level of a module with the bodies of its classes."""

    steps: list[Step] = field(default_factory=list)
    parameters: tuple[str, ...] = ()  # those that a position can fill, less `self`
    decorators: tuple[str, ...] = ()  # the last part of each name
    result: Value = field(default_factory=Value)
    switches: dict[str, int] = field(default_factory=dict)  # the first line that names each
    asserts_cuda: Guard = False  # whether it returns only where there is CUDA
    is_lazy: bool = False  # it is a generator or a coroutine, so a call runs none of it


class Use(NamedTuple):
    """A line that a portability rule reports, unless linking shows that it need not."""

    wording: Wording
    fix: Fix | None
    line: int
    owner: str  # the function or class that holds it
    context: Context
    after: int  # how many steps of its body come before it
    default_of: str = ""  # the parameter whose default it is
    passed_to: tuple[str, int] | None = None  # it counts only if that parameter is a device
    only_if: Guard = True  # it counts only if this is a test of the machine


@dataclass
class Summary:
    bodies: dict[str, Body] = field(default_factory=dict)  # by qualified name; "" is the top level
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # each with its bases
    values: dict[str, Value] = field(default_factory=dict)  # globals and attributes
    stars: list[str] = field(default_factory=list)  # the modules of `import *`
    uses: list[Use] = field(default_factory=list)
    cells: tuple[tuple[int, int], ...] = ()
    is_program: bool = False  # it has a `__main__` guard, or its top level acts as a program's
    has_side_effects: bool = False  # its top level loops, or calls its own code for the effect
    reads_arguments: bool = False
    needs_nvidia: bool = False  # it cannot be imported without an NVIDIA-only library

    def is_demo(self, context: Context) -> bool:
        """Return True in a `__main__` block that takes no arguments, which nobody ports."""
        return context.is_main and not self.reads_arguments


class Outline(NamedTuple):
    """The little that is needed of every checked file, so that few summaries have to be made."""

    calls: tuple[tuple[Kind, str], ...] = ()  # the steps by which its import may run a function
    packages: frozenset[str] = frozenset()  # those that it imports at the top level
    words: str = ""  # between spaces, since a set for each file would be slow to load
    problems: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    starts: bool = False  # its top level itself starts the driver
    has_uses: bool = False
    has_order: bool = False  # it chooses devices or starts children
    asserting: tuple[str, ...] = ()  # its functions that may assert that there is CUDA
    is_program: bool = False  # it shows some sign of being run
    imports_pytest: bool = False
    defines_tests: bool = False
    defines_cuda: bool = False  # it has a method of that name
