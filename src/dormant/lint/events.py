"""What a module does when it runs, in order. Tracing writes events, and the rules read them."""

from enum import Enum, auto
from typing import NamedTuple

from ..model.frames import Frame, Stack


class Kind(Enum):
    """The comments say what an event's `subject` and `value` hold."""

    IMPORT = auto()  # the module's file; DEFERRED under `dormant.defer_init()`
    MISSING = auto()  # the name of a package that is not installed
    COMPUTED_IMPORT = auto()  # of a module whose name is unknown
    UNFOLLOWED = auto()  # why a call was not followed
    INIT = auto()  # the call; its effect, as in the call table
    COUNT = auto()  # a call that asks about devices and leaves the driver asleep
    FAIL = auto()  # a call that raises for want of a device
    RAISE = auto()  # the class of the exception
    SET = auto()  # an environment variable; its new value
    KEEP = auto()  # the call whose answer is kept; the constant or cache that keeps it
    REUSE = auto()  # SHOWN if it is only printed; the constant that is read
    CLEAR = auto()  # ; the cache
    START_METHOD = auto()  # ; the one that multiprocessing is to use
    FORK = auto()  # the process or pool; its start method, or nothing for the default
    CHILD = auto()  # the process or pool that does what is `inside`
    LAUNCH = auto()  # another program, which inherits the environment
    COMMAND_LINE = auto()  # it is parsed, as only a program does
    TEST = auto()  # a marker or a skip of a test framework, so that the module holds tests
    # These two never leave the interpreter.
    CALLBACK = auto()  # a decorator calls what it decorates
    YIELD = auto()


# Values of a variable, besides those that are spelled out.
UNSET = "\0unset"
RESTORED = "\0restored"
COMPUTED = "\0computed"
DEFERRED = "deferred"
SHOWN = "shown"
# Conditions, besides an environment variable or a test for another vendor's machine.
AS_MAIN = "\0main"
IN_CHILD = "\0child"
REMOTE = "tests whose outcomes are unknown"
LOCAL = "local"  # in the name of what keeps a count, where a global has its line

Test = tuple[str, int, int]  # the module, line and column of a test whose outcome is unknown


class Event(NamedTuple):
    kind: Kind
    subject: str = ""
    value: str = ""
    backend: str = ""
    chain: Stack = ()
    branches: tuple[tuple[Test, int], ...] = ()  # the arms that lead here
    condition: str = ""  # it does not happen by default, but does under this
    only_if_first: bool = False  # it does nothing after one of the same kind and subject
    inside: "tuple[Event, ...]" = ()

    @property
    def is_certain(self) -> bool:
        return not self.branches and not self.condition

    @property
    def statement(self) -> Frame:
        """The innermost statement that runs at import."""
        found, in_statement = self.chain[0], False
        for frame in self.chain:
            in_statement = frame.function == "<module>" or (in_statement and frame.is_body)
            found = frame if in_statement else found
        return found

    def after(self, outer: "Event") -> "Event":
        """This event, as seen from the call or import `outer` that leads to it."""
        return Event(
            self.kind,
            self.subject,
            self.value,
            self.backend,
            outer.chain + self.chain,
            outer.branches + self.branches,
            self.condition or outer.condition,
            self.only_if_first,
            self.inside,
        )
