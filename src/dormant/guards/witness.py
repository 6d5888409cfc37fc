"""A guard that stops nothing, and only notes who starts the driver."""

from ..calls import Call
from ..hardware.queries import is_initialized
from ..rules.findings import Frame
from ..rules.stacks import entry_call
from .culprit import Culprit, find_culprit, note_start
from .guard import Guard


class Witness(Guard):
    def __init__(self) -> None:
        self.culprits: dict[Frame, Culprit] = {}
        self._was_up = is_initialized()

    def waking(self, call: Call) -> None:
        if not is_initialized():
            culprit = note_start()
        elif call.role in ("asks", "describes") and not self._was_up:
            culprit = find_culprit()
            # Once the driver is up, torch itself asks from calls that would not have started it.
            if (entry := entry_call(culprit.stack)) and entry.is_harmless:
                return
        else:
            return
        self.culprits.setdefault(culprit.frame, culprit)
