"""Where fixed code gets its helpers from: torch, the project's own code, or dormant."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import DormantError
from ..finder import Finder
from .edits import OURS, Fix
from .requirements import Declared

TEMPLATE = Path(__file__).with_name("accelerator.py")
TORCH, TYPE = "torch", "accelerator_type"
CALLED = (TYPE, "accelerator_device", "distributed_backend")
ADVICE = re.compile(rf"dormant\.({'|'.join(CALLED)})\((\w*)\)")
# The functions of torch.cuda that torch.accelerator has, with the same arguments.
IN_ACCELERATOR = {"synchronize": "synchronize", "set_device": "set_device_index"}
NO_HELPER = (
    "no fix that asks for the accelerator is safe, as the project does not require torch>=2.6. "
    "Set helper-module in [tool.dormant] to a module from `dormant check --write-helper FILE`"
)


def write_helper(path: Path) -> str:
    """Write the module, and return its name."""
    if path.suffix != ".py" or not path.stem.isidentifier():
        raise DormantError(f"cannot write {path}: that is not the name of a Python module")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(TEMPLATE.read_text(encoding="utf-8"))
    except OSError as error:
        raise DormantError(f"cannot write {path}: {error.strerror}") from None
    return Finder().place(os.path.abspath(path)).name


class Helpers(NamedTuple):
    """How fixed code asks for the accelerator."""

    module: str
    function: str  # the module's own way to get the device type; the rest is made from it
    declared: Declared
    is_chosen: bool  # by a setting
    allows_cpu: bool = False  # torch's spelling answers "cpu" where there is no accelerator

    @classmethod
    def of(cls, settings: Mapping[str, Any], declared: Declared) -> "Helpers":
        if "helper-function" not in settings:
            module = settings.get("helper-module", OURS if declared.has_dormant else TORCH)
            return cls(module, "", declared, "helper-module" in settings)
        if "helper-module" in settings:
            raise DormantError("set helper-module or helper-function, and not both")
        module, _, function = settings["helper-function"].rpartition(".")
        if not module:
            raise DormantError(f"helper-function must be module.function, not {function!r}")
        return cls(module, function, declared, True)

    @property
    def is_available(self) -> bool:
        """Return True if every installation of the project has what the fixes call."""
        if self.module != TORCH or self.declared.has_accelerator:
            return True
        return self.is_chosen and not self.declared.allows_old_torch

    def adapt(self, fix: Fix, package: str) -> Fix | None:
        """Return the fix as it is for a file of this package, or None if it cannot work there."""
        if self.module == OURS or not fix.needs_a_helper:
            return fix
        if self.module == TORCH and self.declared.lacks_accelerator and not self.allows_cpu:
            return None
        home, is_inside, _ = self.module.partition(".")
        is_importable = not is_inside or home == package
        is_usable = fix.is_used_at_once if self.module == TORCH else is_importable
        # Unlike dormant, these import torch. What a function answers with no device is unknown.
        is_safe = self.is_available and is_usable and fix.has_torch and not self.function
        return fix._replace(is_safe=fix.is_safe and is_safe)

    def imports(self, called: Collection[str]) -> list[tuple[str, str]]:
        """Return each module that these calls need, with the name to take from it, if any."""
        if not called or self.module == TORCH:
            return [(TORCH, "")] if called else []
        own = sorted({name if name in CALLED else TYPE for name in called})
        needs_torch = set(called) - set([TYPE] if self.function else CALLED)
        if self.module == OURS:
            wanted = [(OURS, "")]
        else:
            wanted = [(self.module, name) for name in ([self.function] if self.function else own)]
        return [(TORCH, ""), *wanted] if needs_torch else wanted

    def _device_module(self, function: str, names: Mapping[str, str]) -> str:
        torch, kind = names[TORCH], self.spell(TYPE, "", names)
        if self.module == TORCH and function in IN_ACCELERATOR and not self.allows_cpu:
            return f"{torch}.accelerator.{IN_ACCELERATOR[function]}"
        is_recent = self.module == TORCH or self.declared.has_accelerator
        module = f"{torch}.get_device_module({kind})" if is_recent else f"getattr({torch}, {kind})"
        return f"{module}.{function}" if function else module

    def spell(self, helper: str, argument: str, names: Mapping[str, str]) -> str:
        """Return the source of a call. `names` has what the file calls each thing it imports."""
        torch = names.get(TORCH, TORCH)
        if helper not in CALLED:
            return torch if helper == TORCH else self._device_module(argument, names)
        if self.module == OURS:
            return f"{names[OURS]}.{helper}({f'{argument}, ' if argument else ''}strict=True)"
        if self.module != TORCH and not self.function:
            return f"{names[helper]}({argument})"
        kind = f"{torch}.accelerator.current_accelerator().type"
        if self.function:
            kind = f"{names[self.function]}()"
        elif self.allows_cpu:
            kind = f'{kind} if {torch}.accelerator.device_count() else "cpu"'
        if helper == TYPE:
            return kind
        if helper == "distributed_backend":
            return f"{torch}.distributed.get_default_backend_for_device({kind})"
        if argument:
            return f"{torch}.device({kind}, int({argument}))"
        if self.function or self.allows_cpu:  # with no index, it stands for the current device
            return f"{torch}.device({kind})"
        return f"{torch}.device({kind}, {torch}.accelerator.current_device_index())"

    def in_text(self, text: str) -> str:
        """Return advice that names dormant's helpers, as this project would write it."""
        if self.module == OURS or not self.is_available:
            return text
        names = {name: f"{self.module}.{name}" for name in (*CALLED, self.function)}
        return ADVICE.sub(lambda match: self.spell(match[1], match[2], names), text)
