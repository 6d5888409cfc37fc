"""Lists the names that the linter needs besides the call table: aliases, arguments and switches."""

from . import CALLS, PLUGIN_BACKENDS

# With one of these variables at its value, some calls do not start the driver.
SWITCHES = {row.switch.variable: row.switch.value for row in CALLS.values() if row.switch}
# The variable that chooses the devices of each backend in the call table.
VISIBILITY = {
    "CUDA_VISIBLE_DEVICES": "cuda",
    "ASCEND_RT_VISIBLE_DEVICES": "npu",
    "MLU_VISIBLE_DEVICES": "mlu",
    "MUSA_VISIBLE_DEVICES": "musa",
    "ZE_AFFINITY_MASK": "xpu",
}
# A file that imports one of these takes arguments.
COMMAND_LINES = {
    "argparse",
    "optparse",
    "getopt",
    "click",
    "typer",
    "fire",
    "hydra",
    "absl",
    "tyro",
}

# These make a tensor on the default device.
FACTORIES = {"tensor", "empty", "zeros", "ones", "full", "eye", "arange", "linspace"}
FACTORIES |= {"rand", "randn", "randint", "randperm"}

# Their first argument is a device, and without one they use the current device.
TAKE_A_DEVICE = {"cuda", "mem_get_info", "synchronize", "Stream"}
TAKE_A_DEVICE |= {"current_stream", "default_stream"}
USE_THE_CURRENT = {"pin_memory", "current_device", "current_device_index", "accelerator_device"}

# These are true only where there is CUDA.
CUDA_TESTS = {f"torch.cuda.{name}" for name in ("is_available", "device_count", "is_initialized")}
CUDA_TESTS |= {"torch.cuda.is_bf16_supported", "torch.distributed.is_nccl_available"}
CUDA_TESTS |= {"cupy.is_available", "cupy.cuda.is_available", "numba.cuda.is_available"}
# These look like such tests, and are true on any machine that has torch's CUDA build.
BUILD_TESTS = {"torch.version.cuda", "torch.backends.cuda.is_built", "torch.cuda.is_available"}
# At import these are false, unless the module has itself started the driver.
WAIT_FOR_A_START = {f"{m}.is_initialized" for m in ("dormant", "torch.cuda", "torch.distributed")}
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
}
