"""Holds every private name of torch that dormant relies on.

Importing this package does not import torch. A name is looked up when it is first needed, so a
torch that lacks one can still run the programs that do not need it.
"""

import sys

from .names import SUPPORTED as SUPPORTED
from .names import Name, member
from .names import UnsupportedTorchError as UnsupportedTorchError
from .names import adapting as adapting
from .names import describe_support as describe_support
from .names import listeners as listeners
from .names import missing as missing
from .names import release as release

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The dispatcher

_has_operator = Name("_C._dispatch_has_kernel")
_find_schema = Name("_C._dispatch_find_schema_or_throw")
has_kernel = Name("_C._dispatch_has_kernel_for_dispatch_key")
operators_with_kernel = Name("_C._dispatch_get_registrations_for_dispatch_key")
takes_numbers_as_tensors = Name("_C._should_allow_numbers_as_tensors")
_python_kernels = Name("library._impls")
_dispatch_key = Name("_C.DispatchKey")
_dispatch_key_set = Name("_C.DispatchKeySet")
_keys_after = Name("_C._dispatch_keyset_full_after")
without_dispatch_keys = Name("_C._ExcludeDispatchKeyGuard")
without_torch_function = Name("_C.DisableTorchFunction")
without_subclasses = Name("_C.DisableTorchFunctionSubclass")
without_autocast = Name("_C._DisableAutocast")
without_autograd = Name("_C._AutoDispatchBelowADInplaceOrView")
is_in_functorch = Name("_C._are_functorch_transforms_active")
schema_of = member("_schema")
function_of = member("_op")  # an operator without its Python wrapper
_call_by_key_of = member("_op_dk")


def operator(name: str) -> "Any":
    """Return the operator that the dispatcher calls "aten::add.Tensor", for instance."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    found = getattr(getattr(sys.modules["torch"].ops, namespace), packet, None)
    if (found := getattr(found, overload or "default", None)) is None:
        raise missing(f"operator {name}")
    return found


def has_operator(name: str) -> bool:
    """Return True if torch has an operator. Raise if the newest supported release lacks it."""
    if _has_operator(name):
        return True
    if release() == SUPPORTED[1]:
        raise missing(f"operator {name}")
    return False


def has_schema(name: str) -> bool:
    """Return True if an operator has been defined. Its kernels may be registered before that."""
    base, _, overload = name.partition(".")
    try:
        _find_schema(base, overload)
    except RuntimeError:
        return False
    return True


def is_dispatched(name: str, key: str) -> bool:
    """Return True if an operator has a kernel for the key. TorchScript's own have none at all."""
    return bool(_has_operator(name) and has_kernel(name, key))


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


def keys_above_kernels() -> "Any":
    """Return the dispatch keys of autograd and autocast, which a kernel's own calls must skip."""
    names = "AutogradFunctionality", "ADInplaceOrView", "AutocastCPU", "AutocastCUDA"
    keys = key_set("AutocastPrivateUse1")
    for name in names:
        keys = keys | key_set(name)
    return keys


def run_kernel(name: str, key: str, /, *args: "Any", **kwargs: "Any") -> "Any":
    """Call the kernel that an operator has for one dispatch key."""
    return _call_by_key_of(operator(name))(_key(key), *args, **kwargs)


# Tensors, storages and generators

storage_at_address = Name("_C._construct_storage_from_data_pointer")
storage_base = Name("_C.StorageBase")
storage_users = Name("_C._storage_Use_Count")
has_storage = Name("_C._has_storage")
swap_storages = Name("UntypedStorage._swap_data_ptr_")
from_dlpack = Name("_C._from_dlpack")
set_conj = Name("_C._set_conj")
set_neg = Name("_C._set_neg")
to_copy = Name("ops.aten._to_copy")
parse_to = Name("_C._nn._parse_to")
generator_base = Name("_C.Generator")
save_zipped = Name("serialization._save")
save_unzipped = Name("serialization._legacy_save")
FILE_WRITERS = (
    *(Name("_C.PyTorchFileWriter.__init__"), Name("_C.ScriptFunction.save")),
    *(Name("_C.ScriptModule.save"), Name("_C.ScriptModule._save_for_mobile")),
)
is_wrapped_by_functorch = Name("_C._functorch.is_functorch_wrapped_tensor")
address_of = member("_cdata")
base_of = member("_base")

# Autograd, the compiler, and the choice of kernels

run_backward = Name("autograd._engine_run_backward")
RUNS_BACKWARD = "_engine_run_backward"  # the function in which the caller waits for autograd
SYNCS_BUFFERS = "_sync_buffers"  # the method in which DDP broadcasts a model's buffers
current_graph_task = Name("_C._current_graph_task_id")  # -1 outside a backward pass
RAW_SAVED = "_raw_saved_"  # how the fields in which a node of autograd keeps tensors begin
is_profiling = Name("_C._autograd._profiler_enabled")
prepare_profiler = Name("autograd.profiler._prepare_profiler")
enable_profiler = Name("autograd.profiler._enable_profiler")
toggle_profiler = Name("autograd.profiler._toggle_collection_dynamic")
enable_record_function = Name("_C._autograd._enable_record_function")
fuse_scripts_on_gpu = Name("_C._jit_override_can_fuse_on_gpu")
operator_namespace = Name("_ops._OpNamespace")
choose_attention = Name("_fused_sdp_choice")
math_attention = Name("ops.aten._scaled_dot_product_attention_math")
flash_attention = Name("ops.aten._scaled_dot_product_flash_attention")
cpu_attention = Name("ops.aten._scaled_dot_product_flash_attention_for_cpu")
cpu_attention_backward = Name("ops.aten._scaled_dot_product_flash_attention_for_cpu_backward")
ctc_loss = Name("ops.aten._ctc_loss")
ctc_loss_backward = Name("ops.aten._ctc_loss_backward")
embedding_bag = Name("ops.aten._embedding_bag")
is_mask_left_aligned = Name("_nested_tensor_from_mask_left_aligned")
_cpu_has_float16 = Name("ops.mkldnn._is_mkldnn_fp16_supported")
_cpu_has_bfloat16 = Name("ops.mkldnn._is_mkldnn_bf16_supported")


def trace_past(wrapper: object, function: object) -> None:
    """Make torch.compile trace `function` when it meets `wrapper`."""
    vars(wrapper)["_torchdynamo_inline"] = function


def refuses_causal_attention_with_a_mask() -> bool:
    """Return True if every attention kernel rejects a mask together with `is_causal`."""
    return release() >= (2, 14)


def cpu_supports(dtype: object) -> bool:
    """Return True if oneDNN has fast kernels for float16 or bfloat16 on this CPU."""
    torch = sys.modules["torch"]
    name = _cpu_has_float16 if dtype is torch.float16 else _cpu_has_bfloat16
    return bool(torch.backends.mkldnn.is_available() and name.is_expected() and name())


# A CUDA build

has_cuda = Name("cuda._is_compiled")
when_cuda_starts = Name("cuda._lazy_call")
cuda_device_count = Name("_C._cuda_getDeviceCount")
cuda_current_device = Name("_C._cuda_getDevice")
cuda_raw_stream = Name("_C._cuda_getCurrentRawStream")
cuda_synchronize = Name("_C._cuda_synchronize")
accelerator_synchronize = Name("_C._accelerator_synchronizeDevice")
cuda_sync_debug_mode = Name("_C._cuda_get_sync_debug_mode")
cuda_sleep = Name("_C._cuda_sleep")
cuda_empty_cache = Name("_C._cuda_emptyCache")
cuda_memory_statistics = Name("_C._cuda_memoryStats")
cuda_reset_peaks = Name("_C._cuda_resetPeakMemoryStats")
accelerator_reset_peaks = Name("_C._accelerator_resetPeakStats")
observe_out_of_memory = Name("_C._cuda_attach_out_of_memory_observer")
record_memory_history = Name("cuda.memory._record_memory_history")
set_memory_history = Name("_C._cuda_record_memory_history")  # which that calls
memory_snapshot = Name("cuda.memory._snapshot")
_remove_overrides = Name("_native.registry.deregister_op_overrides")
cuda_properties_class = Name("cuda._CudaDeviceProperties")
cuda_device_index = Name("cuda._get_device_index")
register_device_module = Name("_register_device_module")


def remove_python_overrides() -> None:
    """Remove torch's Python overrides, such as Triton kernels, from its CUDA operators."""
    if _remove_overrides.is_expected():
        _remove_overrides(disable_dispatch_keys="CUDA")


# Process groups

nccl_is_available = Name("distributed.distributed_c10d._NCCL_AVAILABLE")
collect_futures = Name("_C._collect_all")
get_group_backend = Name("distributed.ProcessGroup._get_backend")
register_group_backend = Name("distributed.ProcessGroup._register_backend")
set_default_group_backend = Name("distributed.ProcessGroup._set_default_backend")
set_group_name = Name("distributed.ProcessGroup._set_group_name")
set_group_description = Name("distributed.ProcessGroup._set_group_desc")
start_coalescing = Name("distributed.ProcessGroup._start_coalescing")
end_coalescing = Name("distributed.ProcessGroup._end_coalescing")
END_COALESCING = "_end_coalescing"
create_group = Name("distributed.distributed_c10d._new_process_group_helper")
_all_operators = Name("_C._dispatch_get_all_op_names")
GROUP_TIMEOUT = "_timeout"  # the attribute that torch sets on a backend's options


device_types_of = member("_device_types")
_gloo_options = Name("distributed.ProcessGroupGloo._Options")


def collective_operators() -> list[str]:
    return [name for name in _all_operators() if name.startswith("c10d::")]


def below_backend_select(keys: "Any") -> "Any":
    """Return the dispatch keys with which a kernel for BackendSelect passes its call on."""
    return keys & _keys_after(_key("BackendSelect"))


def gloo_options(device: object, timeout: object) -> "Any":
    options = _gloo_options()
    options._devices, options._timeout, options._threads = [device], timeout, 1
    return options


# A module such as torch.xpu


def is_compiled(device_module: object) -> bool:
    """Return True if torch was built for the devices of a module such as torch.xpu."""
    return bool(getattr(device_module, "_is_compiled", bool)())


def is_in_bad_fork(device_module: object) -> bool:
    """Return the fork flag of a module such as torch.cuda. Not every vendor's module has one."""
    return bool(getattr(device_module, "_is_in_bad_fork", bool)())


def waits_for_a_future_at_once(backend: object) -> bool:
    """Return True if `Work.get_future` holds the current stream, as `wait` does."""
    return release() < (2, 16) and type(backend).__name__.endswith(("NCCL2", "NCCLLazy"))
