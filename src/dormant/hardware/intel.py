"""Intel GPUs."""

from .device import Device
from .vendor import Selection, Vendor, leading_integer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


class Intel(Vendor):
    name = "Intel"
    kind = "xpu"
    variables = ("ZE_AFFINITY_MASK",)

    def select(self, installed: "Sequence[Device]", environ: "Mapping[str, str]") -> Selection:
        value = environ.get("ZE_AFFINITY_MASK")
        if value is None:
            return Selection(installed)
        numbers = {leading_integer(entry) for entry in value.split(",")}
        kept = [device for number, device in enumerate(installed) if number in numbers]
        return Selection(kept, "not in the mask")
