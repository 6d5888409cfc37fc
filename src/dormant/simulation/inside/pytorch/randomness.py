"""Random numbers on a device.

Each draw seeds a CPU generator of its own from the device's generator, and moves that one on. So
seeding, saving and restoring the state work as on hardware, and the CPU's generator is left alone.
The numbers are not those that hardware would give.
"""

import hashlib
import threading
import weakref
from typing import Any

import torch

STEP = 4  # torch insists that an offset is a multiple of this
SEEDS = 1 << 32  # the CPU's generator ignores further bits

_lock = threading.Lock()
# By address, because a kernel is given a new wrapper of the plain class.
_on_a_device: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def _wrong_device(kind: str) -> RuntimeError:
    return RuntimeError(f"Expected a '{kind}' device type for generator but found 'cpu'")


def from_offset(generator: Any) -> Any:
    """For CUDA's generator, which is a seed and an offset."""
    if generator.device.type != "cuda":
        raise _wrong_device("cuda")
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + STEP)
    digest = hashlib.blake2b(str(generator.initial_seed()).encode(), digest_size=4).digest()
    seed = int.from_bytes(digest, "little") + offset // STEP
    return torch._C.Generator().manual_seed(seed % SEEDS)


def from_stream(generator: Any) -> Any:
    """For a `Generator`."""
    if generator._cdata not in _on_a_device:
        raise _wrong_device(Generator.kind)
    seed = torch.randint(SEEDS, (), generator=generator, device="cpu")
    return torch._C.Generator().manual_seed(int(seed))


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """The CPU's generator, under the name of a device that torch cannot make one for."""

    kind = ""
    device: Any = None

    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type != cls.kind:
            return torch._C.Generator(device)
        generator = super().__new__(cls)
        generator.device = torch.device(device)
        _on_a_device[generator._cdata] = generator
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass
