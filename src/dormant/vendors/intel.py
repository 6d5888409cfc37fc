"""Lists Intel GPUs. The affinity mask filters them first, and the selector numbers what is left."""

import os

from ..events.device import Device
from . import system, torch_probe
from .grammar import Selection, as_list, leading_integer, plain_integer
from .vendor import Vendor

PCI_VENDOR = "0x8086"
INTEGRATED_ADDRESS = "0000:00:02.0"
INTEGRATED = "Intel integrated GPU"


def _mask(value: str | None, devices: list[Device]) -> Selection:
    """Apply ZE_AFFINITY_MASK, which filters the devices and never reorders them."""
    if not value:
        return Selection(devices, certain=value is None)
    entries = [entry.strip() for entry in value.split(",")]
    numbers = set(map(leading_integer, entries))
    kept = [device for number, device in enumerate(devices) if number in numbers]
    # torch leaves anything but whole numbers, such as the tile 0.1, to the runtime.
    certain = all(plain_integer(entry.removeprefix("-")) is not None for entry in entries)
    return Selection(kept, "not in ZE_AFFINITY_MASK", certain)


def _is_beyond(cards: list[Device]) -> bool:
    """Return True if the mask has a number past the last card, which may then mean a tile."""
    entries = system.environment(["ZE_AFFINITY_MASK"]).get("ZE_AFFINITY_MASK", "").split(",")
    return any((leading_integer(entry) or 0) >= len(cards) for entry in entries)


def _selector(value: str, devices: list[Device]) -> list[Device]:
    terms = [term.strip().lower() for term in value.split(";") if term.strip()]

    def matches(term: str, number: int) -> bool:
        backend, _, wanted = term.partition(":")
        cards = {entry.partition(".")[0] for entry in wanted.split(",")}
        return backend in ("level_zero", "*") and bool(cards & {"*", "gpu", str(number)})

    included = [term for term in terms if not term.startswith("!")] or ["*:*"]
    excluded = [term[1:] for term in terms if term.startswith("!")]
    return [
        device
        for number, device in enumerate(devices)
        if any(matches(term, number) for term in included)
        and not any(matches(term, number) for term in excluded)
    ]


class Intel(Vendor):
    name = "Intel"
    kind = "xpu"
    backend = "xccl"
    variables = ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR")
    torch_build = "xpu"
    often_integrated = True
    unconfirmed = (
        "Cards are counted from DRM nodes, discrete ones first; torch counts each tile of a "
        "multi-tile card, and is asked when the mask goes beyond the cards. An empty mask hides "
        "nothing."
    )

    def clear_cache(self) -> None:
        super().clear_cache()
        self._counts_tiles = False

    def inventory(self) -> list[Device]:
        devices = super().inventory()
        if devices and not self._counts_tiles and _is_beyond(devices):
            self.clear_cache()
            self._counts_tiles = True
        return super().inventory()

    def installed(self) -> list[Device]:
        cards = self._cards()
        if self._counts_tiles or (not cards and torch_probe.has_windows_driver()):
            return torch_probe.installed(self) or cards
        return cards

    def _cards(self) -> list[Device]:
        names = []
        for number in system.numbered("/sys/class/drm", "renderD"):
            card = f"/sys/class/drm/renderD{number}/device"
            is_intel = system.read(f"{card}/vendor") == PCI_VENDOR
            if is_intel and system.can_open(f"/dev/dri/renderD{number}"):
                is_integrated = os.path.realpath(system.path(card)).endswith(INTEGRATED_ADDRESS)
                names.append(INTEGRATED if is_integrated else "Intel GPU")
        names.sort(key=lambda name: name == INTEGRATED)
        return [Device(kind=self.kind, physical_index=i, name=n) for i, n in enumerate(names)]

    def select(self, installed: list[Device], environ: dict[str, str]) -> Selection:
        masked = _mask(environ.get("ZE_AFFINITY_MASK"), installed)
        selected = _selector(environ.get("ONEAPI_DEVICE_SELECTOR", ""), masked.devices)
        kept = [device for device in selected if device.name != INTEGRATED] or selected
        reasons = (
            (masked.reason, len(masked.devices) < len(installed)),
            ("not in ONEAPI_DEVICE_SELECTOR", len(selected) < len(masked.devices)),
            ("torch hides an integrated GPU beside a discrete one", len(kept) < len(selected)),
        )
        return Selection(kept, "; ".join(text for text, holds in reasons if holds), masked.certain)

    def variables_for(self, devices: list[Device]) -> dict[str, str]:
        values = {"ZE_AFFINITY_MASK": as_list(devices, ascending=True)} if devices else {}
        if not devices or system.environment(["ONEAPI_DEVICE_SELECTOR"]):
            # Its numbers would now refer to other devices.
            values["ONEAPI_DEVICE_SELECTOR"] = "level_zero:*" if devices else "!*:*"
        return values
