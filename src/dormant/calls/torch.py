"""torch's rows. tests/test_calls.py measures each CUDA row on the simulated machine."""

from .call import CONTEXT, FORK_FLAG, INITIALISE, NOTHING, QUERY, Call, rows

# Backends that a package adds to torch, and the module that becomes `torch.<backend>`.
PLUGIN_BACKENDS = {"npu": "torch_npu.npu", "mlu": "torch_mlu.mlu", "musa": "torch_musa"}

# What torch says when it will not use a device in a forked child.
FORK_REFUSALS = ("in forked subprocess", "Unable to handle autograd's threading")


def _plugin_rows(backend: str) -> list[Call]:
    roles = {
        "_lazy_init": (INITIALISE, "starts"),
        "init": (INITIALISE, "starts"),
        "current_device": (INITIALISE, "asks"),
        "get_device_name": (INITIALISE, "asks"),
        "get_device_properties": (INITIALISE, "asks"),
        "synchronize": (CONTEXT, "asks"),
        "set_device": (CONTEXT, "selects"),
        "device_count": (QUERY, "counts"),
        "is_initialized": (NOTHING, "tests"),
    }
    return [Call(f"torch.{backend}.{name}", *row, backend) for name, row in roles.items()]


ROWS = [
    Call("torch.cuda.is_initialized", NOTHING, "tests"),
    *rows(NOTHING, "torch", "manual_seed get_device_module"),
    *rows(NOTHING, "torch.cuda", "empty_cache manual_seed manual_seed_all seed seed_all Event"),
    *rows(NOTHING, "torch.cuda", "memory_allocated max_memory_allocated memory_stats"),
    *rows(NOTHING, "torch.cuda", "memory_reserved max_memory_reserved get_allocator_backend"),
    *rows(NOTHING, "torch", "accelerator.empty_cache Tensor.is_pinned"),
    *rows(NOTHING, "torch.backends", "cuda.is_built cudnn.is_available"),
    *rows(NOTHING, "torch.distributed", "is_nccl_available"),
    Call("torch.cuda.device_count", QUERY, "counts"),
    *rows(QUERY, "torch.accelerator", "device_count"),
    Call("torch.cuda.get_arch_list", FORK_FLAG, "wakes"),
    *rows(FORK_FLAG, "torch.cuda", "get_gencode_flags"),
    Call("torch.cuda.is_available", INITIALISE, "asks"),
    Call("torch.cuda.current_device", INITIALISE, "asks"),
    Call("torch.cuda.is_bf16_supported", INITIALISE, "asks"),
    Call("torch.accelerator.current_device_index", INITIALISE, "asks"),
    Call("torch.cuda._lazy_init", INITIALISE, "starts"),
    Call("torch.cuda.device.__enter__", INITIALISE, "enters"),
    Call("torch.__config__.show", INITIALISE, "wakes"),
    Call("torch.autograd._engine_run_backward", INITIALISE, "wakes"),
    *rows(INITIALISE, "torch", "autocast amp.GradScaler backends.cudnn.version Tensor.backward"),
    *rows(INITIALISE, "torch.cuda", "init"),
    *rows(INITIALISE, "torch.cuda", "get_device_name get_device_capability"),
    Call("torch.cuda.get_device_properties", INITIALISE, "describes"),
    *rows(INITIALISE, "torch.cuda", "is_tf32_supported can_device_access_peer"),
    *rows(INITIALISE, "torch.cuda", "get_rng_state initial_seed reset_peak_memory_stats"),
    *rows(INITIALISE, "torch.accelerator", "is_available"),
    *rows(INITIALISE, "torch", "amp.autocast cuda.amp.autocast cuda.amp.GradScaler"),
    *rows(INITIALISE, "torch", "autograd.grad autograd.backward nn.DataParallel"),
    *rows(INITIALISE, "torch", "_C._cuda_getDeviceCount profiler.supported_activities"),
    *rows(INITIALISE, "torch.cuda", "cudart memory_summary get_rng_state_all"),
    *rows(INITIALISE, "torch.cuda", "reset_max_memory_allocated set_sync_debug_mode"),
    *rows(INITIALISE, "torch.utils", "_triton.has_triton"),
    # `__import__` stands for importing the module. The first two do it where there is a toolkit.
    *rows(INITIALISE, "torch.utils", "cpp_extension.__import__ benchmark.__import__"),
    *rows(INITIALISE, "torch.sparse", "_triton_ops.__import__"),
    *rows(INITIALISE, "torch.cuda", "set_per_process_memory_fraction ipc_collect"),
    *rows(INITIALISE, "torch.cuda", "is_current_stream_capturing"),
    *rows(CONTEXT, "torch.cuda", "CUDAGraph"),
    *rows(CONTEXT, "torch.cuda", "FloatTensor HalfTensor LongTensor IntTensor ByteTensor"),
    *rows(CONTEXT, "torch.cuda", "DoubleTensor BFloat16Tensor BoolTensor"),
    *rows(CONTEXT, "torch.accelerator", "synchronize current_stream"),
    Call("torch.cuda.set_device", CONTEXT, "selects"),
    Call("torch.accelerator.set_device_index", CONTEXT, "selects"),
    *rows(CONTEXT, "torch.cuda", "synchronize mem_get_info Stream current_stream default_stream"),
    *rows(CONTEXT, "torch.Tensor", "cuda pin_memory"),
    Call("torch.distributed.distributed_c10d._new_process_group_helper", NOTHING, "connects"),
    # torch.xpu counts passively where it can, and reaches this function where it cannot.
    Call("torch._C._xpu_getDeviceCount", INITIALISE, "asks", "xpu"),
    Call("torch.xpu._lazy_init", INITIALISE, "starts", "xpu"),
    Call("torch.xpu.set_device", CONTEXT, "selects", "xpu"),
    Call("torch.xpu.device_count", QUERY, "counts", "xpu"),
    Call("torch.xpu.is_initialized", NOTHING, "tests", "xpu"),
    *(row for backend in PLUGIN_BACKENDS for row in _plugin_rows(backend)),
]
