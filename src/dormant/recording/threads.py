"""Reads the frames of the process's other threads."""

import gc
import sys
from _thread import get_ident
from operator import methodcaller
from types import FrameType


def thread_frames() -> dict[int, FrameType]:
    """Return the frame of each other thread.

    Python 3.11 may collect garbage meanwhile, under a lock that freeing a tensor turns into a
    deadlock. `map` lets no other thread run between the three calls.
    """
    calls = gc.isenabled, gc.disable, sys._current_frames
    was_collecting, _, frames = map(methodcaller("__call__"), calls)
    if was_collecting:
        gc.enable()
    del frames[get_ident()]  # it is this one, and would keep its callers' variables alive
    return frames  # type: ignore[no-any-return]
