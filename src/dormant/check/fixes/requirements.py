"""What a project declares that it needs at run time, which is all that a safe fix may use."""

import functools
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import DormantError
from ...settings import declared_dependencies

ACCELERATOR_SINCE = 2, 6  # the release that has torch.accelerator
OTHERS = "setup.py", "setup.cfg", "require*.txt", "require*/*.txt", "environment.y*ml", "Pipfile"
TORCH = re.compile(r"(?im)(?:^|[\"'])\s*torch(?:\[.*?\])?(?![\w.-])([ (<>=!~^\d.,*]*)")
BOUND = re.compile(r"([~<>!=^]*)\s*(\d+)(?:\.(\d+))?(\.\d)?")


class Declared(NamedTuple):
    has_dormant: bool = False
    has_accelerator: bool = False  # every torch that it allows has torch.accelerator
    allows_old_torch: bool = False  # it names one that has not
    lacks_accelerator: bool = False  # it allows none that has


def _text(path: Path) -> str:
    data = path.read_bytes() if path.is_file() else b""
    # PowerShell's `pip freeze >` writes UTF-16.
    return data.decode("utf-16" if data[:2] == b"\xff\xfe" else "utf-8-sig", "replace")


@functools.cache
def declared_for(folder: Path, roots: tuple[str, ...]) -> Declared:
    """Return what the nearest project declares. One that declares nothing has what is installed."""
    listed = setup = ""
    with suppress(DormantError, OSError):  # what cannot be read promises nothing
        listed = "\n".join(declared_dependencies(folder / "pyproject.toml"))
        others = [] if listed else [path for pattern in OTHERS for path in folder.glob(pattern)]
        setup = "".join(f"{_text(path)}\n" for path in others)
        listed = listed or _text(folder / "requirements.txt")
    if not (listed or setup or folder == folder.parent or (folder / ".git").exists()):
        return declared_for(folder.parent, roots)
    if not listed and not setup:
        installed = (path.name for root in roots for path in Path(root).glob("torch-*.dist-info"))
        listed = next(installed, "").replace("-", "==", 1)
    floors, is_capped = [], False
    # An extra cannot be told from a requirement in those files, so the lowest bound counts.
    for bounds in map(BOUND.findall, TORCH.findall(f"{listed}\n{setup}")):
        floors.append((0, 0))
        for sign, major, minor, patch in bounds:
            version = int(major), int(minor or 0)
            if sign not in ("<", "<=", "!="):
                floors[-1] = max(floors[-1], version)
            is_last = minor and (sign in ("", "==", "===", "<=", "~") or (sign == "~=" and patch))
            if sign == "<":
                is_capped |= version <= ACCELERATOR_SINCE
            elif is_last:
                is_capped |= version < ACCELERATOR_SINCE
    return Declared(
        has_dormant=bool(re.search(r"(?im)^\s*dormant(?![\w.-])", listed)),
        has_accelerator=bool(floors) and min(floors) >= ACCELERATOR_SINCE,
        allows_old_torch=is_capped or any((0, 0) < floor < ACCELERATOR_SINCE for floor in floors),
        lacks_accelerator=is_capped,
    )
