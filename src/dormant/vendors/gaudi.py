"""Lists Intel Gaudi cards. The physical index is the module ID, which survives a reboot."""

from ..events.device import Device
from . import system
from .grammar import Selection, plain_integer
from .vendor import Vendor

# The folder in sysfs, the folder of device files, and the name in both. Newer drivers come first.
CLASSES = (("/sys/class/accel", "/dev/accel", "accel"), ("/sys/class/habanalabs", "/dev", "hl"))


def _module_ids(folder: str, files: str, prefix: str) -> list[int]:
    names = (f"{prefix}{number}" for number in system.numbered(folder, prefix))
    cards = (f"{folder}/{name}" for name in names if system.can_open(f"{files}/{name}"))
    texts = (system.read(f"{c}/device/module_id") or system.read(f"{c}/module_id") for c in cards)
    return sorted({module for module in map(plain_integer, texts) if module is not None})


class Gaudi(Vendor):
    name = "Gaudi"
    kind = "hpu"
    backend = "hccl"
    variables = ("HABANA_VISIBLE_MODULES",)
    torch_package = "habana_frameworks.torch"
    unconfirmed = "A bad entry ends the list, and an empty value hides nothing."

    def installed(self) -> list[Device]:
        modules = next(filter(None, (_module_ids(*place) for place in CLASSES)), [])
        return [Device(kind=self.kind, physical_index=module) for module in modules]

    def select(self, installed: list[Device], environ: dict[str, str]) -> Selection:
        if environ.get("HABANA_VISIBLE_MODULES") == "":
            return Selection(installed, certain=False)
        return super().select(installed, environ)
