"""What a finding says in the same words, whether a run made it or a reading of the source."""

# What breaks.
FROZEN = (
    "After this import, changes to {variable} are ignored, and forked children cannot use the "
    "device."
)
CANNOT_IMPORT = "The module cannot be imported on a laptop, in CI or on a login node."
WRONG_DEVICES = "The driver reads the variable only once, so the process runs on the wrong devices."
WRONG_COUNT = "Code that trusts the count starts too many workers, or asks for a missing device."

# What to write instead.
MOVE_CALL = "Move this into a function that runs when the answer is first needed."
MOVE_IMPORT = "Move this import into the function that needs it."
ASK_QUIETLY = (
    "To test for a GPU without starting the driver, use torch.cuda.device_count() > 0 or "
    "dormant.is_available()."
)
GUARD_IT = (
    "Move this into a function that runs when the device is needed, behind a test that there is "
    "one."
)
_SPAWN = 'multiprocessing.get_context("spawn")'
FORK_FIRST = f"Make this call after the fork, or start the child with {_SPAWN}."
SPAWN_INSTEAD = f'The "fork" start method cannot work here. Start the child with {_SPAWN}.'


def device_noun(backend: str) -> str:
    """As in "GPU 0" and "NPU 0"."""
    return "GPU" if backend == "cuda" else backend.upper()
