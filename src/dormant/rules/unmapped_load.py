"""The rule unmapped-load. Only source shows it, so `lint.portability` looks for it."""

from ..model.rule import Rule

UNMAPPED_LOAD = Rule(
    name="unmapped-load",
    summary="`torch.load` has no `map_location`, in library or distributed code.",
    why="""\
Each tensor goes back to the device that it was saved from. A checkpoint from a GPU then fails to
load on any other machine, and in a distributed job every rank fills the GPU of the rank that saved
it. This is a warning.""",
    fine=(
        "A script or a test that is not distributed.",
        "Code behind a CUDA test that is not distributed.",
        "Arguments that are passed on with `*` or `**`.",
        "What is saved from the CPU, going by its name: a data set, a scheduler, a vocabulary.",
        "Published weights. The source cannot tell where they were saved.",
        "A file that this rank, or this function, has saved.",
    ),
    broken="""\
state = torch.load(path)""",
    repaired="""\
state = torch.load(path, map_location="cpu")""",
    is_portability=True,
)
