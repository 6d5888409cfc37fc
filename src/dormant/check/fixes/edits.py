"""A proposed change to a file."""

from typing import NamedTuple

OURS = "dormant"
# In an edit's text, this stands before the name of a helper: `helper.py` spells the call out.
HELPER = "\0"
END = "\1"  # after a helper's argument, which may have brackets of its own


def helper(name: str, argument: str = "") -> str:
    return f"{HELPER}{name}({argument}{END})"


ACCELERATOR_TYPE = helper("accelerator_type")
ACCELERATOR_DEVICE = helper("accelerator_device")
TORCH = helper("torch")

Position = tuple[int, int]  # the line, from 1, and the character in it, from 0


class Edit(NamedTuple):
    start: Position
    end: Position
    text: str


class Fix(NamedTuple):
    edits: tuple[Edit, ...]
    is_safe: bool = True
    # What it writes is evaluated only where the old code used the device.
    is_used_at_once: bool = True
    has_torch: bool = True  # its file imports torch at the top, so a helper that does adds nothing
    # It swaps `.cuda()` for `.to()`, which a class with a `cuda` method of its own may lack.
    assumes_torch: bool = False

    @property
    def needs_a_helper(self) -> bool:
        return any(HELPER in edit.text for edit in self.edits)
