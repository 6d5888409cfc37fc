"""Names calls, errors and devices in the messages of findings."""

import re
from itertools import takewhile

from ... import source_files
from ...calls import TITLES
from ...calls.errors import CUDA_ERRORS
from ...calls.portability import RAISING
from ...events.findings import Finding
from ...events.frames import Frame
from ...events.kinds import DeviceCall, Failure, VariableWrite
from ...torch_compat import RUNS_BACKWARD
from .stacks import entry_call, is_framework


def _split(call: DeviceCall | Failure) -> tuple[list[Frame], list[Frame]]:
    """Split the stack into the program's frames and those of the framework that it called."""
    frames = [frame for frame in call.stack if not frame.is_standard_library]
    inside = list(takewhile(is_framework, reversed(frames)))[::-1]
    return frames[: len(frames) - len(inside)], inside


def other_framework(call: DeviceCall | Failure) -> str | None:
    """Return the name of the framework that the program called, unless that is torch."""
    _, inside = _split(call)
    return TITLES.get(inside[0].package if inside else call.name.partition(".")[0])


def _as_written(call: DeviceCall | Failure) -> str | None:
    """Return the call's name as its line spells it.

    The stack's own name is often that of a private module, which the user would not recognise.
    """
    outside, inside = _split(call)
    line = source_files.line_at(outside[-1]) if outside else ""
    for function in (*(frame.function for frame in inside), call.name.rpartition(".")[2]):
        if found := re.search(rf"((?:\w+\.)*\b{re.escape(function)})([(.])", line):
            return f"{found[1]}()" if found[2] == "(" else found[1]
    return None


def call_name(call: DeviceCall | Failure) -> str:
    """Return a name for the call that the reader can find on the line, or "this use of CUDA"."""
    if framework := other_framework(call):
        return _as_written(call) or f"this use of {framework}"
    entry = entry_call(call.stack)
    if entry and "._" not in entry.name:
        return f"{entry.name}()"
    if call.name.endswith(RUNS_BACKWARD):
        return "backward()"
    if call.name.endswith(".__enter__"):
        return f"{call.name.removesuffix('.__enter__')}()"
    outside, inside = _split(call)
    frames = outside + inside
    is_spelt = not call.is_native or not frames or call.name in source_files.line_at(frames[-1])
    if "._" in call.name.replace(".__config__", "") or not is_spelt:
        return f"this use of {call.backend.upper()}"
    return f"{inside[0].module}, through {call.name}()," if inside else f"{call.name}()"


def cuda_function(finding: Finding) -> str:
    """Return the line's `torch.cuda` function, if other accelerators have the same one."""
    entry = entry_call(finding.stack)
    text = f"{entry.name}(" if entry else source_files.line_at(finding.frame)
    called = re.findall(r"\bcuda\.(\w+)[(.]", text)
    # The current device is asked for in order to name one, which is hardcoded-device.
    return next((name for name in called if name in RAISING - {"current_device"}), "")


def describe_write(write: VariableWrite) -> str:
    return f"unsetting {write.name}" if write.value is None else f"{write.name}={write.value!r}"


def error_text(failure: Failure) -> str:
    if failure.code is None:
        return '"{}"'.format(failure.message.partition(". ")[0])
    if failure.code in CUDA_ERRORS:
        return f"error {failure.code} ({CUDA_ERRORS[failure.code]})"
    return f"error {failure.code}"


def device_noun(backend: str) -> str:
    """Return the word for a device in a message, such as "GPU" or "NPU"."""
    return "GPU" if backend == "cuda" else backend.upper()
