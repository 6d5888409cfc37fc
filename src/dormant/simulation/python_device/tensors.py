"""Allocates plain torch.Tensors on a PrivateUse1 device, such as "npu".

DLPack says on which device some memory lies, and torch takes its word. So host memory that goes
out and back under another label is a tensor on that device.
"""

import ctypes
import functools
import weakref
from typing import Any

import torch

from ... import torch_compat
from ..operators import dispatcher, host, registry
from ..ordering import backlog
from .runtime import Runtime

KEY = "PrivateUse1"
EXTENSION_DEVICE = 12  # DLPack's kDLExtDev
LARGE = 1 << 30
VIEWS = (*registry.VIEWS, "set_.source_Storage", "set_.source_Tensor", "is_set_to")

aten = torch.ops.aten
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensorHead(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("type", ctypes.c_int32), ("index", ctypes.c_int32))


def _host_memory(size: int) -> Any:
    if size < LARGE:
        return torch.empty(size, dtype=torch.uint8, device=host.CPU)
    return host.zeroed_memory(size)


def _allocate(runtime: Runtime, device: Any, size: int, memory: Any = None) -> Any:
    """Return `size` bytes on the device, which lie in `memory` if that is given."""
    index = runtime.use(device, allocates=True)
    runtime.charge(index, size)
    memory = _host_memory(size) if memory is None else memory
    weakref.finalize(memory.untyped_storage(), runtime.refund, index, size).atexit = False
    capsule = torch.utils.dlpack.to_dlpack(memory)
    head = _DLTensorHead.from_address(_open_capsule(capsule, b"dltensor"))
    head.type, head.index = EXTENSION_DEVICE, index
    return torch_compat.from_dlpack(capsule)


def _adopt(runtime: Runtime, result: Any, device: Any) -> Any:
    """Return a CPU kernel's result as a tensor on the device, without a copy."""
    with torch_compat.without_autograd():
        flat = result.as_strided([result.numel()], [1])
        memory = _allocate(runtime, device, result.nbytes, flat.view(torch.uint8))
        return memory.view(result.dtype).as_strided(result.size(), result.stride())


def _resize_storage(runtime: Runtime, storage: Any, size: int) -> Any:
    """Resize a storage in place, since other tensors may share it."""
    new, old = (_allocate(runtime, storage.device, n).untyped_storage() for n in (size, 0))
    backlog.wait_for_users(storage)
    kept = min(size, storage.nbytes())
    if kept:
        ctypes.memmove(new.data_ptr(), storage.data_ptr(), kept)
    torch_compat.swap_storages(storage, old)  # a swap is refused unless one side is empty
    torch_compat.swap_storages(storage, new)
    return storage


def structural_kernels(runtime: Runtime) -> dict[str, dispatcher.Kernel]:
    """Return the kernels that allocate or make views. The CPU's views serve as they are."""
    set_storage = dispatcher.redirected("aten::set_.source_Storage_storage_offset", "CPU")

    def factory(op: Any) -> dispatcher.Kernel:
        def kernel(*args: Any, device: Any, pin_memory: bool | None = None, **options: Any) -> Any:
            with torch_compat.without_torch_function(), torch_compat.without_autograd():
                shape = op(*args, device=torch.device("meta"), **options)
                memory = _allocate(runtime, device, shape.untyped_storage().nbytes())
                return memory.view(shape.dtype).as_strided(shape.size(), shape.stride())

        return kernel

    def point_at(tensor: Any, storage: Any, offset: int, size: Any, stride: Any = ()) -> Any:
        shape = torch.empty(size, dtype=tensor.dtype, device="meta")
        shape = shape.new_empty_strided(size, stride) if stride else shape
        needed = offset * tensor.element_size() + shape.untyped_storage().nbytes()
        if shape.numel() and needed > storage.nbytes():
            _resize_storage(runtime, storage, needed)
        return set_storage(tensor, storage, offset, size, shape.stride())

    def resize_(tensor: Any, size: list[int], memory_format: Any = None) -> Any:
        if list(tensor.shape) == size and memory_format is None:
            return tensor
        stride = torch.empty(size, device="meta", memory_format=memory_format).stride()
        return point_at(tensor, tensor.untyped_storage(), tensor.storage_offset(), size, stride)

    return {
        **{f"aten::{name}": dispatcher.redirected(f"aten::{name}", "CPU") for name in VIEWS},
        "aten::empty.memory_format": factory(aten.empty.memory_format),
        "aten::empty_strided": factory(aten.empty_strided.default),
        "aten::_efficientzerotensor": lambda size, **options: torch.zeros(size, **options),
        "aten::resize_": resize_,
        "aten::set_": lambda tensor: tensor.set_(tensor.new_empty(0)),
        "aten::set_.source_Storage_storage_offset": point_at,
    }


def _can_share_an_object(tensor: Any, other: Any) -> bool:
    """Return True for dense tensors, so that `model.to()` keeps tied parameters' objects."""
    return all(t.layout is torch.strided and not t.is_meta for t in (tensor, other))


def install(runtime: Runtime) -> None:
    for key in (KEY, f"Autograd{KEY}"):
        dispatcher.register({"aten::_has_compatible_shallow_copy_type": _can_share_an_object}, key)
    dispatcher.register(structural_kernels(runtime), KEY)
    host.adopters[runtime.kind] = functools.partial(_adopt, runtime)
    resize_ = torch.UntypedStorage.resize_
    torch.UntypedStorage.resize_ = lambda storage, size: (
        _resize_storage(runtime, storage, size)
        if storage.device.type == runtime.kind
        else resize_(storage, size)
    )
