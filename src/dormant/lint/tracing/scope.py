"""One run of a module, class or function body: its names, and the events so far."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from types import MappingProxyType

from ..events import Event, Kind, Test
from ..reading.modules import Module
from .values import Value

MODULE = "<module>"
DEFAULT_DEVICE = "torch default device"  # kept among the names


class Flow(Enum):
    ON = auto()
    LEFT = auto()  # by return, break or continue
    RAISED = auto()


class Scope:
    # Most scopes leave these as they are.
    only = ""  # if set, statements that do not bind this name are passed over
    owner: Value | None = None  # the class whose body this is
    attributes: dict[str, Value] | None = None  # if set, all that is assigned is noted here
    standing: tuple[tuple[Test, int], ...] = ()  # the arms that did not leave early
    unless = ""  # a condition under which it would have returned something else
    globals: Mapping[str, list[Value]] = MappingProxyType({})  # with all that each was given

    def __init__(
        self,
        module: Module,
        function: str = MODULE,
        parent: "Scope | None" = None,
        is_body: bool = True,
    ) -> None:
        self.module = module
        self.function = function
        self.parent = parent
        self.is_body = is_body
        # It belongs to the module being traced, whose globals are still changing.
        self.is_live: bool = parent.is_live if parent else False
        # Only its names are wanted, and not its events.
        self.is_muted: bool = bool(parent and is_body and parent.is_muted)
        self.names: dict[str, Value] = {}  # `a.b = c` is kept here too, as "a.b"
        self.stars: list[Value] = []
        self.events: list[Event] = []
        self.returns: list[Value] = []
        self.yields: list[Value] = []

    @classmethod
    def binding(cls, module: Module, name: str) -> "Scope":
        """One in which to work out a single global name."""
        scope = cls(module)
        scope.only, scope.is_muted = name, True
        return scope

    def emit(self, line: int, kind: Kind, subject: str = "", value: str = "") -> None:
        chain = (self.module.frame(line, self.function, self.is_body),)
        self.events.append(Event(kind, subject, value, "", chain, self.standing))

    def absorb(self, line: int, events: Sequence[Event]) -> None:
        """Take in the events of what is called at this line."""
        if events:
            frame = self.module.frame(line, self.function, self.is_body)
            call = Event(Kind.CALLBACK, chain=(frame,), branches=self.standing)
            self.events += [event.after(call) for event in events]

    def take(self, mark: int) -> list[Event]:
        """Remove the events since there were `mark` of them."""
        taken = self.events[mark:]
        del self.events[mark:]
        return taken

    def keep(self, mark: int, is_wanted: Callable[[Event], bool]) -> None:
        self.events[mark:] = filter(is_wanted, self.events[mark:])

    def revise(self, mark: int, change: Callable[[Event], Event]) -> None:
        if len(self.events) > mark:
            self.events[mark:] = map(change, self.events[mark:])

    def doubt(self, mark: int, test: Test, arm: int = 0) -> None:
        """The events since `mark` happen only in one arm of a test whose outcome is unknown."""
        if len(self.events) > mark:
            self.revise(mark, lambda e: e._replace(branches=((test, arm), *e.branches)))
