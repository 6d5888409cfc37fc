"""Lists the GPU of Apple silicon, which torch calls MPS."""

import os
import sys

from ..events.device import Device
from .vendor import Vendor


class Apple(Vendor):
    name = "Apple"
    kind = "mps"
    unconfirmed = "Every Mac with Apple silicon has one. Whether Metal has started is not known."

    def installed(self) -> list[Device]:
        is_apple_silicon = sys.platform == "darwin" and os.uname().machine == "arm64"
        return self.numbered(int(is_apple_silicon), "Apple GPU")
