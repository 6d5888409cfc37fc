"""Lists Cambricon MLUs."""

import ctypes

from ..events.device import Device
from . import system
from .grammar import Selection, as_list, at, plain_integer, read_list
from .vendor import Vendor

CNDEV_VERSION = 6


class Cambricon(Vendor):
    name = "Cambricon"
    kind = "mlu"
    backend = "cncl"
    variables = ("CN_VISIBLE_DEVICES", "MLU_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    torch_package = "torch_mlu"
    unconfirmed = "Without libcndev, /dev/cambricon_devN is counted. UUIDs are not resolved."

    def installed(self) -> list[Device]:
        cndev = system.library("libcndev.so")
        cards = (ctypes.c_int * 2)(CNDEV_VERSION, 0)  # it fills in the count
        if cndev and cndev.cndevInit(0) == 0 and cndev.cndevGetDeviceCount(cards) == 0:
            return self.numbered(cards[1])
        return self.numbered(len(system.numbered("/dev", "cambricon_dev")))

    def select(self, installed: list[Device], environ: dict[str, str]) -> Selection:
        value = next((environ[name] for name in self.variables if name in environ), None)
        selection = read_list(
            value, installed, lambda entry: at(installed, plain_integer(entry.strip())), "hides all"
        )
        selection.certain = (value or "").partition(",")[0].count("-") < 2  # not a UUID
        return selection

    def variables_for(self, devices: list[Device]) -> dict[str, str]:
        name = "CN_VISIBLE_DEVICES"  # it wins where it is set
        return {name if system.environment([name]) else "MLU_VISIBLE_DEVICES": as_list(devices)}
