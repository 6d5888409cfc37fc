"""The rule cuda-only-api. Only source shows it, so `lint.portability` looks for it."""

from ..model.rule import Rule

CUDA_ONLY_API = Rule(
    name="cuda-only-api",
    summary="A `torch.cuda` function is called where there may be no CUDA.",
    why="""\
`torch.cuda.synchronize()`, `set_device()`, `Stream()` and the like raise without CUDA. Others,
such as `empty_cache()` and `max_memory_allocated()`, do nothing or answer 0 on another accelerator.
Each accelerator has a module with the same functions, and `torch.get_device_module` finds it.
This is a warning.""",
    fine=(
        "Code behind a CUDA test, an early return or a skip marker.",
        "Questions that any machine can answer: `is_available()`, `device_count()`.",
        "Seeding, and code that launches a CUDA kernel of its own.",
    ),
    broken="""\
torch.cuda.synchronize()""",
    repaired="""\
torch.get_device_module(dormant.accelerator_type()).synchronize()""",
    is_portability=True,
)
