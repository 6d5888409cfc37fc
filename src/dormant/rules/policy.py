"""Which findings the user wants, and how much they count."""

from dataclasses import dataclass, replace

from .findings import Finding, Report, merge
from .source import is_ignored


@dataclass(frozen=True)
class Policy:
    rules: frozenset[str]
    allowed_packages: frozenset[str]
    strict: bool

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
