"""A proposed change to a file."""

from typing import NamedTuple

# In an edit's text, this stands before the name of a helper: it becomes "dormant." or nothing.
HELPER = "\0"
ACCELERATOR_TYPE = f"{HELPER}accelerator_type()"
ACCELERATOR_DEVICE = f"{HELPER}accelerator_device()"
DISTRIBUTED_BACKEND = f"{HELPER}distributed_backend()"

Position = tuple[int, int]  # the line, from 1, and the character in it, from 0


class Edit(NamedTuple):
    start: Position
    end: Position
    text: str


class Fix(NamedTuple):
    edits: tuple[Edit, ...]
    is_safe: bool = True
    # It swaps `.cuda()` for `.to()`, which a class with a `cuda` method of its own may lack.
    assumes_torch: bool = False
