"""The sentences that every format shares."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from ..events.findings import Finding, Report
from .paths import shorten

NOT_INSTALLED = re.compile(r"not judged: (\S+) is not installed")
MAX_HOSTS = 4
DRY_RUN = "This was a dry run: the numbers that the program printed mean nothing."
MACHINES = {"real": "this machine", "cpu": "a machine with no accelerator"}


def plural(count: int, noun: str) -> str:
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"1 {noun}" if count == 1 else f"{count} {noun}{ending}"


def headline(finding: Finding) -> str:
    count = len(finding.processes)
    return finding.message + (f" (in {count} processes)" if count > 1 else "")


def _ranges(numbers: Iterable[int]) -> str:
    """Return the numbers as ranges, such as "0-3,7"."""
    stretches = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in stretch] for _, stretch in stretches)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _in_ranks(phrase: str, ranks: set[int]) -> list[str]:
    return [f"{phrase} {'ranks' if len(ranks) > 1 else 'rank'} {_ranges(ranks)}"] if ranks else []


def origins(finding: Finding) -> str:
    """Return the ranks and hosts that a finding came from, or "" for one host and no ranks."""
    parts = []
    for host in sorted({process.host for process in finding.processes}):
        here = [process for process in finding.processes if process.host == host]
        ranks = {p.rank for p in here if p.rank is not None}
        parents = [p.parent for p in here if p.rank is None and p.parent]
        parent_ranks = {parent.rank for parent in parents if parent.rank is not None}
        who = " and ".join(_in_ranks("in", ranks) + _in_ranks("in a child of", parent_ranks))
        parts.append(f"{who} on {host}".strip() if host else who)
    if len(parts) == 1 and not parts[0].startswith("in "):
        return ""
    if len(parts) > MAX_HOSTS:
        parts[MAX_HOSTS:] = [f"and on {plural(len(parts) - MAX_HOSTS, 'more host')}"]
    return "; ".join(parts)


def verdict(report: Report) -> str:
    severities = Counter(finding.severity for finding in report.findings)
    counts = [plural(count, severity) for severity, count in sorted(severities.items())]
    machine = MACHINES.get(report.machine, f"a simulated {report.machine}")
    where = f" on {machine}" if report.machine else ""
    where += ", in a dry run" if report.is_dry else ""
    accepted = f" ({report.baselined} in the baseline)" if report.baselined else ""
    if report.exit_status == 3:
        return f"{', '.join([f'No verdict{where}', *counts])}{accepted}."
    nothing = "No new findings" if report.baselined else "No findings"
    return f"{' and '.join(counts) or nothing}{where}{accepted}."


def fixable(report: Report) -> str:
    fixes = Counter(finding.fix for finding in report.findings)
    safe, unsafe = fixes["safe"], fixes["unsafe"]
    if not safe:
        return f"{unsafe} can be fixed with --fix --unsafe-fixes." if unsafe else ""
    more = f", and {unsafe} more with --unsafe-fixes" if unsafe else ""
    return f"{safe} can be fixed with --fix{more}."


def problems(report: Report) -> list[str]:
    return [shorten(problem) for problem in report.problems]


def limits(report: Report) -> list[str]:
    """Return the report's limits, with those about missing packages joined into one."""
    every = [shorten(limit) for limit in report.limits]
    missing = [match[1] for limit in every if (match := NOT_INSTALLED.fullmatch(limit))]
    if len(missing) < 2:
        return every
    others = [limit for limit in every if not NOT_INSTALLED.fullmatch(limit)]
    return [f"not judged, because they are not installed: {', '.join(missing)}", *others]
