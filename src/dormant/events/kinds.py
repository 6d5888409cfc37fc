"""What a process did: a class for each kind of event. Events are compared by identity."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .effects import CONTEXT, INITIALISE
from .frames import Stack

Environ = Mapping[str, str]  # only the variables that choose devices or give a rank


@dataclass(frozen=True, eq=False, kw_only=True)
class Event:
    time: int = 0  # monotonic nanoseconds
    thread: int = 0
    is_native: bool = False  # it was seen in C, and not in Python
    environ: Environ = field(default_factory=dict)  # just after the event
    stack: Stack = ()
    forked_frames: int = 0  # how many of the outer frames were there when the process was forked
    is_stack_lost: bool = False  # another thread kept the GIL
    # Python does not know the thread, so `stack` is the main thread's.
    in_native_thread: bool = False

    @property
    def own_frames(self) -> Stack:
        """Return the stack without the frames that the process inherited at its fork."""
        return self.stack[self.forked_frames :]

    @property
    def is_at_import(self) -> bool:
        return any(frame.is_importlib for frame in self.own_frames)


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceEvent(Event):
    backend: str = "cuda"  # torch's device type, or a framework that has a runtime of its own


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceCall(DeviceEvent):
    """A call to the driver, or to a row of the call table."""

    name: str
    effect: str
    role: str = ""
    device: int | None = None  # the visible index that it selects
    count: int | None = None  # the number of devices that it returned
    # The variables in os.environ, which may differ from the C environment.
    counted_with: Environ = field(default_factory=dict)
    commits: bool = False  # a driver call that chooses a device, or puts data on one

    @property
    def initialises(self) -> bool:
        """Return True if the call starts the driver, or would have if nothing had before."""
        return self.effect in (INITIALISE, CONTEXT)

    @property
    def is_deliberate_use(self) -> bool:
        """Return True if the program, outside any import, chooses a device or puts data on one."""
        uses = self.commits or self.role in ("selects", "enters", "computes")
        return uses and not self.is_at_import


@dataclass(frozen=True, kw_only=True)
class Operand:
    """A tensor that a failed call was given."""

    name: str = ""  # the program's own, such as "padding" or "Positions.table"
    device: str
    shape: tuple[int, ...]
    is_unregistered: bool = False  # a module's plain attribute, which `Module.to` passes by
    is_parameter: bool = False  # or a buffer
    is_optimizer_state: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Failure(DeviceEvent):
    """A device call failed, with a CUDA error code or an exception."""

    name: str
    code: int | None = None
    message: str = ""
    exception: tuple[str, ...] = ()  # the names of its class and of the bases
    is_fatal: bool = False  # nothing caught it
    cause: str = ""  # a rule's name, where the simulation itself refused the call
    advice: str = ""  # what to write instead
    tensors: tuple[Operand, ...] = ()
    others: tuple[Stack, ...] = ()  # where each tensor was made or loaded, or its module built


@dataclass(frozen=True, kw_only=True)
class Holding:
    """The memory of one kind that one line has taken."""

    size: int
    kind: str
    stack: Stack


@dataclass(frozen=True, kw_only=True)
class MemoryUsage:
    """What holds one GPU's memory. All sizes are in bytes."""

    device: str
    name: str
    capacity: int
    allocated: int
    reserved: int  # by torch's allocator, with what it has allocated
    outside: int  # this process's context, and NCCL's buffers
    other_processes: int
    kinds: Mapping[str, int]  # the parts of `allocated`
    lines: tuple[Holding, ...]  # the largest


@dataclass(frozen=True, eq=False, kw_only=True)
class OutOfMemory(Failure):
    """torch's allocator has given up on a simulated GPU."""

    wanted: int
    allowed: int  # less than the capacity if the program has set a fraction
    usage: MemoryUsage


@dataclass(frozen=True, eq=False, kw_only=True)
class MemoryPeak(Event):
    """A GPU's peak so far in a dry run. The stack is the line at which it was reached."""

    usage: MemoryUsage
    kernels: int
    allocated: tuple[int, ...]  # the most in each of some equal stretches of those kernels
    reserved: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class MemoryGrowth(Event):
    """The autograd graphs of several steps hold memory. `steps` is 0 once backward freed them."""

    series: int  # which model at which line
    steps: int
    size: int = 0
    is_retained: bool = False  # through a backward pass


@dataclass(frozen=True, eq=False, kw_only=True)
class StandIn(Event):
    """A dry run gave the host a made-up value, in place of one that it did not compute."""

    # A "number", a "count", a "flag", the "size" of an operator's result, or a weight's "zeros".
    kind: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Crash(Event):
    """The process is ending with an exception that nothing caught. The stack is its traceback."""

    name: str  # of its class
    message: str = ""  # only if torch raised it about a device
    is_ours: bool = False  # dormant's own code went wrong


@dataclass(frozen=True, eq=False, kw_only=True)
class NvmlUse(Event):
    """The program asked NVML about a GPU."""

    kind: str  # "index" for finding a GPU by one, and "state" for reading what changes
    device: int  # a physical index


@dataclass(frozen=True, eq=False, kw_only=True)
class Placement(Event):
    """A DataLoader's worker has inherited something on a device. The stack is what put it there."""

    name: str  # "dataset" or "default device"


@dataclass(frozen=True, eq=False, kw_only=True)
class Race(Event):
    """Two uses of the same memory that nothing orders. The stack is the later one's."""

    name: str  # of an operator, a collective or a method
    # "kernel", "collective", "host", "array" for a view that NumPy is given, or "alias" for a write
    # that showed only at the next copy
    kind: str
    writes: bool
    earlier_name: str
    earlier_kind: str
    earlier_writes: bool
    was_freed: bool  # the earlier use was of another tensor, whose memory this one was given
    host_waited: bool = False  # between the two, though for something else
    device: str
    others: tuple[Stack, ...]  # the earlier use's line


@dataclass(frozen=True, kw_only=True)
class Collective:
    """One of the calls that led a rank to its position."""

    serial: int  # its place among all the rank's calls
    action: str
    stack: int  # an index into the event's `others`
    group: str
    number: int  # its place among the group's calls


@dataclass(frozen=True, kw_only=True)
class RankPosition:
    rank: int
    action: str  # such as "all_reduce(float32[4], SUM)". Empty if the process has ended
    stack: Stack
    host: str
    pid: int
    serial: int = 0
    calls: tuple[Collective, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Mismatch(Event):
    """The ranks cannot finish a collective. `rules.collective_mismatch` lists the reasons."""

    reason: str
    positions: tuple[RankPosition, ...]
    others: tuple[Stack, ...] = ()
    may_restart: bool = False  # torchrun will start the ranks again if they fail


@dataclass(frozen=True, eq=False, kw_only=True)
class Stall(Event):
    """The process has waited long for other ranks. With no positions, that wait has ended."""

    positions: tuple[RankPosition, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossedSend(Event):
    """Two ranks both sent before they received, and NCCL's buffer had room. The stack is a send."""

    peer: int


@dataclass(frozen=True, eq=False, kw_only=True)
class ContextCreated(DeviceEvent):
    """The driver made a context on a device."""

    device: int  # a visible index
    named: bool  # false if the caller only got the default device


@dataclass(frozen=True, eq=False, kw_only=True)
class CacheHit(DeviceEvent):
    """A `functools` cache gave out an answer about devices again. The stack is what filled it."""

    name: str
    count: int | None = None  # None for a device's properties
    filled_with: Environ
    counted_with: Environ = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class VariableWrite(Event):
    """The process set or unset a variable that chooses devices or gives a rank."""

    name: str
    value: str | None = None  # None unsets it


@dataclass(frozen=True, eq=False, kw_only=True)
class PackageImport(Event):
    name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameworkImport(Event):
    name: str
    version: str
    has_cuda: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Redirect(Event):
    """Under --keep-going, a call that would fail for want of CUDA was given something else."""

    kind: str  # "device", "index", "load", "call", "pinning" or "backend"
    asked: str
    given: str  # empty if it was skipped


@dataclass(frozen=True, eq=False, kw_only=True)
class Gap(Event):
    """Something was skipped, refused or not seen. `rules.gaps` lists the kinds."""

    kind: str
    name: str = ""


# The rest come only from `dormant imports`.


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedImport(Event):
    """The process is about to make an import on behalf of several modules."""

    name: str  # the first of those modules


@dataclass(frozen=True, eq=False, kw_only=True)
class ImportStart(Event):
    name: str
    # For each shared import before it, the module's own statements that would have led there.
    reached_from: tuple[Stack, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class ImportEnd(Event):
    """The import has ended. The stack is that of its error, if it had one.

    Later events in the process come from the fork and the change of devices that `imports` tries.
    """

    error: str = ""
    missing: str = ""  # the module that was not found
    origin: str = ""  # the file that was imported
    is_folder: bool = False  # it is a namespace package, so nothing ran
    loads_driver: bool = False
    found_later: tuple[str, ...] = ()  # modules that a shared import had failed to find


@dataclass(frozen=True, eq=False, kw_only=True)
class FailedImport(Event):
    """An optional import that failed, so that the code behind it did not run."""

    name: str
    installed: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Symptoms(Event):
    """The results of a fork and of a narrower CUDA_VISIBLE_DEVICES, tried after the import."""

    mask: str
    fork_error: str = ""
    driver_count: int | None = None  # None if the driver had not started
