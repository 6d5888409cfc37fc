"""Answers the questions of culprits that have been reported, so that their imports can be shared.

Otherwise a package with one guilty line at its root would be imported afresh for every module.
"""

import os
from collections.abc import Container
from typing import Any

from ..calls import Call
from ..guards.answers import answer
from ..guards.culprit import find_culprit
from ..guards.guard import NO_ANSWER, Guard


class KnownCulprits(Guard):
    def __init__(self, statements: Container[str]) -> None:
        """Each statement is "module:line"."""
        self.statements = statements
        self.has_answered = False

    def answer(self, call: Call, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        if call.backend != "cuda" or call.is_harmless:
            return NO_ANSWER
        frame = find_culprit().frame
        if f"{frame.module}:{frame.line}" not in self.statements:
            return NO_ANSWER
        self.has_answered = True
        if os.environ.get("DORMANT_MACHINE") == "cpu" and call.name == "torch.cuda.is_available":
            return False
        return answer(call, args, kwargs)
