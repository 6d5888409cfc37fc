"""The rule mixed-devices."""

import re
from collections.abc import Iterator

from .. import source
from ..analysis.blame import Blame
from ..analysis.deaths import deaths
from ..analysis.naming import error_text
from ..model.events import Failure, Operand
from ..model.findings import Finding, Related
from ..model.rule import Rule
from ..model.run import Run

NO_INDEX = re.compile(r"""\.cuda\(\)|\.npu\(\)|["'](cuda|npu)["']""")


def _named(tensor: Operand) -> str:
    return f"`{tensor.name}`" if tensor.name else f"a tensor of shape {list(tensor.shape)}"


def _message(failure: Failure) -> str:
    if "numpy" in failure.message:
        return "NumPy is given a tensor that is on a device"
    places = [f"{_named(tensor)} is on {tensor.device}" for tensor in failure.tensors]
    return ", but ".join(places) or "this line mixes tensors that are on different devices"


def _origins(failure: Failure) -> Iterator[tuple[Operand, Related]]:
    for tensor, stack in zip(failure.tensors, failure.others, strict=False):
        if stack:
            yield tensor, Related(stack[-1], f"{_named(tensor)} was put on {tensor.device} here")


def _help(failure: Failure) -> str:
    if "numpy" in failure.message:
        return "Copy it to the host first, with tensor.cpu().numpy(). That is free on a CPU."
    for tensor in failure.tensors:
        if tensor.is_unregistered:
            return (
                f"{_named(tensor)} is a plain attribute, which Module.to() does not move. Register "
                "it with register_buffer(), or as an nn.Parameter. Keep layers in an nn.ModuleList."
            )
    if all(tensor.device != "cpu" for tensor in failure.tensors):
        for tensor, origin in reversed(list(_origins(failure))):
            if found := NO_INDEX.search(source.line_at(origin.frame)):
                return (
                    f"{found[0]} has no index, and so means the current device, which was "
                    f"{tensor.device}. Take the device from the other tensor: .to(other.device)."
                )
    return (
        "Make each tensor where it will be used, with device=other.device or other.new_zeros(), "
        "or move it there with .to(other.device)."
    )


def check(run: Run) -> Iterator[Finding]:
    for failure in deaths(run, MIXED_DEVICES.name):
        yield Blame(run).finding(
            MIXED_DEVICES.name,
            failure,
            message=_message(failure),
            breaks=f"On a CPU there is only one device. Here it fails with {error_text(failure)}.",
            help=_help(failure),
            related=[origin for _, origin in _origins(failure)],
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
)
