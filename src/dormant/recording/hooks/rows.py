"""Finds the functions behind the call table's rows, as the frameworks' modules are imported."""

import sys

from ...calls import CALLS, PLUGIN_BACKENDS, Call
from ...calls.torch import EVAL_FRAME
from .dynamo import hide_from_compiler
from .imports import AfterImport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

WRAPPED = [row for row in CALLS.values() if row.role]


class Rows:
    """Calls `visit(owner, attribute, row)` for each row that has a role, perhaps more than once.

    The attribute is a function, or a property of a class.
    """

    def __init__(self, imports: AfterImport, visit: "Callable[[object, str, Call], None]") -> None:
        self.visit = visit
        # Each as soon as it has run, before other modules can take references to its functions.
        for name in dict.fromkeys(row.module for row in WRAPPED if row.backend == "cuda"):
            imports.add(name, lambda module: self.visit_module(module.__name__, module))
        imports.add("torch.xpu", self._xpu_imported)
        for name in ("torch", *PLUGIN_BACKENDS.values()):
            imports.add(name, self._look_for_plugins)
        imports.add(EVAL_FRAME, hide_from_compiler)

    def _xpu_imported(self, xpu: "ModuleType") -> None:
        from ...torch_compat import is_compiled

        if is_compiled(xpu):
            for name in {row.module for row in WRAPPED if row.backend == "xpu"}:
                self.visit_module(name, sys.modules.get(name))

    def _look_for_plugins(self, module: "ModuleType") -> None:
        for backend, name in PLUGIN_BACKENDS.items():
            plugin = module if name == module.__name__ else vars(module).get(backend)
            self.visit_module(f"torch.{backend}", plugin)

    def visit_module(self, namespace: str, module: object) -> None:
        for row in WRAPPED:
            if row.module == namespace:
                parent, _, name = row.name.removeprefix(f"{namespace}.").rpartition(".")
                owner = getattr(module, parent, None) if parent else module
                member = getattr(owner, name, None)
                if callable(member) or isinstance(member, property):
                    self.visit(owner, name, row)
