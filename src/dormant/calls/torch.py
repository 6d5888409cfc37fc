"""Lists torch's calls. tests/test_calls.py measures each CUDA row on the simulated machine."""

import os

from ..events.effects import CONTEXT, FORK_FLAG, INITIALISE, NOTHING, QUERY
from .call import Call, Switch, rows

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Backends that a package adds to torch, and the module that becomes `torch.<backend>`.
PLUGIN_BACKENDS = {"npu": "torch_npu.npu", "mlu": "torch_mlu.mlu", "musa": "torch_musa"}

# torch's private modules, for import hooks and for recognising frames.
DYNAMO = "torch._dynamo"
EVAL_FRAME = f"{DYNAMO}.eval_frame"
INDUCTOR = "torch._inductor.compile_fx"
LOADER_WORKER = "torch.utils.data._utils.worker"
RERAISER = "torch._utils"  # it raises again the error of a worker or a replica

DRIVER_COUNT = "torch._C._cuda_getDeviceCount"  # making an NCCL group calls it

NVML_SWITCH = "PYTORCH_NVML_BASED_CUDA_CHECK"
_NVML = Switch(NVML_SWITCH, "1", QUERY, lambda: os.environ.get(NVML_SWITCH) == "1")

# The traits of a call that only asks whether there is a device, or does so on its way.
_OPTIONAL: "dict[str, Any]" = {"needs_device": False, "deferrable": True}


def _plugin_rows(backend: str) -> list[Call]:
    prefix = f"torch.{backend}."
    return [
        *rows(NOTHING, prefix, "is_initialized", "tests", backend=backend),
        *rows(QUERY, prefix, "device_count", "counts", backend=backend),
        *rows(INITIALISE, prefix, "_lazy_init init", "starts", backend=backend),
        *rows(INITIALISE, prefix, "current_device get_device_name", "asks", backend=backend),
        *rows(INITIALISE, prefix, "get_device_properties", "asks", backend=backend),
        *rows(CONTEXT, prefix, "synchronize", "asks", backend=backend),
        *rows(CONTEXT, prefix, "set_device", "selects", backend=backend),
    ]


ROWS = [
    Call("torch.cuda.is_initialized", NOTHING, "tests"),
    Call("torch.distributed.distributed_c10d._new_process_group_helper", NOTHING, "connects"),
    *rows(NOTHING, "torch.", "manual_seed get_device_module"),
    *rows(NOTHING, "torch.cuda.", "empty_cache manual_seed manual_seed_all seed seed_all Event"),
    *rows(NOTHING, "torch.cuda.", "memory_allocated max_memory_allocated memory_stats"),
    *rows(NOTHING, "torch.cuda.", "memory_reserved max_memory_reserved get_allocator_backend"),
    *rows(NOTHING, "torch.", "accelerator.empty_cache Tensor.is_pinned"),
    *rows(NOTHING, "torch.backends.", "cuda.is_built cudnn.is_available"),
    Call("torch.distributed.is_nccl_available", NOTHING),
    Call("torch.cuda.device_count", QUERY, "counts"),
    Call("torch.accelerator.device_count", QUERY),
    Call("torch.cuda.get_arch_list", FORK_FLAG, "wakes", **_OPTIONAL),
    Call("torch.cuda.get_gencode_flags", FORK_FLAG, **_OPTIONAL),
    # These start the driver where there is one, and return where there is none.
    Call("torch.cuda.is_available", INITIALISE, "asks", switch=_NVML, **_OPTIONAL),
    Call("torch.cuda.is_bf16_supported", INITIALISE, "asks", **_OPTIONAL),
    Call("torch.__config__.show", INITIALISE, "wakes", **_OPTIONAL),
    Call("torch.amp.GradScaler", INITIALISE, switch=_NVML, takes_device_type=True, **_OPTIONAL),
    Call("torch.cuda.amp.GradScaler", INITIALISE, switch=_NVML, **_OPTIONAL),
    *rows(INITIALISE, "torch.", "autocast amp.autocast", takes_device_type=True, **_OPTIONAL),
    *rows(INITIALISE, "torch.cuda.", "is_tf32_supported amp.autocast", **_OPTIONAL),
    *rows(INITIALISE, "torch.", "accelerator.is_available backends.cudnn.version", **_OPTIONAL),
    Call("torch.utils._triton.has_triton", INITIALISE, **_OPTIONAL),
    # `__import__` stands for importing the module. The first two do it where there is a toolkit.
    *rows(INITIALISE, "torch.utils.", "cpp_extension.__import__ benchmark.__import__", **_OPTIONAL),
    Call("torch.sparse._triton_ops.__import__", INITIALISE, **_OPTIONAL),
    Call("torch.autograd._engine_run_backward", INITIALISE, "wakes", needs_device=False),
    *rows(INITIALISE, "torch.", "autograd.grad autograd.backward", needs_device=False),
    *rows(INITIALISE, "torch.", "Tensor.backward nn.DataParallel", needs_device=False),
    *rows(INITIALISE, "", DRIVER_COUNT, needs_device=False),
    *rows(INITIALISE, "torch.", "profiler.supported_activities", needs_device=False),
    Call("torch.cuda.get_rng_state_all", INITIALISE, needs_device=False),
    # These start the driver, and fail where there is no device.
    Call("torch.cuda._lazy_init", INITIALISE, "starts"),
    Call("torch.cuda:device.__enter__", INITIALISE, "enters"),
    Call("torch.cuda.current_device", INITIALISE, "asks", deferrable=True),
    Call("torch.accelerator.current_device_index", INITIALISE, "asks", deferrable=True),
    Call("torch.cuda.get_device_properties", INITIALISE, "describes", deferrable=True),
    *rows(INITIALISE, "torch.cuda.", "get_device_name get_device_capability", deferrable=True),
    *rows(INITIALISE, "torch.cuda.", "init cudart can_device_access_peer memory_summary"),
    *rows(INITIALISE, "torch.cuda.", "get_rng_state initial_seed reset_peak_memory_stats"),
    *rows(INITIALISE, "torch.cuda.", "reset_max_memory_allocated set_sync_debug_mode"),
    *rows(INITIALISE, "torch.cuda.", "set_per_process_memory_fraction ipc_collect"),
    Call("torch.cuda.is_current_stream_capturing", INITIALISE),
    Call("torch.cuda.set_device", CONTEXT, "selects"),
    Call("torch.accelerator.set_device_index", CONTEXT, "selects", traced=True),
    *rows(CONTEXT, "torch.cuda.", "FloatTensor HalfTensor LongTensor IntTensor ByteTensor"),
    *rows(CONTEXT, "torch.cuda.", "DoubleTensor BFloat16Tensor BoolTensor CUDAGraph"),
    *rows(CONTEXT, "torch.cuda.", "synchronize mem_get_info Stream current_stream default_stream"),
    *rows(CONTEXT, "torch.accelerator.", "synchronize current_stream"),
    *rows(CONTEXT, "torch.Tensor.", "cuda pin_memory"),
    # torch.xpu counts passively where it can, and reaches this function where it cannot.
    Call("torch._C._xpu_getDeviceCount", INITIALISE, "asks", backend="xpu", needs_device=False),
    Call("torch.xpu._lazy_init", INITIALISE, "starts", backend="xpu"),
    Call("torch.xpu.set_device", CONTEXT, "selects", backend="xpu"),
    Call("torch.xpu.device_count", QUERY, "counts", backend="xpu"),
    Call("torch.xpu.is_initialized", NOTHING, "tests", backend="xpu"),
    *(row for backend in PLUGIN_BACKENDS for row in _plugin_rows(backend)),
]
