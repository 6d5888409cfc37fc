"""The portability rules: the uses of CUDA that nothing guards."""

from collections.abc import Iterator

from ...events.findings import Finding, Report
from ...rules.unmapped_load import IN_A_JOB, IN_A_LIBRARY
from .. import callers as facts
from ..callers import Callers
from ..link import Project, Target, holds
from ..request import Diagnostic, Request, add_limit
from ..summary import Use
from .imports import is_script


def _function_of(project: Project, path: str, use: Use) -> Target:
    """Return the function that holds a use, or else its module."""
    name = use.owner
    while name not in project.store.summary(path).bodies:
        name = name.rpartition(".")[0]
    return Target(path, name)


def _is_exempt(callers: Callers, path: str, use: Use) -> bool:
    """Return True if a use cannot fail without CUDA, or is in code that nobody would port."""
    project, context, owner = callers.project, use.context, Target(path, use.owner)
    summary = project.store.summary(path)
    if context.is_caught or summary.is_demo(context):
        return True
    if use.wording == IN_A_JOB:
        return False  # it does harm on CUDA too
    is_alone = not project.finder.place(path).is_in_package
    if use.wording == IN_A_LIBRARY and (context.is_main or (is_alone and is_script(project, path))):
        return True
    if facts.is_guarded_at(callers, _function_of(project, path, use), use.after, context):
        return True
    if use.default_of and facts.is_default_unused(callers, owner, use.default_of):
        return True
    return facts.is_guarded(callers, owner)


def findings(project: Project, request: Request, gaps: Report) -> Iterator[Diagnostic]:
    rules, after_a_run = request.rules, request.after_a_run
    callers, for_nvidia = Callers(project), []
    has_own_method = any(project.store.outline(path).defines_cuda for path in project.files)
    for path in project.files:
        if not project.store.outline(path).has_uses or (project.is_test(path) and not after_a_run):
            continue
        summary = project.store.summary(path)
        if summary.needs_nvidia and not after_a_run:
            for_nvidia.append(path)
            continue
        for use in summary.uses:
            if use.wording.rule not in rules or not holds(project, path, use.only_if, False):
                continue
            if use.passed_to and not facts.takes_a_device(project, path, *use.passed_to):
                continue
            if not after_a_run and _is_exempt(callers, path, use):
                continue
            function, fix = _function_of(project, path, use), use.fix
            if fix and fix.is_safe:
                # Whoever imports a module may catch what its top level raises.
                is_imported = not function.name and not is_script(project, path)
                is_unsafe = is_imported or (fix.assumes_torch and has_own_method)
                fix = fix._replace(is_safe=not is_unsafe and not facts.is_caught(callers, function))
            frame = project.frame(path, use.line, function.name)
            finding = Finding(*use.wording, frame, (frame,), severity="warning")
            yield Diagnostic(finding, fix, function.name)
    add_limit(gaps, "not judged for portability, as they need an NVIDIA-only library", for_nvidia)
