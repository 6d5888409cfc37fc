"""Lists AMD GPUs. ROCr filters them first, and HIP then numbers what is left."""

from .. import torch_compat
from ..events.device import Device
from . import cuda_driver, simulated, system, torch_probe
from .grammar import Selection, at, only_with_uuid, plain_integer, read_list
from .vendor import Vendor

NODES = "/sys/class/kfd/kfd/topology/nodes"


def _properties(name: str) -> dict[str, int]:
    pairs = (line.partition(" ") for line in system.read(name).splitlines())
    return {key: plain_integer(value) or 0 for key, _, value in pairs}


def _name(gpu: dict[str, int]) -> str:
    """Return the product's name, or else its architecture. KFD only says "ip discovery"."""
    card = f"/sys/class/drm/renderD{gpu.get('drm_render_minor')}/device"
    major, rest = divmod(gpu.get("gfx_target_version", 0), 10000)  # 90402 is gfx942
    architecture = f" gfx{major}{rest // 100:x}{rest % 100:x}" if major else ""
    return system.read(f"{card}/product_name") or f"AMD GPU{architecture}"


def _c_integer(text: str) -> int | None:
    """Parse the text as strtol does in base 0, so hexadecimal and octal too, or return None."""
    digits = text.lstrip("+-")
    base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
    try:
        is_plain = digits.isascii() and digits.isalnum() and not digits.startswith("0o")
        return int(text, base) if is_plain else None
    except ValueError:
        return None


def _rocr(value: str | None, devices: list[Device]) -> Selection:
    def find(entry: str) -> Device | None:
        entry = entry.strip().lower()
        if entry.startswith("gpu-"):
            return only_with_uuid(devices, f"GPU-{entry[4:]}") if entry[4:] else None
        return at(devices, _c_integer(entry))

    return read_list(value, devices, find, repeat="ends")


def _hip(value: str | None, devices: list[Device]) -> Selection:
    def find(entry: str) -> Device | None:
        if entry.startswith("GPU-"):
            return next((device for device in devices if entry in (device.uuid or "")), None)
        number = plain_integer(entry)
        return at(devices, number) if str(number) == entry else None

    return read_list(value, devices, find, repeat="skipped")


class Amd(Vendor):
    name = "AMD"
    kind = "cuda"
    backend = "nccl"
    variables = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    torch_build = "hip"
    often_integrated = True
    unconfirmed = "An empty HIP value hides every GPU. An open /dev/kfd means a started driver."

    def installed(self) -> list[Device]:
        if not system.can_open("/dev/kfd"):
            return torch_probe.installed(self) if torch_probe.has_windows_driver() else []
        devices: list[Device] = []
        for node in system.numbered(NODES):
            gpu = _properties(f"{NODES}/{node}/properties")
            render_node = f"/dev/dri/renderD{gpu.get('drm_render_minor')}"
            if gpu.get("simd_count") and system.can_open(render_node):
                memory = _properties(f"{NODES}/{node}/mem_banks/0/properties")
                device = Device(
                    kind=self.kind,
                    physical_index=len(devices),
                    name=_name(gpu),
                    uuid=f"GPU-{gpu['unique_id']:016x}" if gpu.get("unique_id") else None,
                    total_memory=memory.get("size_in_bytes"),
                )
                devices.append(device)
        return devices

    def select(self, installed: list[Device], environ: dict[str, str]) -> Selection:
        first = _rocr(environ.get("ROCR_VISIBLE_DEVICES"), installed)
        variable = next((name for name in self.variables[:2] if name in environ), "")
        second = _hip(environ.get(variable), first.devices)
        reasons = [
            f"{name}: {layer.reason}"
            for name, layer, given in (
                ("ROCR_VISIBLE_DEVICES", first, installed),
                (variable, second, first.devices),
            )
            if len(layer.devices) < len(given)
        ]
        return Selection(second.devices, "; ".join(reasons))

    def as_torch_counts(self, environ: dict[str, str]) -> dict[str, str]:
        if "ROCR_VISIBLE_DEVICES" not in environ:
            return environ
        return {name: value for name, value in environ.items() if name != "CUDA_VISIBLE_DEVICES"}

    def has_started(self) -> bool:
        if not self.is_simulated:
            # HIP has no passive probe: asking it for a count starts it.
            return super().has_started() or system.is_open("/dev/kfd")
        is_bad_fork = torch_compat.is_in_bad_fork(self.torch_module())
        return super().has_started() or cuda_driver.frozen() is not None or is_bad_fork

    def at_start(self) -> Selection:
        if not self.is_simulated or simulated.environ_at_start() is not None:
            return super().at_start()
        # The native simulation has the devices. Its UUIDs are the digits of AMD's, as bytes.
        now, by_uuid = self.would_see(), {device.uuid: device for device in self.inventory()}
        uuids = (bytes.fromhex(gpu[4:].replace("-", "")) for gpu, *_ in cuda_driver.frozen() or ())
        devices = [by_uuid[f"GPU-{digits.decode()}"] for digits in uuids]
        if not devices or devices == now.devices:
            return now
        return Selection(devices, "the variable changed after the driver had started")

    def variables_for(self, devices: list[Device]) -> dict[str, str]:
        # HIP numbers what ROCr leaves, so the first layer stays as it is.
        environ = system.environment(self.variables)
        left = _rocr(environ.get("ROCR_VISIBLE_DEVICES"), self.inventory()).devices
        value = ",".join(str(left.index(device._replace(index=None))) for device in devices) or "-1"
        names = ["HIP_VISIBLE_DEVICES", *environ.keys() & {"CUDA_VISIBLE_DEVICES"}]
        return dict.fromkeys(names, value)
