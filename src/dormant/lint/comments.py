"""Finds ignore comments that name no rule, and so silence nothing."""

from collections.abc import Iterator

from ..errors import unknown
from ..rules import RULES
from ..source import IGNORE, SourceFile
from .reading.modules import Module


def misspelt_rules(module: Module) -> Iterator[str]:
    if "dormant:" not in module.source.text:
        return
    for line, comment in SourceFile(module.source.text).directives.items():
        listed = (
            name for match in IGNORE.finditer(comment) for name in (match[1] or "").split(",")
        )
        for name in filter(None, map(str.strip, listed)):
            if name not in RULES:
                complaint = str(unknown("rule", name, RULES)).partition(" Known:")[0]
                yield f"the comment at {module.frame(line, '', True)} names an {complaint}"
