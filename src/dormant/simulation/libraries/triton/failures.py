"""Records the errors of Triton's compiler, and a kernel that does not fit the GPU."""

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

from ....recording.errors import first_line
from ....recording.hooks.wrap import disguise
from ....recording.journal import Frame
from . import sources

__tracebackhide__ = True  # for pytest

# These only make the help more exact.
CURES = {
    "shared memory": "Use smaller blocks or a lower num_stages, or give triton.autotune a "
    "configuration that fits: it leaves out those that do not.",
    "tensor memory": "Use smaller blocks for the result of tl.dot.",
    "resource: threads": "Use a lower num_warps.",
    "not supported in this architecture": "Use a dtype that this GPU has, or choose the kernel by "
    "torch.cuda.get_device_capability().",
    "power of 2": "Round the size up with triton.next_power_of_2(), and mask what lies beyond it.",
    "is not defined": "Correct the name, or define it on every path that leads here.",
    "global variable": "Pass the value as an argument, or define it as tl.constexpr(value).",
    "tl.constexpr": "Annotate the parameter with tl.constexpr, so that the compiler has its value.",
}

_thread = threading.local()


@contextlib.contextmanager
def on_trial() -> Iterator[None]:
    """Record only a failure that leaves the block, in which an autotuner tries a configuration."""
    outer, _thread.failures = getattr(_thread, "failures", None), []
    try:
        yield
    except Exception as error:
        for failure, kernel in _thread.failures:
            if failure is error:
                _record(error, kernel)
        raise
    finally:
        _thread.failures = outer


def _reason(error: Any) -> str:
    """Return what is wrong in one line, without the excerpt that Triton puts first."""
    text = getattr(error, "error_message", None) or str(error)
    if hasattr(error, "node") and not error.error_message:
        text = "a static assertion fails"
    if complaint := re.search(r"^ptxas.*(?:error|fatal) +: (.*)", text, re.MULTILINE):
        return f"ptxas: {complaint[1]}"
    return re.sub(r"""^\w+Error\((['"])(.*)\1\)$""", r"\2", first_line(Exception(text)))


def _record(error: Exception, kernel: Any) -> None:
    """Record an error at the line of the kernel that it names, through each call of a helper."""
    from ...errors import compile_failure  # which imports torch, as Triton itself does not

    frames: list[Frame] = []
    reason = _reason(error)
    cause: Any = error
    while hasattr(cause, "node"):
        if frame := sources.frame_in_source(cause.src, getattr(cause.node, "lineno", 1), kernel):
            frames.insert(0, frame)
        has_its_own = cause.error_message or not cause.__cause__
        reason, cause = _reason(cause if has_its_own else cause.__cause__), cause.__cause__
    advice = next((cure for words, cure in CURES.items() if words in reason), "")
    compile_failure(error, "Triton", advice, frames, reason)


def _watch(owner: Any, name: str, kernel_of: Any, kind: Any = Exception) -> None:
    """Record a function's errors of a kind. `kernel_of` finds the kernel in its first argument."""
    function = getattr(owner, name)

    def watched(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (OSError, MemoryError):  # the host's trouble, such as a full disk
            raise
        except kind as error:
            kernel = kernel_of(args[0] if args else kwargs.get("src"))
            if getattr(_thread, "failures", None) is not None:
                _thread.failures.append((error, kernel))
            else:
                _record(error, kernel)
            raise

    setattr(owner, name, disguise(watched, function))


def watch_functions(jit: Any) -> None:
    sources.keep_functions(jit)
    if hasattr(jit.JITFunction, "_pack_args"):  # it checks options such as num_warps
        _watch(jit.JITFunction, "_pack_args", lambda kernel: kernel)


def watch_compiler(compiler: Any) -> None:
    _watch(compiler, "compile", lambda source: getattr(source, "fn", None))
    _watch(compiler.CompiledKernel, "_init_handles", lambda kernel: None, compiler.OutOfResources)
