"""Finds the lines of one file that need CUDA, and the edits that port them."""

import ast
import re
from collections.abc import Iterator

from ...source_files import last_name
from ..fixes.edits import Fix
from ..scope import Notes, Site
from ..summary import Kind, Use
from . import branches, calls, literals, loads

# The bodies that these decorate are compiled, and cannot call an ordinary function.
COMPILERS = {"jit", "script", "script_method", "export"}
SCRIPTS = re.compile(r"jit\.script|torch\.jit import")  # it also compiles whatever that calls


def _usable(fix: Fix, site: Site) -> Fix | None:
    """Return the fix as the code around it allows, or None if it cannot be made there."""
    source, around = site.scope.notes.source, list(site.scope.ancestors(site.node))
    decorators = {last_name(d) for node in around for d in getattr(node, "decorator_list", ())}
    if decorators & COMPILERS or any("#" in source.between(e.start, e.end) for e in fix.edits):
        return None
    if any(isinstance(parent, ast.FormattedValue) for parent in around):
        return None  # before Python 3.12, neither positions nor quotes can be relied on there
    is_compiled = "compile" in decorators or SCRIPTS.search(source.text)
    imports = (step for step in site.scope.module.body.steps if step.kind is Kind.IMPORT)
    has_torch = any(s.name.partition(".")[0] == "torch" and not s.context.block for s in imports)
    return fix._replace(is_safe=fix.is_safe and not is_compiled, has_torch=has_torch)


def uses_in(notes: Notes) -> Iterator[Use]:
    # A choice that matters has a site in its test or in an arm.
    marked = [site for site in notes.sites if last_name(site.node) != "to"]
    lines = {b.test[0] for site in marked for b in site.context.branches}
    lines.update(site.node.lineno for site in marked)
    choices = [site for site in notes.choices if site.node.lineno in lines]
    for sites, finders in (
        (notes.sites, (literals.find, calls.find, loads.find)),
        (choices, (branches.means_any_accelerator, branches.falls_back)),
    ):
        for site in sites:
            if site.scope.is_function and any(map(site.context.is_in, site.scope.nvidia)):
                site = site._replace(context=site.context._replace(guard=True))
            for use in filter(None, (find(site) for find in finders)):
                yield use._replace(fix=use.fix and _usable(use.fix, site))
