"""Describes how the frameworks fail: their exceptions, and the words in their messages."""

# An `except` that names one of these is ready for a machine with no device. torch raises the first
# where there is no driver, and the second in a build with no CUDA.
DEVICE_ERRORS = ("RuntimeError", "AssertionError", "CUDARuntimeError", "CudaSupportError")
CATCH_ALL = frozenset({"", "BaseException", "Exception"})  # "" stands for a bare `except`

OUT_OF_MEMORY = 2
NOT_INITIALIZED = 3  # also the error of the driver and the runtime after a bad fork
NO_DEVICE = 100
INVALID_DEVICE = 101
CUDA_ERRORS = {
    1: "invalid argument",
    OUT_OF_MEMORY: "out of memory",
    NOT_INITIALIZED: "initialization error",
    NO_DEVICE: "no CUDA-capable device is detected",
    INVALID_DEVICE: "invalid device ordinal",
    201: "invalid device context",
    801: "operation not supported",
}

FORK_REFUSAL = "Cannot re-initialize CUDA in forked subprocess"
# What torch and CuPy say when they will not use a device in a forked child.
FORK_REFUSALS = (
    "in forked subprocess",
    "Unable to handle autograd's threading",
    "cudaErrorInitializationError",
)
# What torch says for NOT_INITIALIZED, if something else had started the driver before the fork.
INITIALIZATION_FAILED = "initialization failed"

NO_CUDA_BINDING = "no attribute '_cuda_"  # a build without CUDA lacks the very function
# What torch says when it is asked for CUDA where there is none.
NO_CUDA_ERRORS = (
    "no NVIDIA driver",
    "No CUDA GPUs",
    "no CUDA-capable device",
    "CUDA driver version is insufficient",
    "not compiled with CUDA",
    NO_CUDA_BINDING,
    "without ATen_cuda",
    "dummy base class",
    "deserialize object on a CUDA device",
    "Tensor not available. Torch not compiled",
)
# What the other frameworks say then.
NO_DEVICE_ERRORS = (
    *("cudaErrorNoDevice", "cudaErrorInsufficientDriver", "CUDA_ERROR_NO_DEVICE"),
    *("CudaSupportError", "0 active drivers", "no platforms that are instances of gpu"),
    *("Unknown backend cuda", "Unable to initialize backend 'cuda'"),
)

# The messages by which torch's errors are assigned to rules, on real hardware too.
ERRORS_BY_RULE = {
    "mixed-devices": (
        "Expected all tensors to be on the same device",
        "device type tensor to numpy",
        "should be the same or input should be a MKLDNN tensor",
        "indices should be either on cpu or on the same device",
        "module must have its parameters and buffers on device",
    ),
    "out-of-memory": (
        *("CUDA out of memory", "CUDA error: out of memory"),
        *("HIP out of memory", "NPU out of memory"),
    ),
    "no-such-device": (
        "invalid device ordinal",
        "Invalid device id",
        "Invalid device argument",
        "Invalid device index",
        "but torch.cuda.device_count() is",
    ),
    "unsupported-on-device": (
        '_cuda" not implemented for',
        "does not have a deterministic implementation",
        "No available kernel",
    ),
    "compile-failure": ("out of resource: ",),
}
KNOWN_ERRORS = (*NO_CUDA_ERRORS, *(words for known in ERRORS_BY_RULE.values() for words in known))
