"""Imitates torch_npu.contrib.transfer_to_npu, whose import makes "cuda" mean the NPU.

It changes what the real module changes and no more, so that what still fails on an NPU fails here.
`torch.device("cuda")` keeps its type, for instance, and `torch.asarray` still wants CUDA.
"""

import warnings
from operator import attrgetter
from types import ModuleType
from typing import Any

import torch

from ...torch_compat import bindings, get_group_backend
from ..python_device.package import StandIn
from ..python_device.wrappers import Handler, converting, wrap, wrapped
from .hccl.backend import ProcessGroupHCCL

TORCH_FUNCTIONS = """
    tensor as_tensor scalar_tensor frombuffer from_file load arange range linspace logspace eye
    empty empty_like empty_strided empty_quantized zeros zeros_like ones ones_like full full_like
    rand rand_like randn randn_like randint randint_like randperm normal tril_indices triu_indices
    bartlett_window blackman_window hamming_window hann_window kaiser_window
    sparse_coo_tensor sparse_csr_tensor sparse_compressed_tensor
    set_default_device get_device_module get_autocast_dtype set_autocast_dtype
"""
TENSOR_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros pin_memory"
CUDA_FUNCTIONS = """
    set_device synchronize current_stream default_stream can_device_access_peer utilization
    get_device_properties get_device_name get_device_capability get_rng_state set_rng_state
    mem_get_info memory_stats memory_summary memory_allocated max_memory_allocated
    memory_reserved max_memory_reserved set_per_process_memory_fraction
    reset_max_memory_allocated reset_max_memory_cached reset_peak_memory_stats
"""
# The package lets these see that there is no CUDA. Its apis_config.json lists them.
EXEMPT_FUNCTIONS = {
    "transformers.training_args": "TrainingArguments.__post_init__",
    "transformers.trainer": "Trainer._load_rng_state Trainer._save_rng_state",
    "transformers.trainer_utils": "TrainerMemoryTracker.start",
    "transformers.utils.import_utils": """
        is_torch_cuda_available is_mamba_ssm_available is_causal_conv1d_available
        is_torch_bf16_gpu_available is_torch_tf32_available is_bitsandbytes_available
        is_flash_attn_2_available""",
    "trl.import_utils": "is_bitsandbytes_available",
    "trl.trainer.utils": "get_kbit_device_map",
    "peft.utils.other": "infer_device",
    "accelerate.commands.env": "env_command",
    "accelerate.commands.config.default": "write_basic_config",
    "accelerate.launchers": "notebook_launcher",
    "accelerate.state": "PartialState._prepare_backend",
    "accelerate.utils.environment": "override_numa_affinity",
    "accelerate.utils.modeling": "get_max_memory",
    "accelerate.utils.megatron_lm": "initialize",
    "accelerate.utils.bnb": "load_and_quantize_model get_quantized_model_device_map",
    "accelerate.utils.imports": "is_cuda_available",
}


def _renamed(value: Any) -> Any:
    """Replace "cuda" with "npu". Like torch_npu, do so in any string, even a checkpoint's path."""
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("npu", value.index)
    if isinstance(value, dict):
        return {_in_text(key): _in_text(item) for key, item in value.items()}
    return _in_text(value)


def _in_text(value: Any) -> Any:
    return value.replace("cuda", "npu") if isinstance(value, str) else value


def _device(value: Any) -> Any:
    return f"npu:{value}" if type(value) is int else _renamed(value)


def _devices(ids: Any) -> Any:
    return type(ids)(map(_renamed, ids)) if isinstance(ids, (list, tuple)) else ids


def _backend(value: Any) -> Any:
    # Not a subclass, so dist.Backend("nccl") would stay as it is.
    return _renamed(value).replace("nccl", "hccl") if type(value) is str else value


_KEYWORDS = dict.fromkeys(("device", "device_type", "map_location", "device_id"), _device)
_on_the_npu = converting(_renamed, **_KEYWORDS, device_ids=_devices)
_moving_to_the_npu = converting(_device, **_KEYWORDS)
_with_hccl = converting(_backend, backend=_backend)


def _asking_about_the_npu(original: Any, device_type: str | None = None) -> Any:
    return original(_renamed(device_type or "npu"))


def _switching_the_npu(original: Any, /, *args: Any, **options: Any) -> Any:
    if len(args) + len(options) == 1:
        return original("npu", *args, **options)
    return _on_the_npu(original, *args, **options)


def _copy_exports(source: ModuleType, target: ModuleType) -> None:
    vars(target).update({name: getattr(source, name) for name in source.__all__})


def _replace_cuda_module(package: StandIn) -> None:
    cuda, npu = torch.cuda, package.module("npu")
    for path in ("amp", "amp.autocast_mode", "random"):
        _copy_exports(package.module(f"npu.{path}"), attrgetter(path)(cuda))
    cuda.amp.common, cuda.amp.grad_scaler = npu.amp.common, npu.amp.grad_scaler
    _copy_exports(npu, cuda)
    wrap(cuda, CUDA_FUNCTIONS, _on_the_npu)
    wrap(cuda.random, "get_rng_state set_rng_state", _on_the_npu)
    wrap(cuda.device, "__init__", _on_the_npu)
    cuda.DoubleTensor, cuda.CUDAGraph = npu.FloatTensor, npu.NPUGraph
    bindings.lazy_call_of(npu)(lambda: setattr(cuda, "default_generators", npu.default_generators))


def _replace_devices() -> None:
    wrap(torch, TORCH_FUNCTIONS, _on_the_npu)
    wrap(torch.fft, "fftfreq rfftfreq", _on_the_npu)
    wrap(torch.Tensor, TENSOR_METHODS, _on_the_npu)
    wrap(torch.Tensor, "to", _moving_to_the_npu)
    wrap(torch.nn.Module, "to to_empty", _moving_to_the_npu)
    wrap(torch.UntypedStorage, "__new__", _on_the_npu)
    wrap(bindings.device_context_class(), "__init__", _on_the_npu)
    torch.Tensor.cuda, torch.Tensor.is_cuda = torch.Tensor.npu, torch.Tensor.is_npu
    torch.nn.Module.cuda = torch.nn.Module.npu
    torch.TypedStorage.is_cuda = torch.TypedStorage.is_npu
    for name in ("Generator", "Event"):
        wrap(type(getattr(torch, name)), "__call__", _on_the_npu)


def _replace_autocast() -> None:
    wrap(torch.autocast, "__init__", _on_the_npu)
    wrap(torch.amp, "custom_fwd custom_bwd", _on_the_npu)
    wrap(torch, "is_autocast_enabled", _asking_about_the_npu)
    wrap(torch, "set_autocast_enabled", _switching_the_npu)
    torch.get_autocast_gpu_dtype = torch.npu.get_autocast_dtype
    torch.set_autocast_gpu_dtype = torch.npu.set_autocast_dtype


def _replace_nccl() -> None:
    import torch.distributed as dist
    from torch.distributed import device_mesh, fsdp

    wrap(dist, "init_process_group", _on_the_npu)
    wrap(dist, "init_process_group", _with_hccl)
    bindings.new_group.wrap(lambda original: wrapped(original, _with_hccl))
    get_group_backend.wrap(lambda original: wrapped(original, _on_the_npu))
    wrap(device_mesh, "init_device_mesh", _on_the_npu)
    parallel = torch.nn.parallel.DistributedDataParallel, fsdp.FullyShardedDataParallel
    for kind in (device_mesh.DeviceMesh, *parallel):
        wrap(kind, "__init__", _on_the_npu)
    dist.is_nccl_available = dist.is_hccl_available
    dist.ProcessGroupNCCL = dist.distributed_c10d.ProcessGroupNCCL = ProcessGroupHCCL
    dist.Backend.default_device_backend_map.pop("cuda", None)


def _replace_profiler(profiler: Any) -> None:
    for name in ("profile", "schedule", "tensorboard_trace_handler", "ProfilerAction"):
        setattr(torch.profiler, name, getattr(profiler, name))
    torch.profiler.ProfilerActivity.CUDA = profiler.ProfilerActivity.NPU


def _with_real_is_available(is_available: Any) -> Handler:
    def handler(original: Any, /, *args: Any, **options: Any) -> Any:
        patched, torch.cuda.is_available = torch.cuda.is_available, is_available
        try:
            return original(*args, **options)
        finally:
            torch.cuda.is_available = patched

    return handler


def _exempt_libraries(handler: Handler) -> None:
    """Import the libraries in EXEMPT_FUNCTIONS, and wrap their functions, as torch_npu does."""
    for module, names in EXEMPT_FUNCTIONS.items():
        try:
            imported = __import__(module, fromlist=["*"])
        except Exception:  # absent, or a release that cannot be imported here
            continue
        for path in names.split():
            kind, _, name = path.rpartition(".")
            wrap(getattr(imported, kind, None) if kind else imported, name, handler)


def apply(package: StandIn) -> None:
    bindings.import_dynamo()
    is_available = torch.cuda.is_available
    _replace_cuda_module(package)
    _replace_devices()
    _replace_autocast()
    _replace_profiler(package.module("profiler"))
    if torch.distributed.is_available():
        _replace_nccl()
    warnings.warn("transfer_to_npu switches torch.jit.script off", RuntimeWarning, stacklevel=1)
    torch.jit.script = lambda obj, *args, **options: obj
    torch.jit.script_method = lambda fn: fn
    bindings.prefer_device_type("npu")
    _exempt_libraries(_with_real_is_available(is_available))
