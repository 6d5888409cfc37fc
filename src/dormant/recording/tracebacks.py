"""Tells whether an error is dormant's or the program's, and hides dormant's frames."""

from ..calls.torch import RERAISER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

    from .hooks.wrap import Function

OURS = __name__.partition(".")[0]
# Errors that are raised in these are about a device. The rest of torch serves the CPU too.
DEVICE_MODULES = (
    *("torch.cuda.", "torch.amp.", "torch.accelerator.", "torch.nn.parallel.data_parallel."),
    *("torch.backends.cuda.", "torch.backends.cudnn."),
)
CHECK_ERRORS = (RuntimeError, ValueError, TypeError)  # what TORCH_CHECK and its kin raise
# These raise a test's assertions, or re-raise the error of a worker or a replica.
NOT_CHECKS = ("torch.testing.", f"{RERAISER}.")
NAMES_A_DEVICE = (
    r"(?i)(?<![\w/-])(cuda|cudnn|cublas|npu|gpus?|devices?|autocast|capturing)(?![a-z/])"
)
ALSO_ON_THE_CPU = "dormant_also_on_the_cpu"  # an attribute of an error that was tried there


def traceback_entries(error: BaseException) -> "list[TracebackType]":
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    return steps


def _module(step: "TracebackType") -> str:
    return f"{step.tb_frame.f_globals.get('__name__')}."


def _is_ours(step: "TracebackType") -> bool:
    return _module(step).startswith(f"{OURS}.")


def _instruction(step: "TracebackType") -> str:
    from opcode import opname

    return opname[step.tb_frame.f_code.co_code[step.tb_lasti]]


def is_our_fault(error: BaseException) -> bool:
    """Return True if dormant's code went wrong, and was not raising a device's error."""
    steps = traceback_entries(error)
    if not steps or not _is_ours(steps[-1]) or not isinstance(error, Exception):
        return False
    is_meant = _instruction(steps[-1]) in ("RAISE_VARARGS", "RERAISE", "CALL_FUNCTION_EX")
    return not is_meant and not isinstance(error, (RuntimeError, OSError, MemoryError))


def is_about_a_device(error: BaseException, message: str) -> bool:
    """Return True if torch raised the error in its device code, or the message names a device."""
    import re

    steps = traceback_entries(error)
    if not steps or hasattr(error, ALSO_ON_THE_CPU) or is_our_fault(error):
        return False
    if type(error).__name__.startswith(("Dist", "NotSimulated", "UnsupportedTorch")):
        return False  # another rank has failed, or the simulation has
    module = _module(steps[-1])
    if module.startswith(DEVICE_MODULES):
        return True
    if module.startswith(NOT_CHECKS) or not isinstance(error, CHECK_ERRORS):
        return False
    # Compiled code leaves no frame, and the simulation's have been taken out.
    is_compiled = isinstance(error, RuntimeError) and _instruction(steps[-1]) != "RAISE_VARARGS"
    is_torchs = is_compiled or module.startswith(("torch.", f"{OURS}."))
    return is_torchs and bool(re.search(NAMES_A_DEVICE, message))


def hide_our_frames(error: BaseException | None) -> None:
    """Take dormant's frames out of an error and its causes, unless it is at fault."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        if not is_our_fault(error) and any(map(_is_ours, steps := traceback_entries(error))):
            following = None
            for step in reversed(steps):
                if not _is_ours(step):
                    step.tb_next, following = following, step
            error.__traceback__ = following
        error = error.__cause__ or error.__context__


def without_our_frames(function: "Function") -> "Function":
    """Wrap a replacement for compiled code, so that its errors show none of dormant's frames."""

    def wrapper(*args: object, **kwargs: object) -> object:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_our_frames(error)
            raise

    return wrapper
