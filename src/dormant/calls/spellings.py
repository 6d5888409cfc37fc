"""What a reader of source needs to know besides the rows: other names, arguments, and switches.

A tuple of names holds the starts of names, for `startswith`.
"""

from . import CALLS, PLUGIN_BACKENDS, Call


def _spelling(row: Call) -> str:
    """How source starts to spell a call that a switch bears on."""
    package = row.name.partition(".")[0]
    return row.name if package == "torch" else f"{package}."  # the others switch all their calls


# With the variable at this value, these calls leave the driver asleep.
SWITCHES: dict[str, tuple[str, tuple[str, ...]]] = {}
for _row in CALLS.values():
    if _row.switch:
        _, _calls = SWITCHES.get(_row.switch.variable, ("", ()))
        SWITCHES[_row.switch.variable] = _row.switch.value, tuple({*_calls, _spelling(_row)})

_TORCH = [row for row in CALLS.values() if row.name.startswith("torch.")]
NEEDS_NO_DEVICE = tuple(row.name for row in _TORCH if not row.needs_device)
DEFERRABLE = tuple(row.name.removesuffix(".__import__") for row in _TORCH if row.deferrable)
TAKES_A_DEVICE_TYPE = tuple(row.name for row in _TORCH if row.takes_device_type)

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

ANY_ACCELERATOR = {"torch.accelerator", "dormant"}
# At import these are false, unless the module has itself started the driver.
WAIT_FOR_A_START = {"dormant.is_initialized", "torch.distributed.is_initialized"}
RANKS = {"torch.distributed.get_rank", "torch.distributed.get_node_local_rank"}
# Where the backend stands among the arguments. With NCCL, these start the driver.
BACKEND_POSITIONS = {"torch.distributed.init_process_group": 0, "torch.distributed.new_group": 2}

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
