"""Keeps Dynamo out of the simulation, and records the errors that it raises."""

from collections.abc import Callable
from typing import Any

from ...recording.hooks.wrap import disguise
from ...recording.tracebacks import hide_our_frames
from ...torch_compat import compiler
from ..callers import OURS
from ..errors import compile_failure
from ..gaps import NotSimulatedError

SIMULATION = f"{OURS}.simulation."
# These say what the host lacks, and a machine with a GPU may well have it.
ABOUT_THE_HOST = {"InvalidCxxCompiler", "TritonMissing"}
ADVICE = {
    "Unsupported": "Write this so that it can be traced, as with torch.where or torch.cond for a "
    "branch on a tensor. Or move it out of the compiled function, or drop fullgraph=True.",
    "FailOnRecompileLimitHit": "Run with TORCH_LOGS=recompiles to see what changes between calls. "
    "Pass a changing number as a tensor, or mark a changing size as dynamic.",
}


def _causes(error: BaseException | None) -> list[BaseException]:
    found: list[BaseException] = []
    while error and error not in found:
        found.append(error)
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
    return found


def record(error: Exception) -> None:
    """Record an error of the compiler's, unless the simulation or the host has caused it."""
    causes = _causes(error)
    if not any(
        isinstance(each, NotSimulatedError) or type(each).__name__ in ABOUT_THE_HOST
        for each in causes
    ):
        compile_failure(error, "torch.compile", ADVICE.get(type(error).__name__, ""))


def _watched(convert: Callable[..., Any]) -> Callable[..., Any]:
    def convert_frame(converter: Any, frame: Any, *args: Any, **options: Any) -> Any:
        # A kernel in Python stands for compiled code, which Dynamo would never be shown.
        if str(frame.f_globals.get("__name__")).startswith(SIMULATION):
            return compiler.skip_with_callees()
        try:
            return convert(converter, frame, *args, **options)
        except Exception as error:
            record(error)
            hide_our_frames(error)
            raise

    return disguise(convert_frame, convert)


def watch(module: object) -> None:
    if compiler.convert_frame.is_expected():  # an old torch must still import
        compiler.convert_frame.wrap(_watched)
