"""Each rule's text. `dormant explain` and docs/rules.md are made from it."""

from dataclasses import dataclass

from ..errors import unknown


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    why: str
    fine: tuple[str, ...]
    broken: str
    repaired: str


IMPORT_INIT = Rule(
    name="import-init",
    summary="A statement that runs at import starts the accelerator's driver.",
    why="""\
The driver starts once in a process. At that moment it reads `CUDA_VISIBLE_DEVICES` for the last
time, and every child forked later is unable to use the device. An import that starts it takes both
choices away from each program that depends on the module.

Module bodies, class bodies, default arguments and decorators all run at import. A statement is
reported even if an earlier one has already started the driver, and whatever `cuInit` returns.
This is an error in `dormant imports` and `dormant check`, and a warning in `dormant run`.""",
    fine=(
        "Queries that go through NVML, such as `torch.cuda.device_count()`.",
        "The top level of the script being run (`__main__`, `__mp_main__`).",
        "Imports after the program has itself started the driver.",
        "Calls behind `torch.cuda.is_initialized()`.",
    ),
    broken="""\
HAS_GPU = torch.cuda.is_available()""",
    repaired="""\
def has_gpu():
    return torch.cuda.device_count() > 0  # asks NVML, and only when called""",
)

IMPORT_NEEDS_DEVICE = Rule(
    name="import-needs-device",
    summary="An import fails where there is no accelerator.",
    why="""\
The module cannot be imported on a laptop, in CI, on a login node or in a documentation build.
When an import touches the device, `dormant imports` tries it again on a machine that has none.

`torch.version.cuda` is no guard: it describes the wheel, not the machine. Nor is
`torch.cuda.is_available` without its parentheses.""",
    fine=("A call behind a real test of availability.",),
    broken="""\
USE_FP8 = torch.cuda.get_device_capability() >= (8, 9)""",
    repaired="""\
def use_fp8():
    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 9)""",
)

LATE_VISIBILITY = Rule(
    name="late-visibility",
    summary="The visible devices were changed after the driver had started.",
    why="""\
The driver ignores the change, so the process goes on to use other devices than it asked for.
Workers that each pick a GPU this way all land on the same one.

The finding points at the line that started the driver. If the program had itself chosen a device,
or put data on one, that line is innocent, and the finding points at the late write. It is only a
warning when a child was first started with the new value, which may be all that was meant.
`dormant check` also warns when the value stays, and neither a use nor a child is in its sight.""",
    fine=(
        "Another spelling of the same devices.",
        "A value that is restored before the next use of the driver.",
        "A change after which the process leaves the driver alone.",
    ),
    broken="""\
torch.cuda.is_available()
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
torch.empty(1, device="cuda")  # on GPU 0""",
    repaired="""\
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
torch.cuda.is_available()
torch.empty(1, device="cuda")  # on GPU 1""",
)

STALE_COUNT = Rule(
    name="stale-count",
    summary="A cached count or property outlived a change of the visible devices.",
    why="""\
Counting through NVML leaves the driver asleep, so the devices can still change. A cache that was
filled before the change goes on giving the old number. `torch.cuda.device_count()` had such a cache
in torch 2.3, and `import torch._dynamo` filled it.

The finding points at what filled the cache. dormant sees torch's own cache, and a `functools`
cache of what torch said: the count, or the properties of a GPU that is no longer the first. A run
does not see a count that is kept in a variable, and says so under the limits. `dormant check` sees
one in a global variable or a class attribute.""",
    fine=("An answer that follows the variable.", "A cache that is cleared after the change."),
    broken="""\
@functools.cache
def gpu_count():
    return torch.cuda.device_count()""",
    repaired="""\
def gpu_count():
    return torch.cuda.device_count()""",
)

FORK_AFTER_INIT = Rule(
    name="fork-after-init",
    summary="A forked child could not use the device, because its parent had started the driver.",
    why="""\
The driver does not survive a fork. The child fails with "Cannot re-initialize CUDA in forked
subprocess" or "initialization error". It is reported even if the child swallows the error.

The finding points at the line that started the driver in the parent. If the parent had itself
chosen a device, or put data on one, that line is innocent, and the finding points at the child's
use and the start method.""",
    fine=(
        "Children that leave the device alone, such as DataLoader workers.",
        "Queries that succeed in the child.",
        "A fork followed by exec, as in `subprocess` and the `spawn` start method.",
    ),
    broken="""\
print(torch.__config__.show())  # starts the driver
multiprocessing.get_context("fork").Process(target=train).start()""",
    repaired="""\
print(torch.__config__.show())
multiprocessing.get_context("spawn").Process(target=train).start()""",
)

STRAY_CONTEXT = Rule(
    name="stray-context",
    summary="A worker got a context on the default device, which is not its own.",
    why="""\
Until a thread chooses a device, it uses device 0. A context there holds hundreds of megabytes for
as long as the process lives, so with eight ranks GPU 0 runs out of memory first. The current
device belongs to the thread: a new thread starts on device 0 again.

A worker is a process with a rank variable, or with siblings on different devices. It owns the
devices that it names. Devices are compared by physical GPU.""",
    fine=(
        "One process that uses several devices.",
        "A worker that names device 0, or that can see no other.",
        "The first rank on a node using the default device, unless it selects another.",
    ),
    broken="""\
step = torch.empty(1, device="cuda")  # on GPU 0, in every rank
torch.cuda.set_device(local_rank)""",
    repaired="""\
torch.cuda.set_device(local_rank)
step = torch.empty(1, device="cuda")""",
)

HARDCODED_DEVICE = Rule(
    name="hardcoded-device",
    summary="CUDA is named as the device in code that could run on another.",
    why="""\
`"cuda"`, `.cuda()`, `autocast("cuda")` and `torch.cuda.current_device()` as a device all fail on an
Ascend NPU, an Intel GPU, a Mac and a CPU, with "Torch not compiled with CUDA enabled".

This is a warning in `dormant check`, which can fix it. `dormant run` reports it as an error when
reaching for CUDA fails on a machine that has none, such as `2xascend` or `cpu`.""",
    fine=(
        "Code behind a CUDA test, an early return or a skip marker.",
        'A chooser with a fallback: `"cuda" if torch.cuda.is_available() else "cpu"`.',
        'A comparison with `"cuda"`, or a table of device types that holds it.',
        "A helper that its file uses only behind a CUDA test, or a `try` that has a fallback.",
        "A function or a module that uses a CUDA-only library or kernel anyway.",
    ),
    broken="""\
flag = torch.zeros(1, device="cuda")""",
    repaired="""\
flag = torch.zeros(1, device=dormant.accelerator_type())""",
)

HARDCODED_BACKEND = Rule(
    name="hardcoded-backend",
    summary="NCCL is named as the backend in code that could use another.",
    why="""\
NCCL needs a CUDA device. Ascend uses HCCL, Intel XCCL, and a CPU Gloo, so making the process group
fails on each of them.

This is a warning in `dormant check`, which can fix it. `dormant run` reports it as an error when
making the group fails on a machine that has no CUDA, such as `2xascend` or `cpu`.""",
    fine=(
        "Code behind a CUDA test, an early return or a skip marker.",
        'A chooser with a fallback: `"nccl" if torch.cuda.is_available() else "gloo"`.',
    ),
    broken="""\
torch.distributed.init_process_group("nccl")""",
    repaired="""\
torch.distributed.init_process_group(dormant.distributed_backend())""",
)

CUDA_ONLY_API = Rule(
    name="cuda-only-api",
    summary="A `torch.cuda` function is called where there may be no CUDA.",
    why="""\
`torch.cuda.synchronize()`, `set_device()`, `Stream()` and their kin raise without CUDA. Others,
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
)

CUDA_ONLY_TEST = Rule(
    name="cuda-only-test",
    summary='A test for CUDA stands for "is on the accelerator".',
    why="""\
`.is_cuda` and `device.type == "cuda"` are false on every other accelerator. Where they decide
whether to move a tensor to or from the CPU, an NPU silently takes the CPU's branch, and the failure
comes later. This is a warning.""",
    fine=(
        "A real choice of a CUDA kernel, or of a `torch.cuda` function.",
        "A test that goes on to ask about other accelerators.",
    ),
    broken="""\
if weight.is_cuda:
    weight = weight.cpu()""",
    repaired="""\
if weight.device.type == dormant.accelerator_type():
    weight = weight.cpu()""",
)

UNMAPPED_LOAD = Rule(
    name="unmapped-load",
    summary="`torch.load` has no `map_location`, in library or distributed code.",
    why="""\
Each tensor goes back to the device that it was saved from. A checkpoint from a GPU then fails to
load on any other machine, and in a distributed job every rank fills the GPU of the rank that saved
it. This is a warning.""",
    fine=(
        "A script or a test that is not distributed.",
        "Code behind a CUDA test that is not distributed.",
        "Arguments that are passed on with `*` or `**`.",
        "What is saved from the CPU, going by its name: a data set, a scheduler, a vocabulary.",
        "Published weights, unless distributed. The source cannot tell where they were saved.",
    ),
    broken="""\
state = torch.load(path)""",
    repaired="""\
state = torch.load(path, map_location="cpu")""",
)

# The rules that the setting `cuda-only` turns off.
ONLY_IN_SOURCE = frozenset(rule.name for rule in (CUDA_ONLY_API, CUDA_ONLY_TEST, UNMAPPED_LOAD))
PORTABILITY = ONLY_IN_SOURCE | {HARDCODED_DEVICE.name, HARDCODED_BACKEND.name}

RULES = {
    rule.name: rule
    for rule in (
        IMPORT_INIT,
        IMPORT_NEEDS_DEVICE,
        LATE_VISIBILITY,
        STALE_COUNT,
        FORK_AFTER_INIT,
        STRAY_CONTEXT,
        HARDCODED_DEVICE,
        HARDCODED_BACKEND,
        CUDA_ONLY_API,
        CUDA_ONLY_TEST,
        UNMAPPED_LOAD,
    )
}


def find_rule(name: str) -> Rule:
    if name not in RULES:
        raise unknown("rule", name, RULES)
    return RULES[name]


def as_markdown(rule: Rule) -> str:
    fine = "\n".join(f"- {case}" for case in rule.fine)
    return (
        f"## {rule.name}\n\n{rule.summary}\n\n{rule.why}\n\nNot reported:\n\n{fine}\n\n"
        f"Broken:\n\n```python\n{rule.broken}\n```\n\n"
        f"Repaired:\n\n```python\n{rule.repaired}\n```\n"
    )
