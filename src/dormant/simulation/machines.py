"""Lists the devices that can be simulated, and parses machine names such as "2xa100,1xt4"."""

import os
import re
import shutil
import sys
import uuid
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import NamedTuple

from .. import native
from ..errors import DormantError, unknown
from ..events.device import Device
from ..ranks import local_rank
from ..vendors import simulated
from ..vendors.catalogue import AMD, BUILT_IN, NVIDIA, present
from ..vendors.vendor import Vendor

KIB, MIB = 1 << 10, 1 << 20
MAX_GPUS = 64


class Profile(NamedTuple):
    """Describes a GPU model. native/simulation/machine.c reads the fields in this order."""

    name: str
    memory: int  # what CUDA can use
    reserved: int  # by the driver; nvidia-smi counts it in the total
    context: int  # what each process's context takes. docs/memory.md has the sources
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
    video_clock_khz: int
    idle_watts: int
    min_watts: int
    max_watts: int
    nvlinks: int
    pcie_generation: int
    pci_product: int
    architecture: str = ""  # only AMD's have one

    @property
    def vendor(self) -> str:
        return AMD.name if self.architecture else NVIDIA.name


# fmt: off
PROFILES = {
    "h100": Profile(
        "NVIDIA H100 80GB HBM3",
        memory=81080 * MIB, reserved=479 * MIB, context=426 * MIB, major=9, minor=0,
        processors=132, threads_per_processor=2048, blocks_per_processor=32,
        shared_memory=228 * KIB, l2_cache=50 * MIB, bus_width=5120,
        clock_khz=1980000, memory_clock_khz=2619000, video_clock_khz=1545000,
        idle_watts=70, min_watts=200, max_watts=700,
        nvlinks=18, pcie_generation=5, pci_product=0x2330,
    ),
    "a100": Profile(
        "NVIDIA A100-SXM4-80GB",
        memory=81049 * MIB, reserved=871 * MIB, context=426 * MIB, major=8, minor=0,
        processors=108, threads_per_processor=2048, blocks_per_processor=32,
        shared_memory=164 * KIB, l2_cache=40 * MIB, bus_width=5120,
        clock_khz=1410000, memory_clock_khz=1593000, video_clock_khz=1290000,
        idle_watts=60, min_watts=100, max_watts=400,
        nvlinks=12, pcie_generation=4, pci_product=0x20B2,
    ),
    "l4": Profile(
        "NVIDIA L4",
        memory=22563 * MIB, reserved=471 * MIB, context=256 * MIB, major=8, minor=9,
        processors=58, threads_per_processor=1536, blocks_per_processor=24,
        shared_memory=100 * KIB, l2_cache=48 * MIB, bus_width=192,
        clock_khz=2040000, memory_clock_khz=6251000, video_clock_khz=1770000,
        idle_watts=27, min_watts=40, max_watts=72,
        nvlinks=0, pcie_generation=4, pci_product=0x27B8,
    ),
    "t4": Profile(
        "Tesla T4",
        memory=14913 * MIB, reserved=447 * MIB, context=135 * MIB, major=7, minor=5,
        processors=40, threads_per_processor=1024, blocks_per_processor=16,
        shared_memory=64 * KIB, l2_cache=4 * MIB, bus_width=256,
        clock_khz=1590000, memory_clock_khz=5001000, video_clock_khz=1470000,
        idle_watts=26, min_watts=60, max_watts=70,
        nvlinks=0, pcie_generation=3, pci_product=0x1EB8,
    ),
    "h200": Profile(
        "NVIDIA H200",
        memory=143156 * MIB, reserved=615 * MIB, context=426 * MIB, major=9, minor=0,
        processors=132, threads_per_processor=2048, blocks_per_processor=32,
        shared_memory=228 * KIB, l2_cache=60 * MIB, bus_width=6016,
        clock_khz=1980000, memory_clock_khz=3201000, video_clock_khz=1545000,
        idle_watts=75, min_watts=200, max_watts=700,
        nvlinks=18, pcie_generation=5, pci_product=0x2335,
    ),
    "b200": Profile(
        "NVIDIA B200",
        memory=182631 * MIB, reserved=728 * MIB, context=422 * MIB, major=10, minor=0,
        processors=148, threads_per_processor=2048, blocks_per_processor=32,
        shared_memory=228 * KIB, l2_cache=126 * MIB, bus_width=7680,
        clock_khz=1965000, memory_clock_khz=3996000, video_clock_khz=1965000,
        idle_watts=140, min_watts=200, max_watts=1000,
        nvlinks=18, pcie_generation=5, pci_product=0x2901,
    ),
    "a100-40gb": Profile(
        "NVIDIA A100-SXM4-40GB",
        memory=40442 * MIB, reserved=518 * MIB, context=426 * MIB, major=8, minor=0,
        processors=108, threads_per_processor=2048, blocks_per_processor=32,
        shared_memory=164 * KIB, l2_cache=40 * MIB, bus_width=5120,
        clock_khz=1410000, memory_clock_khz=1215000, video_clock_khz=1290000,
        idle_watts=50, min_watts=100, max_watts=400,
        nvlinks=12, pcie_generation=4, pci_product=0x20B0,
    ),
    "a10g": Profile(
        "NVIDIA A10G",
        memory=22587 * MIB, reserved=441 * MIB, context=256 * MIB, major=8, minor=6,
        processors=80, threads_per_processor=1536, blocks_per_processor=16,
        shared_memory=100 * KIB, l2_cache=6 * MIB, bus_width=384,
        clock_khz=1710000, memory_clock_khz=6251000, video_clock_khz=1500000,
        idle_watts=16, min_watts=100, max_watts=300,
        nvlinks=0, pcie_generation=4, pci_product=0x2237,
    ),
    "l40s": Profile(
        "NVIDIA L40S",
        memory=45589 * MIB, reserved=479 * MIB, context=426 * MIB, major=8, minor=9,
        processors=142, threads_per_processor=1536, blocks_per_processor=24,
        shared_memory=100 * KIB, l2_cache=96 * MIB, bus_width=384,
        clock_khz=2520000, memory_clock_khz=9001000, video_clock_khz=1965000,
        idle_watts=33, min_watts=100, max_watts=350,
        nvlinks=0, pcie_generation=4, pci_product=0x26B9,
    ),
    "rtx4090": Profile(
        "NVIDIA GeForce RTX 4090",
        memory=24081 * MIB, reserved=483 * MIB, context=426 * MIB, major=8, minor=9,
        processors=128, threads_per_processor=1536, blocks_per_processor=24,
        shared_memory=100 * KIB, l2_cache=72 * MIB, bus_width=384,
        clock_khz=2520000, memory_clock_khz=10501000, video_clock_khz=2415000,
        idle_watts=20, min_watts=150, max_watts=450,
        nvlinks=0, pcie_generation=4, pci_product=0x2684,
    ),
    "rtx5090": Profile(
        "NVIDIA GeForce RTX 5090",
        memory=32199 * MIB, reserved=408 * MIB, context=422 * MIB, major=12, minor=0,
        processors=170, threads_per_processor=1536, blocks_per_processor=24,
        shared_memory=100 * KIB, l2_cache=96 * MIB, bus_width=512,
        clock_khz=2407000, memory_clock_khz=14001000, video_clock_khz=3090000,
        idle_watts=25, min_watts=400, max_watts=575,
        nvlinks=0, pcie_generation=5, pci_product=0x2B85,
    ),
    "mi300x": Profile(
        "AMD Instinct MI300X", architecture="gfx942:sramecc+:xnack-",
        memory=196592 * MIB, reserved=0, context=426 * MIB, major=9, minor=4,
        processors=304, threads_per_processor=2048, blocks_per_processor=2,
        shared_memory=64 * KIB, l2_cache=4 * MIB, bus_width=8192,
        clock_khz=2100000, memory_clock_khz=1300000, video_clock_khz=0,
        idle_watts=140, min_watts=0, max_watts=750,
        nvlinks=0, pcie_generation=5, pci_product=0x74A1,
    ),
}
# fmt: on


class Chip(NamedTuple):
    """Describes a device that a vendor's package adds to torch, which is simulated in Python."""

    name: str
    memory: int
    vendor: str


CHIPS = {"ascend": Chip("Ascend910B2", 65536 * MIB, "Ascend")}


@dataclass(frozen=True)
class Machine:
    """Describes a machine's devices, and sets the environment that simulates them."""

    name: str
    gpus: tuple[Profile, ...] = ()
    chips: tuple[Chip, ...] = ()

    @property
    def is_real(self) -> bool:
        return self.name == "real"

    @property
    def vendor(self) -> Vendor:
        names = {model.vendor for model in self.gpus or self.chips}
        return next((vendor for vendor in BUILT_IN if vendor.name in names), NVIDIA)

    def devices(self) -> list[Device]:
        kind = self.vendor.kind
        models: list[Profile | Chip] = [*self.gpus, *self.chips]
        devices = [
            Device(kind=kind, physical_index=index, name=model.name, total_memory=model.memory)
            for index, model in enumerate(models)
        ]
        for device, gpu in zip(devices, self.gpus, strict=False):
            device.uuid = self._uuid(device.physical_index)
            device.total_memory = gpu.memory + gpu.reserved
            if self.vendor is NVIDIA:  # only HIP, once it has started, gives AMD's
                device.compute_capability = gpu.major, gpu.minor
        return devices

    def _uuid(self, index: int) -> str:
        own = uuid.uuid5(uuid.NAMESPACE_OID, f"dormant GPU {index}")
        return f"GPU-{own.hex[:16] if self.vendor is AMD else own}"

    def describe(self) -> str:
        """Return the value of DORMANT_DEVICES, which native/simulation/machine.c parses."""
        entries = ((self._uuid(index), *gpu) for index, gpu in enumerate(self.gpus))
        return ";".join(",".join(map(str, entry)) for entry in entries)

    @property
    def needs_native_libraries(self) -> bool:
        """Return True if the C libraries exist, and there are GPUs to add or a driver to hide."""
        return native.is_built() and bool(self.gpus or native.has_driver())

    def install(self, environ: MutableMapping[str, str]) -> None:
        """Make processes that start with `environ` run on this machine."""
        # To count the host's NVIDIA GPUs would load the libraries that ours must come before.
        for vendor in list(present(but=NVIDIA if native.is_built() else None)):
            if vendor is not self.vendor:
                environ.update(vendor.variables_for([]))
        environ.update(DORMANT_MACHINE=self.name, DORMANT_DEVICES=self.describe())
        # A launcher stands for a node, unless it is itself only one rank of a job.
        if local_rank(environ) is None:
            environ["DORMANT_NODE"] = os.urandom(8).hex()
        native.add_boot_folder(environ)
        # Only NVIDIA's native simulation can be found as its hardware is.
        has_no_library = self.vendor is not NVIDIA or not native.is_built()
        environ[simulated.VARIABLE] = (
            simulated.describe(self.vendor.name, self.devices()) if has_no_library else ""
        )
        if self.needs_native_libraries:
            folder = native.simulated_folder()
            # Only preloading beats the search path that is built into torch's own libraries.
            libraries = [folder / name for name in native.SIMULATED]
            native.preload(environ, [native.recorder_library(), *libraries])
            native.prepend_path(environ, "LD_LIBRARY_PATH", folder)
            self._install_nvidia_smi(environ)

    def _install_nvidia_smi(self, environ: MutableMapping[str, str]) -> None:
        """Put the simulated nvidia-smi on PATH, if there are NVIDIA GPUs or a real one to hide."""
        tools = str(native.simulated_folder() / "bin")
        others = [f for f in environ.get("PATH", os.defpath).split(os.pathsep) if f != tools]
        has_nvidia = self.gpus and self.vendor is NVIDIA
        is_needed = has_nvidia or shutil.which("nvidia-smi", path=os.pathsep.join(others))
        environ["PATH"] = os.pathsep.join([tools, *others] if is_needed else others)
        environ["DORMANT_PYTHON"] = sys.executable


REAL = Machine("real")
CPU = Machine("cpu")


def _resized(model: Profile | Chip, size: str, machine: str) -> Profile | Chip:
    """Return the model with the memory that a size such as "96gb" gives it in nvidia-smi."""
    match = re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?)(gi?b|mi?b)", size)
    total = int(float(match[1]) * (KIB if match[2].startswith("g") else 1)) * MIB if match else 0
    memory = total - getattr(model, "reserved", 0)
    if memory <= getattr(model, "context", 0):
        raise DormantError(
            f"machine {machine!r}: after the colon, give each GPU's memory, of 2gb or more, as in "
            "8xh100:96gb or l4:20480mb"
        )
    return model._replace(memory=memory)


def parse_machine(text: str) -> Machine:
    """Return the machine for a name such as "2xa100,1xt4", or raise DormantError."""
    name = "".join(text.lower().split())
    if name in (REAL.name, CPU.name):
        return Machine(name)
    known: dict[str, Profile | Chip] = {**PROFILES, **CHIPS}
    models: list[Profile | Chip] = []
    for group in name.split(","):
        match = re.fullmatch(r"([0-9]{1,9})x(.*)", group)
        count, model = (int(match[1]), match[2]) if match else (1, group)
        model, colon, size = model.partition(":")
        if model not in known:
            if swapped := re.fullmatch(r"(.+)[x*]([0-9]{1,9})", group):  # as in h100x2
                count, model = int(swapped[2]), swapped[1]
            examples = [f"{count}x{other}" for other in known]
            like = f"{count}x{model}" if swapped else ""
            raise unknown("machine", text, [REAL.name, CPU.name, *examples], like)
        if count == 0 or len(models) + count > MAX_GPUS:
            raise DormantError(
                f"machine {text!r}: a simulated machine has 1 to {MAX_GPUS} GPUs. "
                "For none, use 'cpu'."
            )
        models += [_resized(known[model], size, text) if colon else known[model]] * count
    if len({model.vendor for model in models}) > 1:
        raise DormantError(f"machine {text!r}: a simulated machine has one vendor's devices")
    gpus = tuple(model for model in models if isinstance(model, Profile))
    return Machine(name, gpus, tuple(model for model in models if isinstance(model, Chip)))
