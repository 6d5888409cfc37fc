"""Imports a module, records how that ended, and then tries the symptoms."""

import os
import sys
from time import monotonic

from ..calls import FRAMEWORKS
from ..recording import recorder
from ..recording.errors import first_line, raised_at
from ..recording.hooks.imports import is_import
from ..recording.journal import Frame, stack_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

THREAD_WAIT_SECONDS = 1
DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-ml.so")
LINK_TABLE_BYTES = 8 << 20  # the names of a library's dependencies come near its start

_links: dict[str, bool] = {}


class Searches:
    """A finder for sys.meta_path that finds nothing, and records each module that is sought."""

    def __init__(self) -> None:
        self.first: dict[str, tuple[bool, tuple[Frame, ...]]] = {}
        self.absent: list[str] = []

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> None:
        if name.partition(".")[0] not in sys.stdlib_module_names:
            imported = is_import(sys._getframe())
            if name not in self.first or imported:
                self.first[name] = imported, stack_from(sys._getframe(1))

    def record_absent(self) -> None:
        """Record the imports that failed. The code behind them was not judged."""
        journal = recorder.current.journal
        searched, self.first = self.first, {}
        for name, (imported, stack) in searched.items():
            if name in sys.modules:
                continue
            installed = _is_installed(name)
            if imported if installed else "." not in name:
                self.absent.append(name)
                journal.write("absent", name=name, installed=installed, stack=stack)
        self.first.clear()  # `_is_installed` has just added searches of its own


def _is_installed(name: str) -> bool:
    from importlib.util import find_spec

    parent = name.rpartition(".")[0]
    try:  # find_spec would import a parent that is not there yet
        return (not parent or parent in sys.modules) and find_spec(name) is not None
    except (ImportError, ValueError, AttributeError):
        return False


def _wait_for_threads() -> None:
    """Wait briefly for other threads, since an import may leave its work to one."""
    if threading := sys.modules.get("threading"):
        deadline = monotonic() + THREAD_WAIT_SECONDS
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                try:
                    thread.join(max(0, deadline - monotonic()))
                except (RuntimeError, AssertionError):  # not started by Python
                    continue
                if thread.is_alive():
                    recorder.current.journal.write("gap", kind="thread", name=thread.name, stack=())


def _links_the_driver(path: str) -> bool:
    if path not in _links:
        try:
            with open(path, "rb") as library:
                head = library.read(LINK_TABLE_BYTES)
        except OSError:
            head = b""
        _links[path] = any(f"\0{name}".encode() in head for name in DRIVER_LIBRARIES)
    return _links[path]


def _needs_the_driver(opened: list[str]) -> bool:
    """Return True if the import may fail on a machine that lacks the driver's libraries.

    It may if it called the driver, or if anything but a framework loaded those libraries.
    """
    if recorder.current.has_called:
        return True
    files = [
        str(vars(module).get("__file__"))
        for name, module in list(sys.modules.items())
        if type(module) is type(sys) and name.partition(".")[0] not in FRAMEWORKS
    ]
    extensions = [file for file in files if file.endswith(".so") and "lib-dynload" not in file]
    is_opened = any(name in path for path in opened for name in DRIVER_LIBRARIES)
    return is_opened or any(map(_links_the_driver, extensions + opened))


def _watch_ctypes(opened: list[str]) -> None:
    def on_audit(event: str, arguments: tuple[object, ...]) -> None:
        if event == "ctypes.dlopen":
            modules = (frame[3].partition(".")[0] for frame in stack_from(sys._getframe(1)))
            if next((m for m in modules if m != "ctypes"), "") not in FRAMEWORKS:
                opened.append(str(arguments[0]))

    sys.addaudithook(on_audit)


def _explain_hangs_and_crashes() -> None:
    import faulthandler
    import signal

    faulthandler.enable(all_threads=False)
    if hasattr(signal, "SIGUSR2"):
        faulthandler.register(signal.SIGUSR2, all_threads=False)


def _describe_error(error: BaseException, outer: "Sequence[Frame]" = ()) -> dict[str, object]:
    root, stack = raised_at(error)
    missing = root.name if isinstance(root, ModuleNotFoundError) else None
    summary = f"{type(root).__name__}: {first_line(root)}".removesuffix(": ")
    return {"error": summary, "missing": missing, "stack": [*stack, *outer]}


class Importer:
    """Imports a module and records the result.

    Unless `only_outcome` is set, it then tries a fork and a narrower set of devices.
    """

    def __init__(self, only_outcome: bool) -> None:
        self.only_outcome = only_outcome
        _explain_hangs_and_crashes()
        self.searches = Searches()
        sys.meta_path.insert(0, self.searches)
        self.opened: list[str] = []
        _watch_ctypes(self.opened)

    def prepare_for_copies(self) -> None:
        """Do once what every copy of this process would otherwise repeat."""
        if not self.only_outcome:
            self.searches.record_absent()
            _needs_the_driver(self.opened)

    def _import(self, name: str) -> dict[str, object]:
        """Import the module, and return the fields of an `ImportEnd` event."""
        try:
            __import__(name)
            spec = getattr(sys.modules.get(name), "__spec__", None)  # runs a LazyLoader's module
        except BaseException as error:
            return _describe_error(error)
        _wait_for_threads()
        origin = getattr(spec, "origin", None)
        return {
            "origin": origin if isinstance(origin, str) else None,
            "is_folder": type(getattr(spec, "loader", None)).__name__.endswith("NamespaceLoader"),
            "loads_driver": not self.only_outcome and _needs_the_driver(self.opened),
            "found_later": [name for name in self.searches.absent if name in sys.modules],
            "stack": (),
        }

    def judge(
        self,
        name: str,
        reached_from: "Sequence[Sequence[Frame]]" = (),
        error: BaseException | None = None,
    ) -> None:
        """Import the module, try the symptoms, and end the process.

        `error` is that of a shared import, the last in `reached_from`, which ends this one too.
        """
        journal = recorder.current.journal
        try:
            journal.write("importing", name=name, reached_from=reached_from, stack=())
            outcome = _describe_error(error, reached_from[-1]) if error else self._import(name)
            journal.write("imported", **outcome)
            if "error" not in outcome and not self.only_outcome:
                self.searches.record_absent()
                from .symptoms import try_symptoms

                journal.write("symptoms", **try_symptoms(recorder.current), stack=())
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)  # threads and exit handlers that the import left behind are not our concern


def main(only_outcome: bool) -> None:
    Importer(only_outcome).judge(sys.argv.pop())
