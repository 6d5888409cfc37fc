"""Builds a stand-in for a vendor's package, with the real one's modules and public names.

A name that the simulation does not implement can still be imported, named in an annotation and
subclassed. Using it raises an error which says that the simulation lacks it.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..gaps import refusal

Filler = Callable[[ModuleType], None]


class _Lacking(type):
    what: str

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        raise refusal(cls.what)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):  # Python, and code that inspects, look for protocols
            raise AttributeError(name)
        return lacking(f"{cls.__module__}.{cls.__name__}", name)


@functools.cache
def lacking(owner: str, name: str, noun: str = "") -> type:
    """Return the placeholder for a function, a class or a constant."""
    return _Lacking(name, (), {"__module__": owner, "what": f"{noun} {owner}.{name}".strip()})


def parse_names(text: str) -> dict[str, dict[str, bool]]:
    """Return each module's names, each with True if it is in `__all__`.

    A line has a module and then its names, and goes on in indented lines. A star marks an export.
    """
    lines = [line for line in text.replace("\n ", " ").splitlines() if not line.startswith("#")]
    return {
        module: {name.rstrip("*"): name.endswith("*") for name in names}
        for module, *names in map(str.split, lines)
    }


class StandIn:
    """Finds and makes the modules beneath `root`, which is being imported.

    `unlisted` has the modules beneath which any name exists. `operator_prefix` begins the name of
    each of the vendor's operators, which change with every release.
    """

    def __init__(
        self,
        root: ModuleType,
        names: dict[str, dict[str, bool]],
        unlisted: tuple[str, ...],
        operator_prefix: str,
    ) -> None:
        self.root, self.names, self.operator_prefix = root, names, operator_prefix
        self.unlisted = tuple(f"{root.__name__}.{name}." for name in unlisted)
        self.fillers: dict[str, Filler] = {}  # each runs when its module is first imported
        self.aliases: dict[str, str] = {}  # other names of modules, such as torch.npu
        self._prepare(root)
        sys.meta_path.insert(0, self)

    def module(self, path: str) -> Any:
        return importlib.import_module(f"{self.root.__name__}.{path}")

    def on_import(self, path: str, filler: Filler) -> None:
        self.fillers[f"{self.root.__name__}.{path}"] = filler

    def _is_unlisted(self, name: str) -> bool:
        return f"{name}.".startswith(self.unlisted)

    def _real_name(self, name: str) -> str:
        for alias, real in self.aliases.items():
            if name.startswith(f"{alias}."):
                return real + name.removeprefix(alias)
        return name

    def _prepare(self, module: ModuleType) -> None:
        names = self.names.get(module.__name__, {})
        vars(module)["__getattr__"] = functools.partial(self._attribute, module.__name__)
        if exports := [name for name, is_export in names.items() if is_export]:
            vars(module)["__all__"] = exports

    def _packages_above(self, module: str) -> Iterator[ModuleType]:
        while module := module.rpartition(".")[0]:
            yield sys.modules[module]

    def _attribute(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if name in self.names.get(module, ()):
            # The real package defines in a submodule what the stand-in has in a package above it.
            homes = (vars(above) for above in self._packages_above(module))
            return next((home[name] for home in homes if name in home), lacking(module, name))
        # A submodule that does something must be asked for, as in the real package.
        is_root = module == self.root.__name__
        is_listed = path in self.names and (is_root or path not in self.fillers)
        if is_listed or f"{path}." in self.unlisted:
            return importlib.import_module(path)
        if is_root and name.lstrip("_").startswith(self.operator_prefix):
            return lacking(module, name, "the operator")
        if self._is_unlisted(module) and not name.startswith("__"):
            return lacking(module, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    # The finder and the loader

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        real = self._real_name(name)
        exists = real in self.names or self._is_unlisted(real)
        is_ours = exists and name != self.root.__name__
        return ModuleSpec(name, self, is_package=True) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if (real := self._real_name(name)) != name:
            sys.modules[name] = importlib.import_module(real)
            return
        self._prepare(module)
        if filler := self.fillers.get(name):
            filler(module)
