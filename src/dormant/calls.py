"""What each framework call does to the driver, when it is the first call in a process.

This is the only place that knows. tests/test_calls.py measures every CUDA row on the simulated
machine. The recorder loads this module into watched programs, so it imports next to nothing.
"""

import os

NOTHING = "nothing"
QUERY = "query"  # asks the management library, and leaves the driver asleep
FORK_FLAG = "fork-flag"  # leaves it asleep, but torch will refuse the device in a forked child
INITIALISE = "initialise"
CONTEXT = "context"  # initialises, and takes memory on a device

# A finding points at the line that called into these, unless one is itself being judged.
FRAMEWORKS = frozenset(
    {"torch", "torch_npu", "torch_mlu", "torch_musa"}
    | {"jax", "jaxlib", "cupy", "cupy_backends", "numba", "numba_cuda", "triton", "tensorflow"}
    | {"cuda", "pycuda", "pynvml", "dormant", "typing_extensions"}
)

# Backends that a package adds to torch, and the module that becomes `torch.<backend>`.
PLUGIN_BACKENDS = {"npu": "torch_npu.npu", "mlu": "torch_mlu.mlu", "musa": "torch_musa"}

# With this variable set to 1, torch.cuda.is_available() is only a query.
NVML_SWITCH = "PYTORCH_NVML_BASED_CUDA_CHECK"

# What torch says when it will not use a device in a forked child.
FORK_REFUSALS = ("in forked subprocess", "Unable to handle autograd's threading")


class Call:
    """One row of the table.

    The recorder wraps only the rows that have a `role`. The others reach one that does, or the
    driver itself, and a wrapper less is a chance less of changing the program:

    starts      torch's own start-up of the backend; after it, counts come from the driver
    asks        puts a question to the driver
    wakes       starts the driver in passing, with no interest in its devices
    counts      returns the number of devices
    describes   returns a device's properties
    tests       says whether the backend has started, so that code can avoid starting it
    selects     makes its argument the current device
    enters      makes a device current for the length of a `with` block
    """

    __slots__ = ("backend", "effect", "name", "role")

    def __init__(self, name: str, effect: str, role: str = "", backend: str = "cuda") -> None:
        self.name = name
        self.effect = effect
        self.role = role
        self.backend = backend

    @property
    def is_harmless(self) -> bool:
        return self.effect in (NOTHING, QUERY)

    def device_in(self, args: "tuple[object, ...]", kwargs: "dict[str, object]") -> int | None:
        """The index that a call which selects or enters a device is given."""
        if self.role not in ("selects", "enters"):
            return None
        device = args[0] if args else kwargs.get("device")
        if self.role == "enters":
            device = getattr(device, "idx", None)
        elif isinstance(device, str):
            device = int(number) if (number := device.partition(":")[2]).isdecimal() else None
        elif type(device).__name__ == "device":
            device = getattr(device, "index", None)
        return device if type(device) is int else None

    def effect_on(self, device: int | None) -> str:
        """Its effect in the environment as it stands."""
        if device is not None and device < 0:  # torch's way to say "the CPU, so do nothing"
            return NOTHING
        is_switched = self.name == "torch.cuda.is_available" and os.environ.get(NVML_SWITCH) == "1"
        return QUERY if is_switched else self.effect


def _rows(effect: str, namespace: str, names: str) -> list[Call]:
    return [Call(f"{namespace}.{name}", effect) for name in names.split()]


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


_ROWS = [
    Call("torch.cuda.is_initialized", NOTHING, "tests"),
    *_rows(NOTHING, "torch", "manual_seed get_device_module"),
    *_rows(NOTHING, "torch.cuda", "empty_cache manual_seed manual_seed_all seed seed_all Event"),
    *_rows(NOTHING, "torch.cuda", "memory_allocated max_memory_allocated memory_stats"),
    *_rows(NOTHING, "torch.cuda", "memory_reserved max_memory_reserved get_allocator_backend"),
    *_rows(NOTHING, "torch", "accelerator.empty_cache Tensor.is_pinned"),
    *_rows(NOTHING, "torch.backends", "cuda.is_built cudnn.is_available"),
    *_rows(NOTHING, "torch.distributed", "is_nccl_available"),
    Call("torch.cuda.device_count", QUERY, "counts"),
    *_rows(QUERY, "torch.accelerator", "device_count"),
    Call("torch.cuda.get_arch_list", FORK_FLAG, "wakes"),
    *_rows(FORK_FLAG, "torch.cuda", "get_gencode_flags"),
    Call("torch.cuda.is_available", INITIALISE, "asks"),
    Call("torch.cuda.current_device", INITIALISE, "asks"),
    Call("torch.cuda.is_bf16_supported", INITIALISE, "asks"),
    Call("torch.accelerator.current_device_index", INITIALISE, "asks"),
    Call("torch.cuda._lazy_init", INITIALISE, "starts"),
    Call("torch.cuda.device.__enter__", INITIALISE, "enters"),
    Call("torch.__config__.show", INITIALISE, "wakes"),
    Call("torch.autograd._engine_run_backward", INITIALISE, "wakes"),
    *_rows(INITIALISE, "torch", "autocast amp.GradScaler backends.cudnn.version Tensor.backward"),
    *_rows(INITIALISE, "torch.cuda", "init"),
    *_rows(INITIALISE, "torch.cuda", "get_device_name get_device_capability"),
    Call("torch.cuda.get_device_properties", INITIALISE, "describes"),
    *_rows(INITIALISE, "torch.cuda", "is_tf32_supported can_device_access_peer"),
    *_rows(INITIALISE, "torch.cuda", "get_rng_state initial_seed reset_peak_memory_stats"),
    *_rows(INITIALISE, "torch.accelerator", "is_available"),
    Call("torch.cuda.set_device", CONTEXT, "selects"),
    Call("torch.accelerator.set_device_index", CONTEXT, "selects"),
    *_rows(CONTEXT, "torch.cuda", "synchronize mem_get_info Stream current_stream default_stream"),
    *_rows(CONTEXT, "torch.Tensor", "cuda pin_memory"),
    # torch.xpu counts passively where it can, and reaches this function where it cannot.
    Call("torch._C._xpu_getDeviceCount", INITIALISE, "asks", "xpu"),
    Call("torch.xpu._lazy_init", INITIALISE, "starts", "xpu"),
    Call("torch.xpu.set_device", CONTEXT, "selects", "xpu"),
    Call("torch.xpu.device_count", QUERY, "counts", "xpu"),
    Call("torch.xpu.is_initialized", NOTHING, "tests", "xpu"),
    *(row for backend in PLUGIN_BACKENDS for row in _plugin_rows(backend)),
]

CALLS = {row.name: row for row in _ROWS}
