"""Decides which findings are reported, and whether warnings count as errors."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import DormantError
from ..events.findings import Finding, Report, merge
from ..rules.catalogue import BY_DEFAULT, find_rule
from ..settings import gitignore_spec
from ..source_files import is_ignored

if TYPE_CHECKING:
    from .baseline import Baseline


def _rules(names: Iterable[str]) -> frozenset[str]:
    return frozenset(find_rule(name).name for name in names)


def _per_file(table: Mapping[str, Sequence[str]], root: Path) -> Callable[[str], frozenset[str]]:
    """Return a function from a path to the rules that are ignored in that file."""
    if not table:
        return lambda path: frozenset()
    rows = []
    for pattern, names in table.items():
        glob = pattern.removeprefix("!")
        spec = gitignore_spec([glob], "per-file-ignores")
        rows.append((spec, glob == pattern, _rules(names)))

    @functools.cache
    def ignored_in(path: str) -> frozenset[str]:
        file = Path(os.path.abspath(path))
        if not file.is_relative_to(root):
            return frozenset()
        name = file.relative_to(root)
        matching = (rules for spec, wanted, rules in rows if spec.match_file(name) == wanted)
        return frozenset().union(*matching)

    return ignored_in


@dataclass(frozen=True)
class Policy:
    """The settings and options that select findings."""

    rules: frozenset[str]
    allowed_packages: frozenset[str]
    strict: bool
    ignored_in: Callable[[str], frozenset[str]]
    baseline: "Baseline | None"

    @classmethod
    def of(
        cls,
        settings: Mapping[str, Any],
        select: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        allow_package: Sequence[str] | None = None,
        strict: bool = False,
        *,
        root: Path = Path(),
        baseline: Path | None = None,
    ) -> "Policy":
        """Return the policy for the settings found in `root`, and the options of this command."""
        # A rule that is selected here is wanted, whatever the settings ignore.
        ignored = [*(ignore or ()), *(() if select else settings.get("ignore", ()))]
        allowed = [*settings.get("allow-package", ()), *(allow_package or ())]
        root = root.absolute()
        accepted = None
        if baseline or settings.get("baseline"):
            from .baseline import read_baseline

            accepted = read_baseline(baseline or root / settings["baseline"], root)
        rules = _rules(select or settings.get("select", BY_DEFAULT)) - _rules(ignored)
        if not rules:
            raise DormantError("no rule is left to report: see `select` and `ignore`")
        return cls(
            rules,
            frozenset(name.lower().replace("-", "_") for name in allowed),
            strict or settings.get("strict", False),
            _per_file(settings.get("per-file-ignores", {}), root),
            accepted,
        )

    def _is_wanted(self, finding: Finding) -> bool:
        return (
            finding.rule in self.rules
            and finding.frame.package.lower() not in self.allowed_packages
            and finding.rule not in self.ignored_in(finding.frame.path)
            and not any(is_ignored(f, finding.rule) for f in (finding.frame, *finding.stack))
        )

    def kept(self, findings: Iterable[Finding]) -> list[Finding]:
        """Return the findings that `apply` would report, unmerged.

        Pass all of a file's findings at once, since a baseline counts identical lines.
        """
        wanted = list(filter(self._is_wanted, findings))
        if self.baseline is None:
            return wanted
        new = {finding.place for finding in self.baseline.new(merge(wanted))}
        return [finding for finding in wanted if finding.place in new]

    def apply(self, report: Report) -> Report:
        # Merge after filtering: an ignore comment silences one path to a line, and not the others.
        wanted = merge(filter(self._is_wanted, report.findings))
        findings = self.baseline.new(wanted) if self.baseline else wanted
        if self.strict:
            findings = [replace(finding, severity="error") for finding in findings]
        problems = [p for p in report.problems if self.rules & report.bears_on.get(p, self.rules)]
        limits = [*report.limits, *(finding.limit for finding in findings if finding.limit)]
        return replace(
            report,
            findings=findings,
            problems=list(dict.fromkeys(problems)),
            limits=list(dict.fromkeys(limits)),
            baselined=report.baselined + len(wanted) - len(findings),
        )
