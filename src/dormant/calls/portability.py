"""Lists what the portability rules need to know of torch and of other libraries."""

import re

# Code that needs one of these runs only on an NVIDIA host, and so cannot be ported.
NVIDIA_LIBRARIES = re.compile(
    r"(?:cuda|pycuda|cupy|cupyx|cudf|cuml|cugraph|cudnn|cutlass|nvidia|tensorrt\w*|numba\.cuda"
    r"|flashinfer|flash_mla|nixl|deep_ep|deep_gemm|cpm_kernels|tinycudann|nvdiffrast"
    r"|gsplat|nvshmem|torch_tensorrt|torch\.distributed\._symmetric_memory)\b"
)
# These import anywhere, or have stand-ins on other machines. Only using them needs NVIDIA's.
NVIDIA_FUNCTIONS = re.compile(
    r"(?:apex|transformer_engine\w*|pynvml|triton\.runtime\.driver|torch\.cuda\.(?:nvtx|nccl))\."
    r"|torch\.cuda\.(?:CUDAGraph|graph\w*|make_graphed_callables|cudart|get_device_capability)\b"
    r"|torch\.utils\.cpp_extension\.(?:load|load_inline|CUDAExtension)\b"
)

# Where a device stands among the arguments, by the last part of the function's name.
PLACES_DATA = {"to": 0, "to_empty": 0, "Generator": 0, "init_device_mesh": 0, "DeviceMesh": 0}
PLACES_DATA |= {"load": 1}
NAMES_A_DEVICE = {"set_default_device", "get_device_module"}
# These do nothing where there is no such device.
SETS_PRECISION = {"autocast", "GradScaler", "custom_fwd", "custom_bwd"}
SETS_PRECISION |= {"is_autocast_enabled", "get_autocast_dtype"}
# To these, "cuda" names a kernel or a namespace.
NAMES_NO_DEVICE: tuple[str, ...] = (
    "torch.cuda.",
    "torch.library.",
    "torch.testing.",
    "torch.random.",
    "torch._",
)
NAMES_NO_DEVICE += ("builtins.dict",)  # a table of settings, for another library to read
# The old spellings, with "cuda" built in, and what takes a device type in their place.
AMP = {
    "torch.cuda.amp.autocast": ("autocast", ""),
    "torch.cuda.amp.GradScaler": ("amp.GradScaler", ""),
    "torch.cuda.amp.custom_fwd": ("amp.custom_fwd", "device_type="),
    "torch.cuda.amp.custom_bwd": ("amp.custom_bwd", "device_type="),
}
# These often come beside a move to a device, and work the same on every device.
GO_WITH_A_MOVE = {"detach", "clone", "contiguous", "numpy", "tolist", "item", "append", "float"}
PORTABLE: tuple[str, ...] = (
    "torch.amp.",
    "torch.autocast",
    "torch.GradScaler",
    "torch.accelerator.",
)
PORTABLE += ("torch.Stream", "torch.Event")

# The functions of torch.cuda that other accelerators have too, by what they do without CUDA.
RAISING = {
    *("synchronize", "set_device", "current_device", "device", "init", "ipc_collect"),
    *("Stream", "Event", "stream", "current_stream", "default_stream", "set_stream"),
    *("get_device_name", "get_device_properties", "mem_get_info", "memory_summary"),
    *("get_rng_state", "reset_peak_memory_stats", "reset_max_memory_allocated"),
    "set_per_process_memory_fraction",
}
IDLE = {
    *("empty_cache", "memory_stats", "memory_allocated", "max_memory_allocated"),
    *("memory_reserved", "max_memory_reserved", "get_rng_state_all", "set_rng_state"),
}
EVERYWHERE = {"synchronize", "set_device"}  # even torch.cpu has these
# torch.cpu has these too, but with fewer arguments and methods.
NEARLY_EVERYWHERE = {"Stream", "stream", "current_stream", "current_device"}
