"""Lists Google TPUs from the PCI bus, since the other way is the cloud's metadata server."""

from ..events.device import Device
from . import system
from .vendor import Vendor

PCI = "/sys/bus/pci/devices"
PCI_VENDOR = "0x1ae0"
BOUNDS = {1: "1,1,1", 2: "1,2,1"}  # the topology that goes with a part of a host's chips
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

    def installed(self) -> list[Device]:
        googles = [a for a in system.entries(PCI) if system.read(f"{PCI}/{a}/vendor") == PCI_VENDOR]
        names = filter(None, (MODELS.get(system.read(f"{PCI}/{a}/device")) for a in googles))
        return [Device(kind=self.kind, physical_index=i, name=n) for i, n in enumerate(names)]

    def variables_for(self, devices: list[Device]) -> dict[str, str]:
        values = super().variables_for(devices)
        if len(devices) in BOUNDS and len(devices) < len(self.inventory()):
            for unit in ("HOST", "PROCESS"):  # older and newer names
                values[f"TPU_CHIPS_PER_{unit}_BOUNDS"] = BOUNDS[len(devices)]
                values[f"TPU_{unit}_BOUNDS"] = "1,1,1"
        return values
