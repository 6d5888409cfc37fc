"""The machines for which source is traced."""

from enum import Enum, auto

# On another accelerator, these conditions mark a value that would differ with CUDA.
ASKED = "\0asked"  # a framework was asked whether there is a device
COMPARED = "\0compared"  # the type of a device was looked at
SPELLED = "\0spelled"  # all that is known of it is its name
OF_THE_MACHINE = (ASKED, COMPARED, SPELLED)


class Machine(Enum):
    NVIDIA = auto()  # Linux, with at least one GPU
    NONE = auto()  # Linux, with no accelerator
    OTHER = auto()  # every accelerator but CUDA's, so that each one's own branch is taken
