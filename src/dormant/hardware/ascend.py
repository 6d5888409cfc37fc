"""Huawei Ascend NPUs."""

from .device import Device
from .vendor import Selection, Vendor, at, plain_integer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence


class Ascend(Vendor):
    name = "Ascend"
    kind = "npu"
    variables = ("ASCEND_RT_VISIBLE_DEVICES",)

    def select(self, installed: "Sequence[Device]", environ: "Mapping[str, str]") -> Selection:
        value = environ.get("ASCEND_RT_VISIBLE_DEVICES")
        if value is None:
            return Selection(installed)
        if not value:
            return Selection((), "the value is empty")
        chosen: list[Device] = []
        for position, entry in enumerate(value.split(","), start=1):
            rest = entry.lstrip("0123456789")
            device = at(installed, plain_integer(entry.removesuffix(rest)))
            where = f"entry {position}, {entry!r},"
            if device and chosen and device.physical_index <= chosen[-1].physical_index:
                return Selection((), f"{where} is not in ascending order, which hides them all")
            if device:
                chosen.append(device)
            if rest or not device:
                return Selection(chosen, f"{where} ends the list")
        return Selection(chosen, "not in the list")
