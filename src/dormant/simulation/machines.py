"""GPU profiles, and machine names such as "2xa100,1xt4"."""

import re
import uuid
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import NamedTuple

from .. import native
from ..errors import DormantError, unknown
from ..hardware.device import Device

KIB, MIB = 1 << 10, 1 << 20
MAX_GPUS = 64


class Profile(NamedTuple):
    """The fields are in the order in which native/simulation/machine.c reads them."""

    name: str
    memory: int
    major: int
    minor: int
    processors: int
    threads_per_processor: int
    blocks_per_processor: int
    shared_memory: int
    l2_cache: int
    bus_width: int
    clock_khz: int
    memory_clock_khz: int


# fmt: off
PROFILES = {
    "h100": Profile("NVIDIA H100 80GB HBM3", 81559 * MIB, 9, 0, 132, 2048, 32, 228 * KIB, 50 * MIB,
                    5120, 1980000, 2619000),
    "a100": Profile("NVIDIA A100-SXM4-80GB", 81920 * MIB, 8, 0, 108, 2048, 32, 164 * KIB, 40 * MIB,
                    5120, 1410000, 1593000),
    "l4": Profile("NVIDIA L4", 23034 * MIB, 8, 9, 58, 1536, 24, 100 * KIB, 48 * MIB,
                  192, 2040000, 6251000),
    "t4": Profile("Tesla T4", 15360 * MIB, 7, 5, 40, 1024, 16, 64 * KIB, 4 * MIB,
                  256, 1590000, 5001000),
}
# fmt: on


@dataclass(frozen=True)
class Machine:
    name: str
    gpus: tuple[Profile, ...] = ()

    @property
    def is_real(self) -> bool:
        return self.name == "real"

    def devices(self) -> list[Device]:
        return [
            Device(
                kind="cuda",
                physical_index=index,
                name=gpu.name,
                uuid=_uuid(index),
                total_memory=gpu.memory,
                compute_capability=(gpu.major, gpu.minor),
            )
            for index, gpu in enumerate(self.gpus)
        ]

    def describe(self) -> str:
        entries = ((_uuid(index), *gpu) for index, gpu in enumerate(self.gpus))
        return ";".join(",".join(map(str, entry)) for entry in entries)

    def install(self, environ: MutableMapping[str, str]) -> None:
        """Make processes that start with `environ` run on this machine."""
        if not native.is_built():
            raise DormantError(
                f"cannot simulate {self.name}: dormant was installed without its native libraries. "
                "They need Linux, and a C compiler at install time."
            )
        folder = native.simulated_folder()
        environ.update(DORMANT_MACHINE=self.name, DORMANT_DEVICES=self.describe())
        # Only preloading beats the search path that is built into torch's own libraries.
        libraries = [folder / name for name in native.SIMULATED]
        native.preload(environ, [native.recorder_library(), *libraries])
        native.prepend_path(environ, "LD_LIBRARY_PATH", folder)


REAL = Machine("real")
CPU = Machine("cpu")


def _uuid(index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'dormant GPU {index}')}"


def parse_machine(text: str) -> Machine:
    name = "".join(text.lower().split())
    if name in (REAL.name, CPU.name):
        return Machine(name)
    gpus: list[Profile] = []
    for group in name.split(","):
        match = re.fullmatch(r"([0-9]{1,9})x(.*)", group)
        count, model = (int(match[1]), match[2]) if match else (1, group)
        if model not in PROFILES:
            examples = [f"{count}x{known}" for known in PROFILES]
            raise unknown("machine", text, [REAL.name, CPU.name, *examples])
        if count == 0 or len(gpus) + count > MAX_GPUS:
            raise DormantError(
                f"machine {text!r}: a simulated machine has 1 to {MAX_GPUS} GPUs. "
                "For none, use 'cpu'."
            )
        gpus += [PROFILES[model]] * count
    return Machine(name, tuple(gpus))
