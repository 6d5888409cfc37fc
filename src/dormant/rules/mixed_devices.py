"""The rule mixed-devices."""

import re
from collections.abc import Iterator

from .. import source_files
from ..events.findings import Finding, Related
from ..events.frames import Frame, Stack
from ..events.kinds import Failure, Operand
from ..events.rule import Rule
from ..events.run import Run
from .shared.assignments import assignment
from .shared.blame import Blame
from .shared.fatal import fatal_failures
from .shared.naming import error_text

NO_INDEX = re.compile(r"""\.cuda\(\)|\.npu\(\)|["'](cuda|npu)["']""")


def _named(tensor: Operand) -> str:
    return f"`{tensor.name}`" if tensor.name else f"a tensor of shape {list(tensor.shape)}"


def _message(failure: Failure) -> str:
    if "numpy" in failure.message:
        return "NumPy is given a tensor that is on a device"
    places = [f"{_named(tensor)} is on {tensor.device}" for tensor in failure.tensors]
    return ", but ".join(places) or "this line mixes tensors that are on different devices"


def _misplaced(failure: Failure) -> list[tuple[Operand, Stack]]:
    """Return the tensors that are in the wrong place: on the CPU, or else away from the model."""
    pairs = list(zip(failure.tensors, failure.others, strict=False))
    on_the_cpu = [pair for pair in pairs if pair[0].device == "cpu"]
    return on_the_cpu or [pair for pair in pairs if not pair[0].is_parameter] or pairs


def _origins(failure: Failure, line: Frame) -> Iterator[tuple[Operand, Related]]:
    for tensor, stack in _misplaced(failure):
        frame, verb = stack[-1] if stack else None, f"was put on {tensor.device}"
        if tensor.is_optimizer_state:
            verb = f"was loaded onto {tensor.device}"
        elif tensor.device == "cpu":  # only the source shows where such a tensor was made
            verb, attribute = "was made on the CPU", tensor.name.partition(".")[2]
            if frame and tensor.is_unregistered:
                frame = assignment(frame, f"self.{attribute}", is_before=False)
            elif tensor.name and not attribute:
                frame = assignment(line, tensor.name, is_before=True)
        if frame:
            yield tensor, Related(frame, f"{_named(tensor)} {verb} here")


def _help(failure: Failure, line: Frame) -> str:
    if "numpy" in failure.message:
        return "Copy it to the host first, with tensor.cpu().numpy(). That is free on a CPU."
    for tensor, _ in _misplaced(failure):
        if tensor.is_optimizer_state:
            return (
                "The optimizer's state was made or loaded before the model moved, and Module.to() "
                "does not move it. Move the model first, and then call optimizer.load_state_dict()."
            )
        if tensor.is_parameter and tensor.device == "cpu":
            return f"The module that has {_named(tensor)} was never moved. Call .to(device) on it."
        if tensor.is_unregistered:
            return (
                f"{_named(tensor)} is a plain attribute, which Module.to() does not move. Register "
                "it with register_buffer(), or as an nn.Parameter. Keep layers in an nn.ModuleList."
            )
    if all(tensor.device != "cpu" for tensor in failure.tensors):
        for tensor, origin in reversed(list(_origins(failure, line))):
            if found := NO_INDEX.search(source_files.line_at(origin.frame)):
                return (
                    f"{found[0]} has no index, and so means the current device, which was "
                    f"{tensor.device}. Take the device from the other tensor: .to(other.device)."
                )
    return (
        "Make each tensor where it will be used, with device=other.device or other.new_zeros(), "
        "or move it there with .to(other.device)."
    )


def check(run: Run) -> Iterator[Finding]:
    for failure in fatal_failures(run, MIXED_DEVICES.name):
        line = Blame(run).line(failure)
        yield Blame(run).finding(
            MIXED_DEVICES.name,
            failure,
            message=_message(failure),
            breaks=f"On a CPU there is only one device. Here it fails with {error_text(failure)}.",
            help=_help(failure, line),
            related=[origin for _, origin in _origins(failure, line)],
        )


MIXED_DEVICES = Rule(
    name="mixed-devices",
    summary="An operator is given tensors on different devices, or NumPy one on a device.",
    why="""\
On a CPU every tensor is on the same device, so tests pass. On a GPU, a tensor that `Module.to()`
did not move or that was made with no `device=` stays behind. With several GPUs, a bare `.cuda()`
means the current one, which need not be the model's.""",
    fine=(
        "A CPU tensor with no dimensions, and indices on the CPU, which hardware takes too.",
        "An error that the program catches and recovers from.",
    ),
    broken="""\
self.table = torch.linspace(0, 1, 8)""",
    repaired="""\
self.register_buffer("table", torch.linspace(0, 1, 8))""",
    check=check,
    needs_a_run=True,
    needs_tensors=True,
)
