"""A guard that stops nothing. It keeps this process's device calls as a run, for the rules."""

import os
import sys

from ..calls import Call
from ..hardware.queries import is_initialized
from ..model.events import DeviceCall
from ..model.run import Process, Run
from ..record.journal import stack_from
from .culprit import caller_stack, note_start
from .guard import Guard


class CallLog(Guard):
    hears_tests = True

    def __init__(self) -> None:
        self.calls: dict[object, DeviceCall] = {}  # without repeats

    def waking(self, call: Call) -> None:
        if not is_initialized():
            note_start()
        self._note(call)

    def tested(self, call: Call) -> None:
        modules = (module for _, _, _, module, _ in stack_from(sys._getframe()))
        if not any("dormant.hardware." in module for module in modules):  # that is a guard asking
            self._note(call)

    def _note(self, call: Call) -> None:
        stack = caller_stack()
        if stack and call.name.endswith(f".{stack[-1].function}"):
            stack = stack[:-1]  # as in a recording, it ends at the caller
        backend = call.runtime or call.backend
        self.calls.setdefault(
            (call, stack),
            DeviceCall(
                name=call.name, backend=backend, effect=call.effect, role=call.role, stack=stack
            ),
        )

    def run(self) -> Run:
        return Run(processes=[Process(os.getpid(), events=list(self.calls.values()))])
