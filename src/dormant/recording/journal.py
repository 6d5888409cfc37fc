"""Appends events to this process's file, which the native recorder shares."""

import os
import sys
from _thread import get_ident
from os import close, getpid, unlink, write  # bound now, out of reach of the program's mocks
from os import open as open_file
from time import monotonic_ns

from .copies import keep_copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType

FORMAT_VERSION = 1
CO_OPTIMIZED = 1  # set on functions, and not on the bodies of modules and classes
CYTHON_SUFFIXES = (".pyx", ".pxi", ".pxd")
APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
ROUTINE_EVENTS = ("start", "environ", "import", "framework", "crash")  # none is a use of a device

Frame = tuple[str, int, str, str, bool]


def _json_encoder() -> "Callable[[object, int], Iterable[str]]":
    """Return the C encoder behind `json.dumps`, and leave `sys.modules` as it was.

    `json` itself imports `re`, which would slow every start, and would hide a program's json.py.
    """
    was_imported = "_json" in sys.modules
    from _json import encode_basestring_ascii, make_encoder

    if not was_imported:
        sys.modules.pop("_json", None)
    return make_encoder(
        markers=None,
        default=int,  # for NumPy's integers
        encoder=encode_basestring_ascii,
        indent=None,
        key_separator=":",
        item_separator=",",
        sort_keys=False,
        skipkeys=False,
        allow_nan=True,
    )


_encode = _json_encoder()


def describe_frame(frame: "FrameType", line: int | None) -> Frame:
    code, module = frame.f_code, frame.f_globals.get("__name__")
    # The frames that Cython puts in a traceback lack the flag, though they are functions'.
    is_body = not code.co_flags & CO_OPTIMIZED and not code.co_filename.endswith(CYTHON_SUFFIXES)
    return code.co_filename, line or 0, code.co_name, module if type(module) is str else "", is_body


def stack_from(frame: "FrameType | None") -> tuple[Frame, ...]:
    """Return the stack from `frame` outwards, which is the order in a recording."""
    frames = []
    while frame:
        frames.append(describe_frame(frame, frame.f_lineno))
        frame = frame.f_back
    return tuple(frames)


def start_ticks(pid: int) -> int:
    """Return the process's start time, which tells it from a later one with the same pid.

    It is 0 for a process that is gone, and outside Linux.
    """
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            state, *fields = stat.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return 0
    return 0 if state == b"Z" else int(fields[18])


def host_name() -> str:
    return os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename


def launcher_address(prefix: str) -> str:
    """Return the socket at which a process reports lost events, as after setuid or chroot."""
    return f"\0dormant-{os.path.basename(prefix)}.intact"


def mark_incomplete(prefix: str) -> bool:
    """Mark the recording as incomplete, and return True if that worked.

    The mark is the removal of the `.intact` file, which works on a full disk too.
    """
    try:
        unlink(f"{prefix}.intact")
    except OSError:
        return False
    return True


def _tell_launcher(prefix: str) -> None:
    try:
        from _socket import AF_UNIX, MSG_DONTWAIT, SOCK_DGRAM, socket

        sender = socket(AF_UNIX, SOCK_DGRAM)
        try:
            sender.sendto(b"\0", MSG_DONTWAIT, launcher_address(prefix))
        finally:
            sender.close()
    except (ImportError, OSError):
        return


class Journal:
    """Writes this process's events to its file in the recording."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.copies_source = bool(os.environ.get("DORMANT_COPY_SOURCE"))
        self.follow_process()

    def follow_process(self) -> None:
        self.pid = getpid()
        self.path = f"{self.prefix}.{host_name()}.{self.pid}.{start_ticks(self.pid)}.jsonl"

    def write(self, event: str, /, **fields: object) -> None:
        """Append one event, in one write.

        The file is closed again, so the program never sees it.
        """
        if getpid() != self.pid:  # forked from C, behind Python's back
            self.follow_process()
        record = {"event": event, "level": "python", "time": monotonic_ns(), "thread": get_ident()}
        record.update(fields)
        if not self._append("".join([*_encode(record, 0), "\n"]).encode()):
            if not mark_incomplete(self.prefix) and event not in ROUTINE_EVENTS:
                _tell_launcher(self.prefix)
        elif self.copies_source and isinstance(stack := fields.get("stack"), (list, tuple)):
            # No finding has the stack of an import. The script is copied before it can be edited.
            others = fields.get("others")  # more stacks that a finding may show
            for other in others if isinstance(others, list) else ():
                stack = (*stack, *other)
            for path, _, _, module, _ in stack:
                if event != "import" or module == "__main__":
                    keep_copy(self.prefix, path)

    def _append(self, line: bytes) -> bool:
        try:
            descriptor = open_file(self.path, APPEND, 0o600)
            try:
                return write(descriptor, line) == len(line)
            finally:
                close(descriptor)
        except OSError:
            return False
