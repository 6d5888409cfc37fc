"""Where fixed code gets its helpers from: dormant, or a module of the project's own."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import DormantError
from ..reading.finder import Finder
from .edits import HELPER, OURS, Fix

TEMPLATE = Path(__file__).with_name("accelerator.py")
TORCH, TYPE = "torch", "accelerator_type"
CALLED = (TYPE, "accelerator_device", "distributed_backend")
ADVICE = re.compile(rf"dormant\.({'|'.join(CALLED)})\((\w*)\)")


def write_helper(path: Path) -> str:
    """Returns the new module's name."""
    if path.suffix != ".py" or not path.stem.isidentifier():
        raise DormantError(f"cannot write {path}: that is not the name of a Python module")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(TEMPLATE.read_text(encoding="utf-8"))
    except OSError as error:
        raise DormantError(f"cannot write {path}: {error.strerror}") from None
    return Finder().place(os.path.abspath(path)).name


def _file_of(module: str, setting: str, needed: Iterable[str], roots: Sequence[str]) -> str:
    """The file of one of the project's modules, which has to define all that the fixes call."""
    from ..reading.library import Library  # a check that fixes nothing does without it

    finder, folders, file = Finder(roots), tuple(roots), ""
    for part in module.split("."):
        file, folders = finder.find(folders, part) or ("", ())
    parsed = Library(finder).load(file) if file else None
    if parsed is None:
        advice = " `dormant check --write-helper FILE` writes one." * (setting == "helper-module")
        raise DormantError(
            f"{setting} names {module}, but there is no such module that can be read.{advice}"
        )
    if missing := sorted(set(needed) - parsed.binders.keys()):
        raise DormantError(f"{setting}: {module} does not define {', '.join(missing)}")
    return file


class Helpers(NamedTuple):
    """How fixed code asks for the accelerator."""

    module: str = OURS
    function: str = ""  # the module's own way to get the device type; the rest is made from it

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Helpers":
        if "helper-function" not in settings:
            return cls(settings.get("helper-module", OURS))
        if "helper-module" in settings:
            raise DormantError("set helper-module or helper-function, and not both")
        module, _, function = settings["helper-function"].rpartition(".")
        if not module:
            raise DormantError(f"helper-function must be module.function, not {function!r}")
        return cls(module, function)

    def is_safe(self, fix: Fix, package: str) -> bool:
        """For a file in this package. Unlike dormant, the others import torch."""
        if self.module == OURS or not any(HELPER in edit.text for edit in fix.edits):
            return fix.is_safe
        if self.function or not fix.has_torch:  # what a function answers with no device is unknown
            return False
        home, is_inside, _ = self.module.partition(".")
        is_at_hand = fix.is_spent if self.module == TORCH else not is_inside or home == package
        return fix.is_safe and is_at_hand

    def file(self, called: Iterable[str], roots: Sequence[str]) -> str:
        """Empty unless it is the project's own."""
        if self.function:
            return _file_of(self.module, "helper-function", [self.function], roots)
        is_own = self.module not in (OURS, TORCH)
        return _file_of(self.module, "helper-module", called, roots) if is_own else ""

    def imports(self, called: Collection[str]) -> list[tuple[str, str]]:
        """Each module that these calls need, with the name to take from it, if any."""
        if self.function:
            return [(TORCH, "")] * bool(set(called) - {TYPE}) + [(self.module, self.function)]
        if self.module in (OURS, TORCH):
            return [(self.module, "")]
        return [(self.module, name) for name in sorted(called)]

    def spell(self, helper: str, index: str, names: Mapping[str, str]) -> str:
        """`names` has what the file calls each thing that is imported."""
        if self.module == OURS:
            return f"{names[OURS]}.{helper}({index}{', ' * bool(index)}strict=True)"
        if self.module != TORCH and not self.function:
            return f"{names[helper]}({index})"
        torch = names.get(TORCH)
        kind = f"{torch}.accelerator.current_accelerator().type"
        kind = f"{names[self.function]}()" if self.function else kind
        if helper == TYPE:
            return kind
        if helper == "distributed_backend":
            return f"{torch}.distributed.get_default_backend_for_device({kind})"
        current = f"{torch}.accelerator.current_device_index()"
        return f"{torch}.device({kind}, {f'int({index})' if index else current})"

    def in_text(self, text: str) -> str:
        """Advice that names dormant's helpers, as this project would write it."""
        if self.module == OURS:
            return text
        own = {name: f"{self.module}.{name}" for name in (*CALLED, self.function)}
        names = own | {TORCH: TORCH}
        return ADVICE.sub(lambda match: self.spell(match[1], match[2], names), text)
