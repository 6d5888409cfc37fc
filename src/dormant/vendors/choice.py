"""Chooses the vendor whose devices a program should use."""

import os

from ..errors import UnknownNameError, unknown
from . import torch_build
from .catalogue import BUILT_IN, plugins, present
from .vendor import Vendor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

CPU = "cpu"
OVERRIDE = "DORMANT_ACCELERATOR"
_warnings: set[str] = set()


def override() -> str:
    """Return the device type that DORMANT_ACCELERATOR asks for, or ""."""
    return os.environ.get(OVERRIDE, "").strip().lower()


def vendor_of(kind: str, what: str = "kind of device") -> Vendor | None:
    """Return the vendor of a device type, even if it has no device, or None for the CPU."""
    if kind == CPU:
        return None
    known = [v for v in BUILT_IN if v.kind == kind] or [v for v in plugins() if v.kind == kind]
    if not known:
        kinds = dict.fromkeys(vendor.kind for vendor in (*BUILT_IN, *plugins()))
        like = "cuda" if kind == "gpu" else ""  # by its spelling, it would be "xpu"
        raise unknown(what, kind, [*kinds, CPU], like)
    here = list(present(kind))
    # NVIDIA and AMD share "cuda", and torch is built for one of them.
    return next(filter(torch_build.is_built_for, here), here[0]) if here else known[0]


def intended() -> "Iterator[Vendor]":
    """Yield the vendors present, except integrated graphics that torch is not built for."""
    return (v for v in present() if not v.often_integrated or torch_build.is_built_for(v))


def accelerator() -> Vendor | None:
    """Return the first vendor with a visible device that torch can use, or None for the CPU."""
    if kind := override():
        return vendor_of(kind, OVERRIDE)
    usable = (v for v in intended() if not torch_build.obstacle(v) and v.visible().devices)
    return next(usable, None)


def _warn_once(message: str) -> None:
    if message not in _warnings:
        import warnings

        _warnings.add(message)
        warnings.warn(f"{message}; {OVERRIDE}=cpu says to do so", RuntimeWarning, stacklevel=4)


def compute_vendor(strict: bool) -> Vendor | None:
    """Return `accelerator()`, and warn if the CPU may not be what the user expects.

    With `strict`, fall back on hardware that is hidden, or that torch cannot use.
    """
    if (vendor := accelerator()) or override():
        return vendor
    for vendor in intended():
        if strict:
            return vendor
        if (mismatch := torch_build.driver_mismatch(vendor)) and vendor.visible().devices:
            _warn_once(f"{mismatch}. Until then the CPU is used")
    if strict:
        _warn_once("there is no accelerator, so the CPU is used")
    return None


def default_vendor() -> Vendor | None:
    """Return the vendor whose devices to count: the accelerator's, else one torch cannot use."""
    try:
        if (vendor := accelerator()) or override():
            return vendor
    except UnknownNameError as error:  # a count never raises over a variable
        import warnings

        warnings.warn(str(error), RuntimeWarning, stacklevel=1)
    return next((vendor for vendor in intended() if vendor.visible().devices), None)
