"""Lists Moore Threads GPUs."""

import ctypes

from ..events.device import Device
from . import system
from .vendor import Vendor


class MooreThreads(Vendor):
    name = "Moore Threads"
    kind = "musa"
    backend = "mccl"
    variables = ("MUSA_VISIBLE_DEVICES",)
    torch_package = "torch_musa"
    unconfirmed = "The variable lists numbers, and a bad entry ends it. libmtml survives a fork."

    def installed(self) -> list[Device]:
        mtml, session, count = system.library("libmtml.so"), ctypes.c_void_p(), ctypes.c_uint()
        if not mtml or mtml.mtmlLibraryInit(ctypes.byref(session)):
            return []
        failed = mtml.mtmlLibraryCountDevice(session, ctypes.byref(count))
        mtml.mtmlLibraryShutDown(session)
        return self.numbered(0 if failed else count.value)
