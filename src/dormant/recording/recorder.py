"""Decides which calls to record, and writes their events."""

import os
import sys
from time import monotonic_ns

from ..calls import Call
from ..calls.errors import NO_CUDA_BINDING
from ..events.effects import INITIALISE
from .caches import AnswerCache, cached_callers
from .errors import class_names, first_line
from .hooks.imports import IMPORTS_IN_PROGRESS
from .hooks.wrap import disguise, leave_traceback
from .journal import FORMAT_VERSION, Journal, stack_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    from .hooks.wrap import Function

# Stop recording a call after this many repeats in one epoch, since it is in a loop.
LOOP_CALLS = 100

current: "Recorder"


class Epoch:
    """The calls seen since the last fork or change of a watched variable.

    Either can change what a call means, so each begins a new epoch, in which calls are recorded
    again.
    """

    def __init__(self) -> None:
        # Hashing code is slow, so a key holds its id, and the value keeps that from being reused.
        self.seen: dict[object, CodeType | None] = {}
        self.repeats: dict[Call, int] = {}


class Recorder:
    def __init__(self, journal: Journal, variables: list[str]) -> None:
        self.journal = journal
        self.variables = variables
        self.caches: list[AnswerCache] = []
        self.epoch = Epoch()
        self.at_next_epoch: list[Callable[[], None]] = []
        self.running: set[str] = set()  # the backends that the program has had torch start
        self.has_called = False
        self.forked_at = self.forked_by = 0

    def environ(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.variables if name in os.environ}

    def next_epoch(self) -> None:
        """Begin a new epoch, so that every call is recorded once more."""
        self.epoch = Epoch()
        for action in self.at_next_epoch:
            action()

    def _is_new(self, key: object, code: "CodeType | None" = None) -> bool:
        seen = self.epoch.seen
        if key in seen:
            return False
        seen[key] = code
        return True

    # Processes

    def started(self, parent: int, **fields: object) -> None:
        is_tracker = "resource_tracker import main" in "".join(sys.orig_argv[-1:])
        self.journal.write(
            "start",
            version=FORMAT_VERSION,
            pid=os.getpid(),
            parent=parent,
            python=True,
            program="resource_tracker" if is_tracker else os.path.basename(sys.executable or ""),
            **fields,
        )

    def before_fork(self) -> None:
        self.forked_at, self.forked_by = monotonic_ns(), os.getpid()

    def after_fork_in_child(self) -> None:
        self.next_epoch()
        self.started(self.forked_by, forked_at=self.forked_at, stack=stack_from(sys._getframe()))

    # Variables

    def watch_writes(self, write: "Function") -> "Function":
        """Wrap os.putenv or os.unsetenv, which os.environ goes through too."""

        def wrapper(*args: "Any") -> None:
            name = os.fsdecode(args[0]) if args and isinstance(args[0], (str, bytes)) else None
            if name in self.variables:
                self.check_caches()
            try:
                write(*args)
            except BaseException as error:
                leave_traceback(error)
                raise
            if name in self.variables:
                value = os.fsdecode(args[1]) if args[1:] else None
                stack = stack_from(sys._getframe())
                self.journal.write("environ", name=name, value=value, stack=stack)
                self.next_epoch()  # no sooner, or another thread's call could come before it

        return disguise(wrapper, write)

    # Framework calls

    def should_record(self, call: Call, caller: "FrameType | None", detail: object) -> bool:
        """Return True if the call should be recorded.

        During an import, every stack may be another line to blame. Otherwise, the first call from
        each function is enough.
        """
        code = caller.f_code if caller else None
        return bool(IMPORTS_IN_PROGRESS) or self._is_new((call, id(code), detail), code)

    def can_skip_repeats(self, call: Call) -> bool:
        """Count a call that succeeded, and return True if its repeats can be skipped in this epoch.

        Once the program has started a driver outside any import, later imports are no culprits,
        and torch's count is frozen.
        """
        if IMPORTS_IN_PROGRESS:
            return False
        if call.role == "starts":
            self.running.add(call.backend)
        repeats = self.epoch.repeats
        repeats[call] = repeats.get(call, 0) + 1
        if repeats[call] < LOOP_CALLS:
            return False
        if call.role in ("counts", "tests"):
            return call.backend in self.running
        return call.effect_on(None) == INITIALISE

    def called(self, call: Call, effect: str, caller: "FrameType | None", **fields: object) -> None:
        """Record a call, unless the same one with the same stack was recorded in this epoch."""
        self.has_called = True
        stack = stack_from(caller)
        if self._is_new((call, effect, stack, fields.get("device"), fields.get("count"))):
            self.journal.write(
                "call",
                name=call.name,
                backend=call.runtime or call.backend,
                effect=effect,
                role=call.role,
                **{key: value for key, value in fields.items() if value is not None},
                stack=stack,
            )

    def answered(self, call: Call, result: object, caller: "FrameType | None") -> None:
        """Record a call whose result matters, such as a device count."""
        if call.role == "tests":
            if IMPORTS_IN_PROGRESS and result is True:
                self.called(call, call.effect, caller)
        elif call.role == "describes":
            if self.should_record(call, caller, caller and caller.f_back and caller.f_back.f_code):
                self._follow_caches(call, None, caller)
        elif type(result) is int and self.should_record(call, caller, result):
            # The count follows os.environ, which os.putenv and C code leave behind.
            self.called(call, call.effect, caller, count=result, environ=self.environ())
            self._follow_caches(call, result, caller)

    def failed(self, call: Call, error: BaseException, caller: "FrameType | None") -> None:
        """Record a call that raised an error about the device."""
        if call.role in ("computes", "joins"):  # these fail for many reasons besides the device
            return
        lacks_cuda = isinstance(error, AttributeError) and NO_CUDA_BINDING in str(error)
        is_about_the_device = lacks_cuda or isinstance(error, (RuntimeError, AssertionError))
        if is_about_the_device or call.role == "connects":
            message = first_line(error)
            if self.should_record(call, caller, message):
                self.journal.write(
                    "failure",
                    name=call.name,
                    backend=call.runtime or call.backend,
                    message=message,
                    exception=class_names(error),
                    stack=stack_from(caller),
                )

    # Cached answers

    def _follow_caches(self, call: Call, count: int | None, caller: "FrameType | None") -> None:
        for function in cached_callers(caller):
            if not self.caches:
                self._check_caches_at_exit()
            others = [cache for cache in self.caches if cache.function is not function]
            cache = AnswerCache(function, call.backend, count, self.environ(), caller)
            self.caches = [*others, cache]

    def _check_caches_at_exit(self) -> None:
        import atexit

        exit_at_once = os._exit  # how multiprocessing's workers end

        def check_and_exit(status: int) -> None:
            self.check_caches()
            exit_at_once(status)

        atexit.register(self.check_caches)
        os._exit = disguise(check_and_exit, exit_at_once)

    def check_caches(self, or_would: bool = False) -> None:
        """Record the answers that caches have given out since the variables last changed."""
        for cache in self.caches:
            if cache.was_hit(or_would):
                self.journal.write(
                    "cached",
                    name=cache.function.__name__,
                    backend=cache.backend,
                    count=cache.count,
                    filled=cache.environ,
                    environ=self.environ(),
                    stack=cache.stack,
                )
