"""Google TPUs, from the PCI bus: the other way is the cloud's metadata server."""

from . import system
from .device import Device
from .grammar import Selection, read_undocumented_list
from .vendor import Vendor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


PCI = "/sys/bus/pci/devices"
PCI_VENDOR = "0x1ae0"
MODELS = {
    "0x0027": "TPU v2 or v3",
    "0x0056": "TPU",
    "0x005e": "TPU v4",
    "0x0062": "TPU v5p",
    "0x0063": "TPU v5e",
    "0x006f": "TPU v6e",
    "0x0076": "TPU 7x",
}


class Tpu(Vendor):
    name = "TPU"
    kind = "xla"
    backend = "xla"
    variables = ("TPU_VISIBLE_CHIPS",)
    torch_package = "torch_xla"
    unconfirmed = "A bad entry ends the list. Chips are counted, though v2 and v3 have two cores."

    def installed(self) -> "Sequence[Device]":
        googles = [a for a in system.entries(PCI) if system.read(f"{PCI}/{a}/vendor") == PCI_VENDOR]
        names = filter(None, (MODELS.get(system.read(f"{PCI}/{a}/device")) for a in googles))
        return [Device(kind=self.kind, physical_index=i, name=n) for i, n in enumerate(names)]

    def select(self, installed: "Sequence[Device]", environ: "Mapping[str, str]") -> Selection:
        return read_undocumented_list(environ.get("TPU_VISIBLE_CHIPS"), installed)
