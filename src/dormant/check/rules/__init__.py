"""Links the summaries of the checked files, and applies each family of rules."""

from ...events.findings import Report
from ..finder import Finder
from ..link import Project
from ..request import Diagnostic, Request
from ..store import Store
from . import imports, order, portability


def judge(request: Request, store: Store, finder: Finder) -> tuple[list[Diagnostic], Report]:
    store.read(request.files)
    project, gaps = Project(dict.fromkeys(request.files), finder, store), Report("")
    for outline in map(store.outline, request.files):
        gaps.problems += outline.problems
        gaps.limits += outline.limits
    found = list(portability.findings(project, request, gaps))
    if request.rules & {"import-init", "import-needs-device"}:
        found += imports.findings(project, gaps)
    if request.rules & {"late-visibility", "fork-after-init", "stale-count"}:
        found += order.findings(project)
    return sorted(found, key=lambda one: one.finding.place[1:]), gaps
