"""Which findings the user wants, and how much they count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .catalogue import RULES, find_rule
from .findings import Finding, Report, merge
from .source import is_ignored


@dataclass(frozen=True)
class Policy:
    rules: frozenset[str]
    allowed_packages: frozenset[str]
    strict: bool

    @classmethod
    def of(
        cls,
        settings: Mapping[str, Any],
        select: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        allow_package: Sequence[str] | None = None,
        strict: bool = False,
    ) -> "Policy":
        """The project's settings, with what was asked for this once."""
        # A rule that is selected here is wanted, whatever the settings ignore.
        ignored = [*(ignore or ()), *(() if select else settings.get("ignore", ()))]
        selected = select or settings.get("select", RULES)
        allowed = [*settings.get("allow-package", ()), *(allow_package or ())]
        return cls(
            frozenset(find_rule(n).name for n in selected) - {find_rule(n).name for n in ignored},
            frozenset(name.lower().replace("-", "_") for name in allowed),
            strict or settings.get("strict", False),
        )

    def _keeps(self, finding: Finding) -> bool:
        return (
            finding.rule in self.rules
            and finding.frame.package.lower() not in self.allowed_packages
            and not any(is_ignored(f, finding.rule) for f in (finding.frame, *finding.stack))
        )

    def apply(self, report: Report) -> Report:
        # Merged only now: a comment silences one way to a line, and not the others.
        findings = merge(filter(self._keeps, report.findings))
        if self.strict:
            findings = [replace(finding, severity="error") for finding in findings]
        limits = list(dict.fromkeys(report.limits))
        if any(finding.rule == "import-init" for finding in findings):
            limits.append(
                "a culprit behind a package's own cache (such as lru_cache) shows only once the "
                "first caller is fixed, so run again after fixing these"
            )
        return Report(report.machine, findings, list(dict.fromkeys(report.problems)), limits)
