"""Every private name of torch that dormant relies on, and the releases that have them.

Importing this module does not import torch. A name is looked up when it is first needed, so a
torch that lacks one can still run the programs that do not need it.
"""

import os
import sys
from types import SimpleNamespace

from .errors import DormantError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

# The oldest and the newest release on which every simulated machine works.
SUPPORTED = (2, 12), (2, 14)

# Called with the message of each UnsupportedTorchError, since the program may catch the error.
listeners: "list[Callable[[str], None]]" = []


class UnsupportedTorchError(DormantError):
    """The installed torch lacks a name that dormant needs."""


def release() -> tuple[int, int]:
    """Return the major and minor version of the torch that has been imported."""
    major, minor = sys.modules["torch"].__version__.split(".")[:2]
    return int(major), int(minor)


def missing(name: str) -> UnsupportedTorchError:
    """Return the error to raise when torch lacks `name`, and tell the listeners."""
    oldest, newest = (f"{major}.{minor}" for major, minor in SUPPORTED)
    message = (
        f"torch {sys.modules['torch'].__version__} has no {name}, which dormant's simulated "
        f"machine needs. dormant supports torch {oldest} to {newest}"
    )
    for listener in listeners:
        listener(message)
    return UnsupportedTorchError(message)


class Name:
    """A name under `torch`, such as "_C._set_conj". Calling it calls what it names.

    `since` is the first release that must have it. `declared_in` is for a name that only some
    builds define: it is a file of torch's that mentions the name in every build.
    """

    def __init__(
        self, path: str, since: tuple[int, int] = SUPPORTED[0], declared_in: str = ""
    ) -> None:
        self.path, self.since, self.declared_in = f"torch.{path}", since, declared_in
        *self._parents, self._attribute = path.split(".")
        self._function: Any = None

    def _owner(self) -> "Any":
        owner: Any = sys.modules["torch"]
        for parent in self._parents:
            owner = getattr(owner, parent, None)
        return owner

    def _is_declared(self) -> bool:
        folder = sys.modules["torch"].__path__[0]
        try:
            with open(os.path.join(folder, self.declared_in), encoding="utf-8") as file:
                text = file.read()
        except FileNotFoundError:  # installed without stubs or sources, so there is no telling
            return True
        return f" {self._attribute}(" in text or f" {self._attribute} " in text

    def exists(self) -> bool:
        if hasattr(self._owner(), self._attribute):
            return True
        return bool(self.declared_in) and self._is_declared()

    def is_expected(self) -> bool:
        """Return False only on a torch from before the name was added."""
        return release() >= self.since or self.exists()

    def get(self) -> "Any":
        """Return its value. Raises UnsupportedTorchError if it has gone."""
        if not hasattr(self._owner(), self._attribute):
            raise missing(self.path)
        return getattr(self._owner(), self._attribute)

    def __call__(self, *args: "Any", **kwargs: "Any") -> "Any":
        if self._function is None:
            self._function = self.get()
        return self._function(*args, **kwargs)

    def replace(self, value: object) -> None:
        """Set it. Raises UnsupportedTorchError if it has gone, as torch would then never read it.

        A torch from before `since` has nothing to replace, and is left alone.
        """
        if self.exists():
            setattr(self._owner(), self._attribute, value)
        elif self.is_expected():
            raise missing(self.path)


def _member(name: str) -> "Callable[[object], Any]":
    """Return a function that reads a private attribute of one of torch's objects."""

    def get(owner: object) -> "Any":
        if not hasattr(owner, name):
            raise missing(f"{type(owner).__name__}.{name}")
        return getattr(owner, name)

    return get


# The dispatcher

_has_operator = Name("_C._dispatch_has_kernel")
has_kernel = Name("_C._dispatch_has_kernel_for_dispatch_key")
operators_with_kernel = Name("_C._dispatch_get_registrations_for_dispatch_key")
takes_numbers_as_tensors = Name("_C._should_allow_numbers_as_tensors")
_python_kernels = Name("library._impls")
_dispatch_key = Name("_C.DispatchKey")
_dispatch_key_set = Name("_C.DispatchKeySet")
without_dispatch_keys = Name("_C._ExcludeDispatchKeyGuard")
without_torch_function = Name("_C.DisableTorchFunction")
without_autocast = Name("_C._DisableAutocast")
without_autograd = Name("_C._AutoDispatchBelowADInplaceOrView")
is_in_functorch = Name("_C._are_functorch_transforms_active")
schema_of = _member("_schema")
_call_by_key_of = _member("_op_dk")


def operator(name: str) -> "Any":
    """Return the operator that the dispatcher calls "aten::add.Tensor", for instance."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    found = getattr(getattr(sys.modules["torch"].ops, namespace), packet, None)
    if (found := getattr(found, overload or "default", None)) is None:
        raise missing(f"operator {name}")
    return found


def has_operator(name: str) -> bool:
    """Return whether torch has an operator. From the newest supported release on, it must."""
    if _has_operator(name):
        return True
    if release() >= SUPPORTED[1]:
        raise missing(f"operator {name}")
    return False


def override_options() -> dict[str, bool]:
    """Return what `Library.impl` needs to replace a kernel that torch registered from Python."""
    from inspect import signature

    parameters = signature(sys.modules["torch"].library.Library.impl).parameters
    return {"allow_override": True} if "allow_override" in parameters else {}


def has_python_kernel(name: str, key: str) -> bool:
    return f"{name.replace('::', '/')}/{key}" in _python_kernels.get()


def _key(name: str) -> "Any":
    if (key := getattr(_dispatch_key.get(), name, None)) is None:
        raise missing(f"dispatch key {name}")
    return key


def key_set(key: str) -> "Any":
    return _dispatch_key_set(_key(key))


def run_kernel(name: str, key: str, /, *args: "Any", **kwargs: "Any") -> "Any":
    """Call the kernel that an operator has for one dispatch key."""
    return _call_by_key_of(operator(name))(_key(key), *args, **kwargs)


# Tensors, storages and generators

storage_at_address = Name("_C._construct_storage_from_data_pointer")
storage_base = Name("_C.StorageBase")
swap_storages = Name("UntypedStorage._swap_data_ptr_")
from_dlpack = Name("_C._from_dlpack")
set_conj = Name("_C._set_conj")
set_neg = Name("_C._set_neg")
to_copy = Name("ops.aten._to_copy")
parse_to = Name("_C._nn._parse_to")
generator_base = Name("_C.Generator")
address_of = _member("_cdata")

# Autograd, the compiler, and the choice of kernels

run_backward = Name("autograd._engine_run_backward")
disable_compiler = Name("_dynamo.disable")
choose_attention = Name("_fused_sdp_choice")
math_attention = Name("ops.aten._scaled_dot_product_attention_math")
flash_attention = Name("ops.aten._scaled_dot_product_flash_attention")
cpu_attention = Name("ops.aten._scaled_dot_product_flash_attention_for_cpu")
cpu_attention_backward = Name("ops.aten._scaled_dot_product_flash_attention_for_cpu_backward")
is_mask_left_aligned = Name("_nested_tensor_from_mask_left_aligned")
_cpu_has_float16 = Name("ops.mkldnn._is_mkldnn_fp16_supported")
_cpu_has_bfloat16 = Name("ops.mkldnn._is_mkldnn_bf16_supported")


def trace_past(wrapper: object, function: object) -> None:
    """Have torch.compile trace the function when it meets the wrapper."""
    vars(wrapper)["_torchdynamo_inline"] = function


def cpu_supports(dtype: object) -> bool:
    """Return whether oneDNN has fast kernels for float16 or bfloat16 on this CPU."""
    torch = sys.modules["torch"]
    name = _cpu_has_float16 if dtype is torch.float16 else _cpu_has_bfloat16
    return bool(torch.backends.mkldnn.is_available() and name.is_expected() and name())


# A CUDA build

has_cuda = Name("cuda._is_compiled")
when_cuda_starts = Name("cuda._lazy_call")
cuda_device_count = Name("_C._cuda_getDeviceCount")
cuda_current_device = Name("_C._cuda_getDevice")
cuda_sleep = Name("_C._cuda_sleep")
broadcast = Name("_C._broadcast")
broadcast_coalesced = Name("_C._broadcast_coalesced")
get_cudnn_enabled = Name("_C._get_cudnn_enabled")
set_cudnn_enabled = Name("_C._set_cudnn_enabled")
set_cudnn_attention = Name("_C._set_sdp_use_cudnn")
flattens_rnn_weights = Name("_use_cudnn_rnn_flatten_weight")
_set_settings = Name("_C._accelerator_setAllocatorSettings")
_set_cuda_settings = Name("cuda.memory._set_allocator_settings")
cuda_properties_class = Name("cuda._CudaDeviceProperties")
cuda_device_index = Name("cuda._get_device_index")
register_device_module = Name("_register_device_module")


def replace_cudnn_flag(getter: "Callable[[], bool]", setter: "Callable[[bool], None]") -> None:
    """Send reads and writes of `torch.backends.cudnn.enabled` to these, and not to C++."""
    flag = vars(type(sys.modules["torch"].backends.cudnn)).get("enabled")
    if not (hasattr(flag, "getter") and hasattr(flag, "setter")):
        raise missing("getter and setter behind torch.backends.cudnn.enabled")
    vars(flag).update(getter=getter, setter=setter)
    get_cudnn_enabled.replace(getter)
    set_cudnn_enabled.replace(setter)


def set_allocator_settings(settings: str) -> None:
    (_set_settings if _set_settings.is_expected() else _set_cuda_settings)(settings)


# Process groups

nccl_is_available = Name("distributed.distributed_c10d._NCCL_AVAILABLE")
work_from_future = Name("_C._distributed_c10d._create_work_from_future")
get_group_backend = Name("distributed.ProcessGroup._get_backend")
register_group_backend = Name("distributed.ProcessGroup._register_backend")
set_default_group_backend = Name("distributed.ProcessGroup._set_default_backend")
start_coalescing = Name("distributed.ProcessGroup._start_coalescing")
end_coalescing = Name("distributed.ProcessGroup._end_coalescing")
GROUP_TIMEOUT = "_timeout"  # the attribute that torch sets on a backend's options


def gloo_scatters_any_reduction() -> bool:
    """Return whether gloo's reduce-scatter heeds its `op`. It does not in 2.6, and does in 2.10."""
    return release() >= (2, 10)


def add_shutdown(nccl_class: "Any") -> None:
    """Add the method that `destroy_process_group` calls in torch 2.6. gloo needs none."""
    nccl_class._shutdown = lambda backend: None


# A device that is written in Python. Each table gives the attribute of a
# simulation.python_device.runtime.Runtime that takes a name's place.

_add_device_type = Name("utils.backend_registration._setup_privateuseone_for_python_backend")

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
    Name("_C._cuda_getAllocatorBackend", declared_in=STUBS): "allocator_backend",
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
lazy_init_of = _member("_lazy_init")


def add_device_module(kind: str, module: "Any", index_of: "Callable[[Any], int]") -> None:
    """Give torch's PrivateUse1 device the name `kind`, with `module` as torch.<kind>."""
    module._utils = SimpleNamespace(_get_device_index=lambda device, *_, **__: index_of(device))
    _add_device_type(kind, module)


def mark_initialized(module: "Any") -> None:
    module._initialized = True  # checkpointing saves a device's generators only if it finds this


def bind(bindings: "Mapping[Name, str]", runtime: object) -> None:
    """Replace each name in one of the tables above with the runtime's attribute."""
    for name, attribute in bindings.items():
        name.replace(getattr(runtime, attribute))


def is_compiled(device_module: object) -> bool:
    """Return whether torch was built for the devices of a module such as torch.xpu."""
    return bool(getattr(device_module, "_is_compiled", bool)())


def is_in_bad_fork(device_module: object) -> bool:
    """Return the fork flag of a module such as torch.cuda. Not every vendor's module has one."""
    return bool(getattr(device_module, "_is_in_bad_fork", bool)())
