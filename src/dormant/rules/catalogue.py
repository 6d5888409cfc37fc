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
This is an error in `dormant imports` and a warning in `dormant run`.""",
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
warning when a child was first started with the new value, which may be all that was meant.""",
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
cache of what torch said: the count, or the properties of a GPU that is no longer the first. It does
not see a count that is kept in a variable, and says so under the limits.""",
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

RULES = {
    rule.name: rule
    for rule in (
        IMPORT_INIT,
        IMPORT_NEEDS_DEVICE,
        LATE_VISIBILITY,
        STALE_COUNT,
        FORK_AFTER_INIT,
        STRAY_CONTEXT,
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
