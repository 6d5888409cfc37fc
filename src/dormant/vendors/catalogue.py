"""Lists the vendors that dormant knows, and finds those that this machine has."""

import os

from . import simulated
from .amd import Amd
from .apple import Apple
from .ascend import Ascend
from .cambricon import Cambricon
from .gaudi import Gaudi
from .intel import Intel
from .moore_threads import MooreThreads
from .neuron import Neuron
from .nvidia import Nvidia
from .tpu import Tpu
from .vendor import Vendor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

NVIDIA, AMD = Nvidia(), Amd()
# In order of preference.
BUILT_IN: tuple[Vendor, ...] = (
    *(Ascend(), NVIDIA, AMD, Gaudi(), Cambricon(), MooreThreads(), Neuron(), Tpu()),
    *(Intel(), Apple()),
)
VARIABLES = tuple(dict.fromkeys(name for vendor in BUILT_IN for name in vendor.variables))

_plugins: list[Vendor] | None = None


def plugins() -> list[Vendor]:
    global _plugins
    if _plugins is None:
        from .plugins import load

        _plugins = load()
    return _plugins


def _has_devices(vendor: Vendor, kind: str | None) -> bool:
    is_simulated = vendor.name == (simulated.vendor_name() or NVIDIA.name)
    is_hidden = "DORMANT_MACHINE" in os.environ and not is_simulated
    return kind in (None, vendor.kind) and not is_hidden and bool(vendor.inventory())


def present(kind: str | None = None, but: Vendor | None = None) -> "Iterator[Vendor]":
    """Yield the vendors that have a device installed, looking for each only when asked."""
    found = False
    for vendor in BUILT_IN:
        if vendor is not but and _has_devices(vendor, kind):
            found = True
            yield vendor
    if not found and all(vendor.kind != kind for vendor in BUILT_IN):
        yield from (vendor for vendor in plugins() if _has_devices(vendor, kind))


def clear_cache() -> None:
    for vendor in BUILT_IN:
        vendor.clear_cache()
