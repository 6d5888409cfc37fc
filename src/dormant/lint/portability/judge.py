"""Applies the portability rules to a file."""

import ast
import re
from collections.abc import Sequence

from ...rules.cuda_or_cpu import CUDA_OR_CPU
from ..outcome import Found
from ..reading.finder import Layout
from ..reading.library import Library
from ..reading.modules import Module
from . import spelling
from .answers import CURRENT_DEVICE, is_literal
from .apis import cuda_only_apis
from .callers import Callers
from .carriers import Carriers
from .device_tests import cuda_only_tests
from .fallbacks import cuda_or_cpu
from .file import Unit
from .hardcoded import hardcoded_backends, hardcoded_devices
from .hits import Context
from .indices import bare_indices
from .loads import unmapped_loads
from .reach import Study

RULES = (
    *(hardcoded_devices, bare_indices, hardcoded_backends),
    *(cuda_only_apis, cuda_only_tests, unmapped_loads),
)
# No rule has anything to say of a function whose text holds none of these.
_INDEX = r"\s*(?:\d|int\(|[\w.]*(?:rank|gpu))"
WORDS = ["cuda", "nccl", "NCCL", "device_ids", "RANK", "get_rank", "local_rank", r"torch\.load"]
WORDS += [rf"\.to\({_INDEX}", rf"device(?: ?=|\(){_INDEX}"]
RENAMINGS = ["torch as ", r"torch import [^\n]*\bload\b"]


class Portability:
    def __init__(self, library: Library, layout: Layout, checked: Sequence[str]) -> None:
        self.reach = Carriers(library, layout)
        self.checked = checked
        self.rules = [*RULES, *[cuda_or_cpu] * (CUDA_OR_CPU.name in layout.rules)]

    def hits_in(self, module: Module) -> list[Found] | None:
        """None if it mentions CUDA, and cannot even be imported on another machine."""
        if not any(re.search(word, module.source.text) for word in (*WORDS, *RENAMINGS)):
            return []
        if self.reach.needs_nvidia(module.path):
            return None
        callers = Callers(self.reach, self.checked)
        try:
            return self._hits_in(module, callers)
        finally:
            vars(callers).clear()
            self.reach.forget_files()

    def _hits_in(self, module: Module, callers: Callers) -> list[Found]:
        study = self.reach.study_of(module)
        file = study.file
        renamed = [
            rf"{name}\.load\b" if origin == "torch" else rf"{name}\b"
            for name, origin in file.origins.items()
            if origin == "torch" or origin.startswith(("torch.cuda", "torch.load"))
        ]
        units = file.units_with(*WORDS, *renamed)
        self._follow_literals(study, units)
        self._follow_into_importers(study)
        nodes = [node for unit in units for node in file.nodes_in(unit)]
        context = Context(study, callers, nodes)
        return [hit for rule in self.rules for hit in rule(context)]

    def _follow_into_importers(self, study: Study) -> None:
        """The globals that name CUDA, and whose names do not give them away."""
        module, library = study.file.module, self.reach.library
        for name in sorted(study.holders & module.binders.keys()):
            for path in (
                () if spelling.DEVICE.matches(name) else library.importing(self.checked, {name})
            ):
                if library.may_use(path, module, name) and (importer := library.load(path)):
                    other = self.reach.study_of(importer)
                    other.holders.add(name)
                    for use in other.file.mentions(name):
                        self.reach.study(other, other.file.unit_of(use))

    def _follow_literals(self, study: Study, units: list[Unit]) -> None:
        file = study.file
        # An attribute is as a rule set in __init__, and has to be known before it is read.
        for unit in sorted(units, key=lambda unit: getattr(unit, "name", "__init__") != "__init__"):
            nodes = [*file.nodes_in(unit), *ast.walk(getattr(unit, "args", ast.Pass()))]
            literals = (n for n in nodes if is_literal(n) or file.origin(n) == CURRENT_DEVICE)
            if any(not isinstance(file.parents[node], ast.Compare) for node in literals):
                self.reach.study(study, unit)
        for name in sorted(study.holders):
            for use in file.mentions(name):
                self.reach.study(study, file.unit_of(use))
