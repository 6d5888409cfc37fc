"""All that the rules need to know of one file. It is what workers send back, and what is cached."""

from collections.abc import Sequence
from typing import NamedTuple

from .events import Event
from .outcome import Found
from .reading.finder import Place


class Task(NamedTuple):
    path: str
    is_checked: bool  # and not only imported by a file that is
    is_module: bool = False  # known to be imported, even if it is in no package


class Summary(NamedTuple):
    place: Place
    parents: Sequence[str] = ()  # the packages that are imported before it
    imports: Sequence[str] = ()
    events: Sequence[Event] = ()  # on a machine with GPUs
    failures: Sequence[Event] = ()  # on a machine with none
    as_script: Sequence[Event] = ()  # when it is run, if the order of them can matter
    hits: Sequence[Found] = ()  # of the portability rules
    problems: Sequence[str] = ()
    limits: Sequence[str] = ()
    defines_cuda_method: bool = False
    has_relative_import: bool = False  # so that it cannot be run as a script
    needs_nvidia: bool = False  # it cannot be imported on another machine, so it was not judged
    read: tuple[str, int] = ("", 0)  # a graph of reads, and its node there
