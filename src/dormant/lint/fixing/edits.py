"""A proposed change to a file."""

from typing import NamedTuple

OURS = "dormant"
# In an edit's text, this stands before the name of a helper: `helper.py` spells the call out.
HELPER = "\0"
ACCELERATOR_TYPE = f"{HELPER}accelerator_type()"
ACCELERATOR_DEVICE = f"{HELPER}accelerator_device()"
DISTRIBUTED_BACKEND = f"{HELPER}distributed_backend()"
END = "\1"  # after an index, which may have brackets of its own


def accelerator_device(index: str) -> str:
    return f"{HELPER}accelerator_device({index}{END})" if index else ACCELERATOR_DEVICE


Position = tuple[int, int]  # the line, from 1, and the character in it, from 0


class Edit(NamedTuple):
    start: Position
    end: Position
    text: str


class Fix(NamedTuple):
    edits: tuple[Edit, ...]
    is_safe: bool = True
    is_spent: bool = True  # what it writes is evaluated only where the old code used the device
    has_torch: bool = True  # its file imports torch at the top, so a helper that does adds nothing
    # It swaps `.cuda()` for `.to()`, which a class with a `cuda` method of its own may lack.
    assumes_torch: bool = False
