"""Finds the functions behind the call table's rows, as the frameworks' modules are imported."""

import sys

from ..calls import CALLS, PLUGIN_BACKENDS, WATCHED_MODULES, Call
from .dynamo import hide_from_compiler
from .imports import AfterImport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType


class Rows:
    """Calls `visit(owner, attribute, row)` for each row that has a role, perhaps more than once.

    The attribute is a function, or a property of a class.
    """

    def __init__(self, imports: AfterImport, visit: "Callable[[object, str, Call], None]") -> None:
        self.visit = visit
        # Each as soon as it has run, before other modules can take references to its functions.
        for name in ("cuda", "xpu", "accelerator", "autograd", "__config__"):
            imports.add(f"torch.{name}", self._builtin_imported)
        imports.add("torch.distributed.distributed_c10d", self._builtin_imported)
        for name in ("torch", *PLUGIN_BACKENDS.values()):
            imports.add(name, self._look_for_plugins)
        for name in dict.fromkeys(WATCHED_MODULES):
            imports.add(name, lambda module: self.visit_module(module.__name__, module))
        imports.add("torch._dynamo.eval_frame", hide_from_compiler)

    def _builtin_imported(self, module: "ModuleType") -> None:
        if module.__name__ == "torch.xpu":
            if not getattr(module, "_is_compiled", bool)():
                return
            self.visit_module("torch._C", sys.modules.get("torch._C"))
        self.visit_module(module.__name__, module)

    def _look_for_plugins(self, module: "ModuleType") -> None:
        for backend, name in PLUGIN_BACKENDS.items():
            plugin = module if name == module.__name__ else vars(module).get(backend)
            self.visit_module(f"torch.{backend}", plugin)

    def visit_module(self, namespace: str, module: object) -> None:
        for call in CALLS.values():
            if call.role and call.name.startswith(f"{namespace}."):
                *parents, name = call.name.removeprefix(f"{namespace}.").split(".")
                owner = getattr(module, parents[0], None) if parents else module
                member = getattr(owner, name, None)
                if callable(member) or isinstance(member, property):
                    self.visit(owner, name, call)
