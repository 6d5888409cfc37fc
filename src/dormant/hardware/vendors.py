"""The vendors that dormant knows."""

from .ascend import Ascend
from .intel import Intel
from .nvidia import Nvidia
from .vendor import Vendor

NVIDIA = Nvidia()
BUILT_IN: tuple[Vendor, ...] = (Ascend(), NVIDIA, Intel())
