"""Lists the private names of torch that a device in Python replaces.

Each table gives the attribute of a simulation.python_device.runtime.Runtime that takes a name's
place.
"""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from .names import Name, member

_add_device_type = Name("utils.backend_registration._setup_privateuseone_for_python_backend")
_lazy_methods = Name("nn.parameter.UninitializedTensorMixin._allowed_methods")

STUBS = "_C/__init__.pyi"
ACCELERATOR_BINDINGS = {
    Name("_C._accelerator_getAccelerator"): "accelerator",
    Name("_C._accelerator_getDeviceIndex"): "current_device",
    Name("_C._accelerator_setDeviceIndex"): "set_device",
    Name("_C._accelerator_exchangeDevice"): "exchange_device",
    Name("_C._accelerator_maybeExchangeDevice"): "exchange_device",
    Name("_C._accelerator_getStream"): "current_stream",
    Name("_C._accelerator_setStream"): "set_stream",
    Name("_C._accelerator_synchronizeDevice"): "synchronize",
    Name("_C._accelerator_isAllocatorInitialized"): "is_initialized",
    Name("_C._accelerator_emptyCache"): "empty_cache",
    Name("_C._accelerator_getMemoryInfo"): "mem_get_info",
    Name("_C._accelerator_resetPeakStats"): "reset_peak_memory_stats",
    Name("_C._accelerator_getDeviceStats"): "memory_stats",
}
CUDA_BINDINGS = {
    Name("_C._cuda_init", declared_in=STUBS): "start",
    Name("_C._cuda_getDeviceCount", declared_in=STUBS): "count_with_driver",
    Name("_C._cuda_getArchFlags", declared_in=STUBS): "architectures",
    Name("_C._cuda_getCompiledVersion", declared_in=STUBS): "compiled_version",
    Name("_C._cuda_getDevice", declared_in=STUBS): "current_device",
    Name("_C._cuda_setDevice", declared_in=STUBS): "set_device",
    Name("_C._cuda_synchronize", declared_in=STUBS): "synchronize",
    Name("_C._cuda_canDeviceAccessPeer", declared_in=STUBS): "can_access_peer",
    Name("_C._cuda_emptyCache", declared_in=STUBS): "empty_cache",
    Name("_C._cuda_ipc_collect", declared_in=STUBS): "empty_cache",
    Name("_C._cuda_memoryStats", declared_in=STUBS): "memory_stats",
    Name("_C._cuda_resetPeakMemoryStats", declared_in=STUBS): "reset_peak_memory_stats",
    Name("_C._cuda_getAllocatorBackend", declared_in=STUBS): "get_allocator_backend",
    Name("_C._cuda_getCurrentRawStream", declared_in=STUBS): "raw_stream",
    Name("_C._cuda_isCurrentStreamCapturing", declared_in=STUBS): "is_current_stream_capturing",
    Name("cuda._get_device_properties", declared_in="cuda/__init__.py"): "properties",
    Name("cuda._exchange_device"): "exchange_device",
    Name("cuda._maybe_exchange_device"): "exchange_device",
    Name("cuda._is_in_bad_fork"): "is_in_bad_fork",
    Name("cuda._device_count_nvml"): "count_with_nvml",
    Name("cuda._cudart"): "cudart",
    Name("cuda.nvtx._nvtx"): "nvtx",
}
# What torch and libraries look for in a module such as torch.npu.
DEVICE_MODULE_HOOKS = {
    "_lazy_init": "lazy_init",
    "_lazy_call": "lazy_call",
    "_is_in_bad_fork": "is_in_bad_fork",
    "_exchange_device": "exchange_device",
}
lazy_init_of = member("_lazy_init")
lazy_call_of = member("_lazy_call")

new_group = Name("distributed.distributed_c10d._new_group_with_tag")
_available_device_type = Name("_utils._get_available_device_type")
_device_context = Name("utils._device.DeviceContext")
_all_schemas = Name("_C._jit_get_all_schemas")
_script_builtins = Name("jit._builtins._get_builtin_table")
_has_triton = Name("utils._triton.has_triton")


def add_device_module(kind: str, module: Any, index_of: Callable[[Any], int]) -> None:
    """Give torch's PrivateUse1 device the name `kind`, with `module` as torch.<kind>."""
    module._utils = SimpleNamespace(_get_device_index=lambda device, *_, **__: index_of(device))
    _add_device_type(kind, module)
    torch = sys.modules["torch"]
    others = dict.fromkeys(("for_tensor", "for_module", "for_packed_sequence"), False)
    torch.utils.generate_methods_for_privateuse1_backend(**others, for_storage=True)
    # A lazy module's parameters refuse every other method.
    _lazy_methods.get().append(getattr(torch.Tensor, kind))


def add_operator_namespace(name: str, find: Callable[[str], Any]) -> None:
    """Have torch.ops.<name> ask `find` for the operators that nobody has registered."""
    ops = sys.modules["torch"].ops
    base: Any = type(getattr(ops, name))

    def get(namespace: Any, operator: str) -> Any:
        try:
            return base.__getattr__(namespace, operator)
        except AttributeError:
            if not operator.startswith(f"{name}_"):
                raise
            return find(operator)

    setattr(ops, name, type(base.__name__, (base,), {"__getattr__": get})(name))


def set_checkpoint_device(kind: str) -> None:
    import_module("torch.utils.checkpoint").DefaultDeviceType.set_device_type(kind)


def device_context_class() -> Any:
    """Return the class behind `with torch.device(...)` and `torch.set_default_device`."""
    import_module("torch.utils._device")
    return _device_context.get()


def operators_that_take_a_device() -> set[str]:
    """Return the names of torch's public operators that have an argument `device`."""
    return {
        schema.name.removeprefix("aten::")
        for schema in _all_schemas()
        if schema.name.startswith("aten::") and not schema.name.startswith("aten::_")
        if any(argument.name == "device" for argument in schema.arguments)
    }


def script_as(wrappers: Mapping[str, Any]) -> None:
    """Have TorchScript compile a call to each wrapper as one to the operator of that name."""
    _script_builtins().update({id(wrapper): f"aten::{name}" for name, wrapper in wrappers.items()})


def import_dynamo() -> None:
    """Import the modules that use torch.cuda's classes at import, before those are replaced."""
    import_module("torch._dynamo")


def prefer_device_type(kind: str) -> None:
    """Make torch's own code choose `kind`, even though torch.cuda says that it is available."""
    _available_device_type.replace(lambda: kind)
    import_module("torch.utils._triton")
    _has_triton.replace(lambda **options: False)


def mark_initialized(module: Any) -> None:
    module._initialized = True  # checkpointing saves a device's generators only if it finds this


def bind(bindings: Mapping[Name, str], runtime: object) -> None:
    """Replace each name in one of the tables above with the runtime's attribute."""
    for name, attribute in bindings.items():
        name.replace(getattr(runtime, attribute))
