"""The rules about the order in which a script does things.

They report only a sequence that is all in plain sight: the start, the change, and the later use.
"""

from collections.abc import Iterator, Sequence

from ...calls import CONTEXT, FORK_FLAG
from ...rules.catalogue import FORK_AFTER_INIT, LATE_VISIBILITY, STALE_COUNT
from ...rules.findings import Finding, Frame, Related
from ..events import AS_MAIN, COMPUTED, UNSET, Event, Kind
from ..program import Program
from ..tracing.environment import VISIBILITY
from .imports import driver_of

SPAWN = 'multiprocessing.get_context("spawn")'


def _can_all_happen(*events: Event) -> bool:
    return not any(one.excludes(other) for one in events for other in events)


def _devices(value: str) -> str:
    return value.replace(" ", "").rstrip(",")


class Script:
    def __init__(self, events: Sequence[Event], program: Program) -> None:
        self.events = [event for event in events if event.condition in ("", AS_MAIN)]
        self.program = program

    def findings(self) -> Iterator[Finding]:
        for index, event in enumerate(self.events):
            if event.kind not in (Kind.SET, Kind.FORK):
                continue
            before, after = self.events[:index], self.events[index + 1 :]
            if event.kind is Kind.SET and event.value != UNSET:
                yield from self._late_visibility(event, before, after)
                yield from self._stale_count(event, before, after)
            elif event.kind is Kind.FORK:
                yield from self._fork_after_init(event, before, after)

    def _line(self, event: Event) -> Frame:
        """The innermost frame in the checked files."""
        own = (frame for frame in reversed(event.chain) if self.program.is_checked(frame.path))
        return next(own, event.chain[0])

    def _note(self, event: Event, text: str) -> Related:
        return Related(self._line(event), text)

    def _is_same(self, write: Event, before: Sequence[Event], since: Event) -> bool:
        """Whether it writes the value that the variable had at an earlier event."""
        earlier = before[: before.index(since)]
        values = (e.value for e in reversed(earlier) if e[:2] == write[:2])
        return write.value != COMPUTED and _devices(next(values, UNSET)) == _devices(write.value)

    def _while_it_holds(self, write: Event, after: Sequence[Event]) -> Iterator[Event]:
        for event in after:
            if not write.excludes(event):
                if event[:2] == write[:2]:
                    return
                yield event

    def _starter(self, starts: Sequence[Event]) -> tuple[Event, bool]:
        """The first start, and whether the program went on to use a device on purpose."""
        own = (e for e in starts if sum(f.function == "<module>" for f in e.chain) == 1)
        return starts[0], any(event.value == CONTEXT for event in own)

    def _late_visibility(
        self, write: Event, before: Sequence[Event], after: Sequence[Event]
    ) -> Iterator[Finding]:
        def is_ours(event: Event) -> bool:
            return write.subject in VISIBILITY.get(event.backend, ()) and event.value != FORK_FLAG

        later = list(self._while_it_holds(write, after))
        starts = [e for e in before if e.kind is Kind.INIT and is_ours(e) and not write.excludes(e)]
        if not starts or self._is_same(write, before, starts[0]):
            return
        start, is_innocent = self._starter(starts)
        uses = (e for e in later if e.kind in (Kind.INIT, Kind.COUNT) and is_ours(e))
        if (use := next((e for e in uses if _can_all_happen(start, e)), None)) is None:
            return
        children = (e for e in later[: later.index(use)] if e.kind in (Kind.LAUNCH, Kind.FORK))
        blamed = write if is_innocent else start
        other = self._note(write, "the variable is changed here")
        message = f"{start.subject} starts {driver_of(start)} before {write.subject} is set"
        help = f"Set {write.subject} before this line, or make this call after it is set."
        if is_innocent:
            other = self._note(start, "the driver was started here")
            message = f"{write.subject} is set after the program has used a device"
            help = "Set it before the first use of a device, or choose one with set_device()."
        yield Finding(
            LATE_VISIBILITY.name,
            message,
            "The driver reads the variable only once, so the process runs on the wrong devices.",
            help,
            self._line(blamed),
            blamed.chain,
            (other, self._note(use, "the old devices are used here")),
            "warning" if any(children) else "error",
        )

    def _stale_count(
        self, write: Event, before: Sequence[Event], after: Sequence[Event]
    ) -> Iterator[Finding]:
        kept: dict[str, Event] = {}
        for event in before:
            if event.kind is Kind.KEEP and write.subject in VISIBILITY.get(event.backend, ()):
                kept.setdefault(event.value, event)
            elif event.kind is Kind.CLEAR:
                kept.pop(event.value, None)
        for event in self._while_it_holds(write, after):
            if event.kind not in (Kind.KEEP, Kind.REUSE, Kind.CLEAR):
                continue
            fill = kept.pop(event.value, None)
            if fill is None or event.kind is Kind.CLEAR or self._is_same(write, before, fill):
                continue
            holder = fill.value.rpartition(":")[2]
            if _can_all_happen(fill, write, event):
                yield Finding(
                    STALE_COUNT.name,
                    f"{holder} keeps the answer of {fill.subject} after {write.subject} changes",
                    "Code that trusts the count starts too many workers, or asks for a missing "
                    "device.",
                    f"Ask each time, which is cheap, or set {write.subject} first.",
                    self._line(fill),
                    fill.chain,
                    (
                        self._note(write, "the variable is changed here"),
                        Related(event.chain[0], "the old answer is used here"),
                    ),
                )

    def _fork_after_init(
        self, fork: Event, before: Sequence[Event], after: Sequence[Event]
    ) -> Iterator[Finding]:
        chosen = (e.value for e in reversed(before) if e.kind is Kind.START_METHOD)
        if (fork.value or next(chosen, "fork")) != "fork":
            return
        uses = (e for e in after if e.kind is Kind.CHILD_USE and e.value == fork.subject)
        if (use := next(uses, None)) is None:
            return
        starts = [e for e in before if e.kind is Kind.INIT and e.backend == use.backend]
        if not (starts := [event for event in starts if _can_all_happen(event, fork, use)]):
            return
        start, is_innocent = self._starter(starts)
        blamed = use if is_innocent else start
        other = self._note(use, "the child uses the device here")
        message = f"{start.subject} spoils the device for a child that is forked later"
        help = f"Make this call after the fork, or start the child with {SPAWN}."
        if is_innocent:
            other = self._note(start, "the parent started the driver here")
            message = f"a forked child calls {use.subject} after its parent has used a device"
            help = f'The "fork" start method cannot work here. Start the child with {SPAWN}.'
        yield Finding(
            FORK_AFTER_INIT.name,
            message,
            'The child fails with "Cannot re-initialize CUDA in forked subprocess".',
            help,
            self._line(blamed),
            blamed.chain,
            (self._note(fork, "forked here"), other),
        )


def order_findings(program: Program) -> Iterator[tuple[Finding, str]]:
    """Each finding, with the package that is to blame for it."""
    writers = program.doing(Kind.SET, Kind.FORK)
    # A module that only sets a variable may be imported too late by a script.
    importers = (path for writer in writers for path in program.importers.get(writer, ()))
    for path in sorted(filter(program.is_checked, {*writers, *importers})):
        for finding in Script(program.history(path), program).findings():
            if program.is_checked(finding.frame.path):
                yield finding, finding.stack[-1].package
