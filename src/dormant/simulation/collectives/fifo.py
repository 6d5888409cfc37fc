"""Models the buffer in which NCCL keeps one rank's sends to another until they are received.

The figures are NCCL 2.30's defaults, from its init.cc and enqueue.cc.
"""

import math
from collections import deque

from ..callers import Line
from .needs import Need

SLOTS = 8  # NCCL_STEPS
NVLINK_CHANNELS, PCIE_CHANNELS = 32, 2  # of a communicator
NVLINK_CHUNK, OTHER_CHUNK = 512 << 10, 128 << 10  # the bytes of a slot, in each channel


class Fifo:
    """Holds the sends that may not have been received. Each fills one slot or more."""

    def __init__(self, ranks: int, is_all_nvlink: bool) -> None:
        # The ranks share out the channels, in powers of two. PCIe and a network leave each one.
        channels = max(NVLINK_CHANNELS >> (ranks - 1).bit_length(), 1)
        self._slot_bytes = channels * NVLINK_CHUNK if is_all_nvlink else OTHER_CHUNK
        self._sends: deque[tuple[Need, int]] = deque()
        self.sends = self.recvs = 0  # how many this rank has begun with the other
        self.last_send: Line | None = None

    def add(self, size: int, recv: Need) -> list[Need]:
        """Add a send, and return the `recv`s that must make room for it. Its own may be one."""
        self._sends.append((recv, max(math.ceil(size / self._slot_bytes), 1)))
        awaited = []
        while sum(slots for _, slots in self._sends) > SLOTS:
            awaited.append(self._sends.popleft()[0])
        return awaited
