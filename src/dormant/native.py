"""Locates the native libraries, and adds them to a child's environment."""

import atexit
import contextlib
import ctypes
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path

from .errors import DormantError

PACKAGE = Path(__file__).resolve().parent
DRIVER = "libcuda.so.1"
REAL_DRIVER = "libdormant-real-driver.so"  # the name under which the hook depends on NVIDIA's
SIMULATED = (
    *(DRIVER, "libnvidia-ml.so.1", "libcudart.so.13", "libcudart.so.12", "libnccl.so.2"),
    "libdormant-libraries.so",
)
SPECIAL_TO_LOADER = set(" :;$")  # in LD_PRELOAD or LD_LIBRARY_PATH, and there is no escaping them


def is_built() -> bool:
    return (PACKAGE / "lib" / "libdormant.so").exists()


def _make_plainly_named_folder() -> str:
    for parent in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"):
        if SPECIAL_TO_LOADER.isdisjoint(parent):
            with contextlib.suppress(OSError):
                return tempfile.mkdtemp(prefix="dormant-", dir=parent)
    raise DormantError("set TMPDIR to a writable folder with no space, colon, ; or $ in its path")


@functools.cache
def _scratch() -> Path:
    folder = _make_plainly_named_folder()
    owner = os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


@functools.cache
def package_folder() -> Path:
    """Return this package's folder, by a path that is safe to put in LD_PRELOAD."""
    if SPECIAL_TO_LOADER.isdisjoint(str(PACKAGE)) or sys.platform == "win32":
        return PACKAGE
    link = _scratch() / "dormant"
    link.symlink_to(PACKAGE)
    return link


def recorder_library() -> Path:
    return package_folder() / "lib" / "libdormant.so"


def simulated_folder() -> Path:
    return package_folder() / "lib" / "simulated"


def loaded_library(name: str) -> Path | None:
    """Return the path of a loaded library whose name starts with `name`, unless it is ours."""
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return None
    paths = (Path(line[line.index("/") :]) for line in maps.splitlines() if name in line)
    return next((p for p in paths if p.name.startswith(name) and PACKAGE not in p.parents), None)


@contextlib.contextmanager
def _driver_loaded() -> Iterator[bool]:
    """Load libcuda for the length of the block, and yield False if there is none."""
    try:
        handle = ctypes.CDLL(DRIVER)._handle
    except OSError:
        handle = None
    yield handle is not None
    if handle:  # left loaded, it would be handed out in place of the hook or the simulation
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))


def has_driver() -> bool:
    """Return True if a libcuda loads, real or simulated. Loading one does not start it."""
    with _driver_loaded() as exists:
        return exists


@functools.cache
def hook_folder() -> Path | None:
    """Return a folder whose libcuda.so.1 is the hook in front of NVIDIA's driver, or None."""
    with _driver_loaded() as exists:  # so that the process's maps give its path
        driver = loaded_library("libcuda.so") if exists else None
    if driver is None:
        return None
    folder = _scratch() / "hook"
    folder.mkdir()
    hook = PACKAGE / "lib" / "hook" / DRIVER
    links = {DRIVER: hook, "libcuda.so": hook, REAL_DRIVER: driver}
    for name, target in {**links, "libdormant.so": recorder_library()}.items():
        (folder / name).symlink_to(target)
    return folder


def prepend_path(environ: MutableMapping[str, str], name: str, folder: Path) -> None:
    environ[name] = os.pathsep.join(filter(None, [str(folder), environ.get(name)]))


def add_boot_folder(environ: MutableMapping[str, str]) -> None:
    """Have every Python that starts with `environ` load the recorder and the simulation."""
    boot = package_folder() / "recording" / "boot"
    environ["DORMANT_BOOT"] = str(boot)
    if environ.get("PYTHONPATH", "").partition(os.pathsep)[0] != str(boot):
        prepend_path(environ, "PYTHONPATH", boot)


def preload(environ: MutableMapping[str, str], libraries: Sequence[Path]) -> None:
    """Add to LD_PRELOAD. The user's own entries stay first, as sanitizers insist."""
    for name in ("LD_PRELOAD", "DORMANT_PRELOAD"):
        present = environ.get(name, "")
        added = [str(library) for library in libraries if str(library) not in present]
        environ[name] = ":".join(filter(None, [present, *added]))
