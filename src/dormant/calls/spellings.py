"""What a reader of source needs to know besides the rows: other names, arguments, and switches.

A tuple of names holds the starts of names, for `startswith`.
"""

from .call import NVML_SWITCH
from .jax import PLATFORMS
from .others import NUMBA_SWITCH
from .torch import PLUGIN_BACKENDS

# With the variable at this value, these calls leave the driver asleep.
SWITCHES = {
    NVML_SWITCH: (
        "1",
        ("torch.cuda.is_available", "torch.amp.GradScaler", "torch.cuda.amp.GradScaler"),
    ),
    NUMBA_SWITCH: ("1", ("numba.",)),
    PLATFORMS: ("cpu", ("jax.",)),
}

# The calls that start the driver where there is one, and still return where there is none.
NEEDS_NO_DEVICE = (
    *("torch.cuda.is_available", "torch.accelerator.is_available", "torch._C._"),
    *("torch.autocast", "torch.amp.", "torch.cuda.amp.", "torch.nn.DataParallel"),
    *("torch.cuda.is_bf16_supported", "torch.cuda.is_tf32_supported"),
    *("torch.cuda.get_rng_state_all", "torch.__config__.show", "torch.backends.cudnn.version"),
    *("torch.Tensor.backward", "torch.autograd.", "torch.utils.", "torch.sparse."),
    "torch.profiler.",
)

# The calls that leave the driver asleep under `defer_init()`.
DEFERRABLE = (
    *("torch.cuda.is_available", "torch.cuda.current_device", "torch.cuda.get_device_"),
    *("torch.cuda.is_bf16_supported", "torch.cuda.is_tf32_supported", "torch.cuda.get_arch_list"),
    *("torch.cuda.get_gencode_flags", "torch.accelerator.is_available", "torch.__config__.show"),
    *("torch.accelerator.current_device_index", "torch.autocast", "torch.amp.", "torch.cuda.amp."),
    *("torch.utils.", "torch.sparse.", "torch.backends.cudnn.version"),
)

# These do nothing unless their first argument names an accelerator.
TAKES_A_DEVICE_TYPE = ("torch.autocast", "torch.amp.autocast", "torch.amp.GradScaler")

# These make a tensor on the default device.
FACTORIES = {"tensor", "empty", "zeros", "ones", "full", "eye", "arange", "linspace"}
FACTORIES |= {"rand", "randn", "randint", "randperm"}

# Their first argument is a device, and without one they use the current device.
TAKE_A_DEVICE = {"cuda", "mem_get_info", "synchronize", "Stream"}
TAKE_A_DEVICE |= {"current_stream", "default_stream"}
USE_THE_CURRENT = {"pin_memory", "current_device", "current_device_index", "accelerator_device"}

AVAILABILITY = ("is_available", "is_gpu_available")
# Their modules name a device; those of the other `is_available` functions name a feature.
DEVICE_MODULES = {"torch.cuda", "torch.accelerator", "dormant", "cupy", "cupy.cuda", "numba.cuda"}
DEVICE_MODULES |= {"tensorflow.test"}

# Other spellings of the same namespaces.
ALIASES = {
    **{f"{module}.": f"torch.{backend}." for backend, module in PLUGIN_BACKENDS.items()},
    "torch.cuda.memory.": "torch.cuda.",
    "torch.cuda.random.": "torch.cuda.",
    "torch.cuda.streams.": "torch.cuda.",
    "torch.amp.autocast_mode.": "torch.amp.",
    "torch.amp.grad_scaler.": "torch.amp.",
    "torch.cuda.amp.autocast_mode.": "torch.cuda.amp.",
    "torch.cuda.amp.grad_scaler.": "torch.cuda.amp.",
    "triton.runtime.driver.driver.": "triton.runtime.driver.",
    "tensorflow.compat.v2.": "tensorflow.",
    "tensorflow.compat.v1.": "tensorflow.",
}

# Reading one of these is a call of that row.
PROPERTIES = {
    "triton.runtime.driver.active": "triton.runtime.driver.active.*",
    "numba.cuda.gpus": "numba.cuda.list_devices",
    "cupy.cuda.Device.compute_capability": "cupy.cuda.runtime.deviceGetAttribute",
    "cupy.cuda.Device.attributes": "cupy.cuda.runtime.deviceGetAttribute",
    "cupy.cuda.Device.mem_info": "cupy.cuda.runtime.memGetInfo",
    "cupy.cuda.Device.use": "cupy.cuda.runtime.setDevice",
}

# These take a device only to note it down.
NAME_A_DEVICE = (
    *("torch.device", "torch.set_default_device", "torch.get_device_module", "torch.amp."),
    *("torch.library.", "torch.testing.", "torch.distributed.", "torch._"),
)
