"""Lists Huawei Ascend NPUs."""

import ctypes

from ..events.device import Device
from . import system
from .grammar import Selection, as_list, at, plain_integer
from .vendor import Vendor


class Ascend(Vendor):
    name = "Ascend"
    kind = "npu"
    backend = "hccl"
    variables = ("ASCEND_RT_VISIBLE_DEVICES",)
    torch_package = "torch_npu"
    unconfirmed = "Without libascend_hal, /dev/davinciN is counted, and numbered from 0."

    def installed(self) -> list[Device]:
        count = ctypes.c_int()
        get_count = getattr(system.library("libascend_hal.so"), "drvGetDevNum", None)
        if get_count and get_count(ctypes.byref(count)) == 0:
            return self.numbered(count.value)
        return self.numbered(len(system.numbered("/dev", "davinci")))

    def select(self, installed: list[Device], environ: dict[str, str]) -> Selection:
        value = environ.get("ASCEND_RT_VISIBLE_DEVICES")
        if value is None:
            return Selection(installed)
        if not value:
            return Selection([], "the value is empty")
        chosen: list[Device] = []
        for position, entry in enumerate(value.split(","), start=1):
            rest = entry.lstrip("0123456789")
            device = at(installed, plain_integer(entry.removesuffix(rest)))
            where = f"entry {position}, {entry!r},"
            if device and chosen and device.physical_index <= chosen[-1].physical_index:
                return Selection([], f"{where} is not in ascending order, which hides them all")
            if device:
                chosen.append(device)
            if rest or not device:
                return Selection(chosen, f"{where} ends the list")
        return Selection(chosen, "not in the list")

    def variables_for(self, devices: list[Device]) -> dict[str, str]:
        return {"ASCEND_RT_VISIBLE_DEVICES": as_list(devices, ascending=True)}
