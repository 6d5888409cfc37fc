"""Sees imports go by, and acts on a module as soon as it has run."""

import sys

from .journal import Journal, stack_from
from .wrap import leave_traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any


def is_import(finder_frame: "FrameType") -> bool:
    """Whether a finder was asked by an import, and not by importlib.util.find_spec."""
    asker = finder_frame.f_back and finder_frame.f_back.f_back
    return asker is not None and asker.f_code.co_name == "_find_and_load_unlocked"


class ImportWatcher:
    """A finder that finds nothing of its own."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.actions: dict[str, Callable[[ModuleType], None]] = {}
        self.noted: set[str] = set(sys.stdlib_module_names)

    def after_import(self, name: str, action: "Callable[[ModuleType], None]") -> None:
        self.actions[name] = action
        if name in sys.modules:
            action(sys.modules[name])

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # Packages only. Their submodules show in the stack of whatever they go on to do.
        if path is None and name not in self.noted and is_import(sys._getframe()):
            self.noted.add(name)
            self.journal.write("import", name=name, stack=stack_from(sys._getframe(1)))
        if name not in self.actions:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _ThenAct(spec.loader, self.actions[name])  # type: ignore[assignment]
                return spec
        return None


class _ThenAct:
    """Stands in for a loader, and steps aside before the module can see it."""

    def __init__(self, loader: "Any", action: "Callable[[ModuleType], None]") -> None:
        self._loader = loader
        self._action = action

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        if module.__spec__ and isinstance(module.__spec__.loader, _ThenAct):
            module.__loader__ = module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            leave_traceback(error)
            raise
        self._action(module)
