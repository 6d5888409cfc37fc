"""The rules about the order in which a script does things.

An error needs the whole sequence in plain sight: the start, the change, and the later use.
"""

from collections.abc import Iterator, Sequence

from ...calls.spellings import NEEDS_NO_DEVICE
from ...model.effects import CONTEXT, FORK_FLAG
from ...model.findings import Finding, Related
from ...model.frames import Frame
from ...rules import fork_after_init, late_visibility, stale_count
from ...rules.fork_after_init import FORK_AFTER_INIT
from ...rules.late_visibility import LATE_VISIBILITY
from ...rules.stale_count import STALE_COUNT
from ...source import line_at
from ..events import AS_MAIN, COMPUTED, RESTORED, UNSET, Event, Kind
from ..program import Program
from ..tracing.environment import VISIBILITY, chooses_devices
from .imports import driver_of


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
            if not (chooses_devices(event) or event.kind is Kind.FORK) or event.value == RESTORED:
                continue
            before, after = self.events[:index], self.events[index + 1 :]
            if event.kind is Kind.FORK:
                yield from self._children(event, before, after)
            else:
                yield from self._late_visibility(event, before, after)
                yield from self._stale_count(event, before, after)

    def _children(
        self, fork: Event, before: Sequence[Event], after: Sequence[Event]
    ) -> Iterator[Finding]:
        chosen = (e.value for e in reversed(before) if e.kind is Kind.START_METHOD)
        start_method = fork.value or next(chosen, "") or "fork"
        # A child that is spawned imports the script again.
        again = [e for e in before if not e.condition and e.kind not in (Kind.FORK, Kind.CHILD)]
        for task in (e for e in after if e.kind is Kind.CHILD and e.subject == fork.subject):
            events = [event.after(task) for event in task.inside]
            if start_method == "fork":
                yield from self._fork_after_init(fork, before, events)
            if any(event.kind is Kind.SET for event in events):
                is_fresh = start_method == "spawn" and task.condition == AS_MAIN
                yield from Script([*again * is_fresh, *events], self.program).findings()

    def _line(self, event: Event) -> Frame:
        """The innermost frame in the checked files."""
        own = (frame for frame in reversed(event.chain) if self.program.is_checked(frame.path))
        return next(own, event.chain[0])

    def _is_own(self, event: Event) -> bool:
        return self.program.is_checked(event.chain[-1].path)

    def _note(self, event: Event, text: str) -> Related:
        return Related(self._line(event), text)

    def _is_same(self, write: Event, before: Sequence[Event], since: Event) -> bool:
        """Whether it may write the value that the variable had at an earlier event."""
        index = before.index(since)
        if write.value == UNSET and any(e[:2] == write[:2] for e in before[index:]):
            return True  # it undoes another write
        old = next((e for e in reversed(before[:index]) if e[:2] == write[:2]), None)
        if write.value != COMPUTED:
            return _devices(old.value if old else UNSET) == _devices(write.value)
        one, other = write.chain[-1], old.chain[-1] if old else None
        return bool(other and one != other and line_at(one).strip() == line_at(other).strip())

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
        use = next((e for e in uses if _can_all_happen(start, e)), None)
        meanwhile = later[: later.index(use)] if use else later
        is_for_a_child = any(event.kind in (Kind.LAUNCH, Kind.FORK) for event in meanwhile)
        is_undone = any(event[:2] == write[:2] for event in after) or write.value == UNSET
        # A value that stays, with no child to take it, is most likely for a use out of sight.
        if not use and (is_for_a_child or is_undone or not self._is_own(write)):
            return
        used = [self._note(use, "the old devices are used here")] if use else []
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
            late_visibility.BREAKS,
            help,
            self._line(blamed),
            blamed.chain,
            (other, *used),
            "warning" if is_for_a_child or not use else "error",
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
                    stale_count.BREAKS,
                    f"Ask each time, which is cheap, or set {write.subject} first.",
                    self._line(fill),
                    fill.chain,
                    (
                        self._note(write, "the variable is changed here"),
                        Related(event.chain[0], "the old answer is used here"),
                    ),
                )

    def _fork_after_init(
        self, fork: Event, before: Sequence[Event], child: Sequence[Event]
    ) -> Iterator[Finding]:
        calls = (e for e in child if e.kind is Kind.INIT and e.value != FORK_FLAG)
        # The others get their answer from the parent's cache, and succeed.
        uses = (
            e
            for e in calls
            if not e.subject.startswith(NEEDS_NO_DEVICE) and e.condition in ("", AS_MAIN)
        )
        if (use := next(uses, None)) is None:
            return
        starts = [e for e in before if e.kind is Kind.INIT and e.backend == use.backend]
        if not (starts := [event for event in starts if _can_all_happen(event, fork, use)]):
            return
        start, is_innocent = self._starter(starts)
        blamed = use if is_innocent else start
        other = self._note(use, "the child uses the device here")
        message = f"{start.subject} spoils the device for a child that is forked later"
        help = fork_after_init.FORK_FIRST
        if is_innocent:
            other = self._note(start, "the parent started the driver here")
            message = f"a forked child calls {use.subject} after its parent has used a device"
            help = fork_after_init.SPAWN_INSTEAD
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
    scripts = (path for path in program.checked if program.summaries[path].as_script)
    writers = program.doing(Kind.SET, Kind.FORK)
    # A module that only sets a variable may be imported too late by a script.
    importers = (path for writer in writers for path in program.importers.get(writer, ()))
    for path in sorted(filter(program.is_checked, {*scripts, *writers, *importers})):
        history = program.history(path, program.summaries[path].as_script)
        for finding in Script(history, program).findings():
            if program.is_checked(finding.frame.path):
                yield finding, finding.stack[-1].package
