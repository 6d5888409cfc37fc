"""Lists NVIDIA GPUs. Keep `Nvidia.select` in step with native/simulation/visibility.c."""

from .. import torch_compat
from ..events.device import Device
from . import cuda_driver, nvml, simulated, system
from .grammar import Selection, at, leading_integer, only_with_uuid, read_list
from .vendor import Vendor


def _is_nvml_reliable() -> bool:
    """Return False on WSL, where NVML is not fork-safe, and on Jetson, where it is partial."""
    is_wsl = "microsoft-standard" in system.read("/proc/sys/kernel/osrelease")
    is_jetson = system.read("/etc/nv_tegra_release") or system.entries("/sys/class/tegra-firmware")
    return not is_wsl and not is_jetson


def _as_device(seen: cuda_driver.DriverDevice, physical_index: int) -> Device:
    _, uuid, name, memory, capability = seen
    return Device(
        kind="cuda",
        physical_index=physical_index,
        name=name,
        uuid=uuid,
        total_memory=memory,
        compute_capability=capability,
    )


class Nvidia(Vendor):
    name = "NVIDIA"
    kind = "cuda"
    backend = "nccl"
    variables = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    torch_build = "cuda"

    def clear_cache(self) -> None:
        super().clear_cache()
        self._has_nvml = self._has_mig = False
        self._answers: dict[object, list[cuda_driver.DriverDevice] | None] = {}

    def _ask_a_child(self, variables: dict[str, str]) -> list[cuda_driver.DriverDevice] | None:
        key = tuple(variables.items())
        if key not in self._answers:
            self._answers[key] = cuda_driver.ask_a_child(variables)
        return self._answers[key]

    def installed(self) -> list[Device]:
        # A simulated AMD machine uses the simulated CUDA driver too.
        if simulated.vendor_name() not in ("", self.name):
            return []
        if _is_nvml_reliable() and (survey := nvml.survey()):
            self._has_nvml, (devices, self._has_mig) = True, survey
            return devices
        if not system.library(cuda_driver.NAME):
            return []
        everything = self._ask_a_child({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}) or ()
        by_gpu = {seen[0]: seen for seen in everything}
        return [_as_device((gpu, gpu, *s[2:]), i) for i, (gpu, s) in enumerate(by_gpu.items())]

    def select(self, installed: list[Device], environ: dict[str, str]) -> Selection:
        numbered = installed
        if environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            # The driver's "fastest first" is an unpublished heuristic. This is our stand-in.
            numbered = sorted(installed, key=lambda d: d.compute_capability or (0, 0), reverse=True)
        value = environ.get("CUDA_VISIBLE_DEVICES")
        if value and value.startswith("MIG-"):
            return Selection([], "only the driver can resolve a MIG instance", certain=False)

        def find(entry: str) -> Device | None:
            if not (value or "").startswith("GPU-"):
                return at(numbered, leading_integer(entry))
            return only_with_uuid(installed, entry) if entry.startswith("GPU-") else None

        return read_list(value, numbered, find, repeat="hides all")

    def variables_for(self, devices: list[Device]) -> dict[str, str]:
        # Much code takes the entries for integers, so UUIDs only where numbers could mislead.
        current = system.environment(self.variables).get("CUDA_VISIBLE_DEVICES", "")
        if self._is_mixed() or self._has_mig or current.startswith(("GPU-", "MIG-")):
            return {"CUDA_VISIBLE_DEVICES": ",".join(str(device.uuid) for device in devices)}
        return super().variables_for(devices)

    def driver_mismatch(self, build: dict[str, str]) -> str | None:
        # Within one major version of CUDA, any driver will do.
        needed = leading_integer(build.get("cuda", ""))
        if not needed or self.is_simulated or not system.library(cuda_driver.NAME):
            return None
        major, rest = divmod(cuda_driver.version(), 1000)
        if not 0 < major < needed:
            return None
        return (
            f"NVIDIA's driver is too old for torch {build.get('__version__')}: it supports CUDA "
            f"{major}.{rest // 10}, and torch is built for CUDA {build['cuda']}. Update the "
            f"driver, or install a torch that is built for CUDA {major}"
        )

    def has_started(self) -> bool:
        if self.is_simulated:
            return super().has_started()
        if cuda_driver.frozen() is not None:
            return True
        # If dormant was first imported after the fork, only torch's flag can tell.
        return not cuda_driver.watched_a_fork and torch_compat.is_in_bad_fork(self.torch_module())

    def _is_mixed(self) -> bool:
        return len({device.name for device in self.inventory()}) > 1

    def has_certain_order(self) -> bool:
        environ = system.environment(self.variables)
        return (
            not self._is_mixed()
            or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
            or environ.get("CUDA_VISIBLE_DEVICES", "").startswith("GPU-")
        )

    def visible(self, detailed: bool = False) -> Selection:
        if self.is_simulated:
            return super().visible()
        seen, parsed = cuda_driver.frozen(), self.would_see()
        if seen is None and self.inventory():
            is_plain = self._has_nvml and not self._has_mig and parsed.certain
            if not is_plain or (detailed and not self.has_certain_order()):
                seen = self._ask_a_child(system.environment(self.variables))
        if seen is None and not detailed:
            return parsed
        # Read again where it is shown, because free memory changes.
        gpus = {gpu.uuid: gpu for gpu in (self.installed() if detailed else self.inventory())}
        if seen is None:
            devices = [gpus.get(device.uuid, device) for device in parsed.devices]
            return Selection(devices, parsed.reason, parsed.certain)
        devices = [
            gpus.get(one[1])
            or _as_device(one, gpus[one[0]].physical_index if one[0] in gpus else i)
            for i, one in enumerate(seen)
        ]
        agrees = parsed.certain and devices == parsed.devices
        return Selection(devices, parsed.reason if agrees else "the driver does not show it")

    def current_index(self) -> int:
        if self.torch_is_initialized():
            return super().current_index()
        return cuda_driver.current_device() if cuda_driver.frozen() else 0
