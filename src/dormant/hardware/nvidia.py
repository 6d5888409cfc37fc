"""NVIDIA GPUs. native/simulation/visibility.c is this grammar's twin."""

from .device import Device
from .vendor import Selection, Vendor, at, leading_integer, only_with_uuid, read_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


class Nvidia(Vendor):
    name = "NVIDIA"
    kind = "cuda"
    variables = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")

    def installed(self) -> "Sequence[Device]":
        from . import nvml

        return nvml.devices() or ()

    def select(self, installed: "Sequence[Device]", environ: "Mapping[str, str]") -> Selection:
        numbered = installed
        if environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            # The driver's "fastest first" is an unpublished heuristic. This is our stand-in.
            numbered = sorted(installed, key=lambda d: d.compute_capability or (0, 0), reverse=True)
        value = environ.get("CUDA_VISIBLE_DEVICES")
        if value is None:
            return Selection(numbered)
        if value.startswith("MIG-"):
            return Selection((), "only the driver can resolve a MIG instance", certain=False)

        def find(entry: str) -> Device | None:
            if not value.startswith("GPU-"):
                return at(numbered, leading_integer(entry))
            return only_with_uuid(installed, entry) if entry.startswith("GPU-") else None

        return read_list(value, find, repeat="hides all")
