"""The rules hardcoded-device and hardcoded-backend, on a machine that has no CUDA device."""

import ast
from collections.abc import Iterator

from ..calls.errors import NO_CUDA_ERRORS
from ..rules import source
from ..rules.catalogue import HARDCODED_BACKEND, HARDCODED_DEVICE
from ..rules.findings import Finding, Frame
from .blame import Blame, own_frames
from .failures import error_text
from .recording import Event

EXITS = ("exit", "_exit", "abort")
EXPECTING = ("suppress", "raises", "assertRaises", "assertRaisesRegex")


def _name(node: ast.AST) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _falls_back(handler: ast.ExceptHandler) -> bool:
    caught = [*getattr(handler.type, "elts", [handler.type])]
    broad = ("BaseException", "Exception", "RuntimeError", "AssertionError", "ValueError")
    if handler.type and not any(_name(kind) in broad for kind in caught):
        return False
    last = handler.body[-1]
    return (
        not isinstance(last, ast.Raise) and _name(getattr(last, "value", None) or last) not in EXITS
    )


def _catches(statement: ast.stmt, line: int) -> bool:
    if isinstance(statement, ast.Try) and line <= (statement.body[-1].end_lineno or 0):
        return any(map(_falls_back, statement.handlers))
    items = statement.items if isinstance(statement, ast.With) else ()
    return any(_name(item.context_expr) in EXPECTING for item in items)


def _survives_an_error(frame: Frame) -> bool:
    return any(_catches(statement, frame.line) for statement in source.statements_around(frame))


def _was_only_a_try(blame: Blame, failure: Event) -> bool:
    """Whether the code that reached for CUDA is ready to do without.

    A test runner or a worker's main loop catches every error, and that is no fallback.
    """
    line, frames = blame.line(failure), own_frames(failure)
    below = frames[frames.index(line) :] if line in frames else ()
    above = [frame for frame in frames if frame.package == line.package or not frame.is_installed]
    return any(_survives_an_error(f) for f in (*above, *below) if not f.is_standard_library)


def hardcoded(blame: Blame) -> Iterator[Finding]:
    run = blame.run
    has_cuda = any(device.kind == "cuda" for devices in run.devices.values() for device in devices)
    if has_cuda or run.target:  # for an import it is import-needs-device
        return
    for failure in run.events("failure"):
        message = failure.fields.get("message") or ""
        if _was_only_a_try(blame, failure):
            continue
        breaks = f"Without an NVIDIA GPU it fails with {error_text(failure)}."
        if any(words in message for words in NO_CUDA_ERRORS):
            yield blame.finding(
                HARDCODED_DEVICE.name,
                failure,
                message="this line asks for CUDA, which the machine does not have",
                breaks=breaks,
                help="Name the device with dormant.accelerator_device(), or its type with "
                "dormant.accelerator_type(). Reach functions such as synchronize() through "
                "torch.get_device_module() of that type.",
            )
        elif failure.name.startswith("torch.distributed.") and "nccl" in message.lower():
            yield blame.finding(
                HARDCODED_BACKEND.name,
                failure,
                message="this line asks for NCCL, which the machine does not have",
                breaks=breaks,
                help="Pass dormant.distributed_backend() as the backend.",
            )
