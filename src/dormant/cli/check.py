"""Find early initialisation and hard-coded CUDA in source, without running it.

examples:
  dormant check
  dormant check src --format concise
  dormant check --diff
  dormant check --fix
"""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from .. import source_files
from ..check import cache
from ..check.discovery import discover
from ..check.fixes.helper import NO_HELPER, Helpers, write_helper
from ..check.fixes.requirements import Declared, declared_for
from ..check.project import check, roots_of
from ..check.request import Diagnostic, Request
from ..errors import DormantError
from ..events.findings import Finding, Related, Report
from ..events.frames import Frame
from ..project_python import library_path
from ..reports.paths import shorten
from ..reports.words import plural
from ..rules.catalogue import ONLY_IN_A_RUN, PORTABILITY
from ..rules.stray_context import STRAY_CONTEXT
from .options import Options, add_report_options, announce, names


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="default: the current folder")
    parser.add_argument(
        "--exclude",
        metavar="PATTERN",
        type=names,
        action="extend",
        help="skip these files and folders; patterns are as in .gitignore",
    )
    parser.add_argument(
        "--force-exclude", action="store_true", help="skip them even if they are named as a PATH"
    )
    parser.add_argument(
        "--python", metavar="PATH", help="the interpreter whose packages are the dependencies"
    )
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    fixes = parser.add_argument_group("fixes")
    fixes.add_argument("--fix", action="store_true", help="make the safe fixes")
    fixes.add_argument("--diff", action="store_true", help="show the fixes, and change no file")
    fixes.add_argument(
        "--unsafe-fixes", action="store_true", help="include those that may change behaviour"
    )
    fixes.add_argument(
        "--write-helper",
        metavar="FILE",
        type=Path,
        help="write a torch-only module for fixes to use in dormant's place, and stop",
    )
    add_report_options(parser)


class Check:
    """Checks the paths in `arguments`, and fixes and reports what it finds.

    `after_a_run` is for `dormant run --fix`, which has seen lines fail and is porting them.
    """

    def __init__(self, arguments: argparse.Namespace, after_a_run: bool = False) -> None:
        self.arguments = arguments
        paths = arguments.paths or ["."]
        whole_paths = list(map(os.path.abspath, paths))
        self.options = Options(arguments, Path(os.path.commonpath(whole_paths)))
        Helpers.of(self.options.settings, Declared())  # a wrong setting is refused before the work
        self.gaps = Report("")
        root = str(self.options.root)
        exclude = [*self.options.settings.get("exclude", ()), *(arguments.exclude or ())]
        files = discover(paths, root, exclude, self.gaps, arguments.force_exclude)
        if not files and not arguments.force_exclude:
            self.gaps.problems.append(f"there is no Python file to check in {', '.join(paths)}")
        rules = self.options.policy.rules
        if rules <= ONLY_IN_A_RUN | {STRAY_CONTEXT.name}:
            raise DormantError(f"only `dormant run` can find {min(rules)}")
        if self.options.settings.get("cuda-only") and not arguments.select:
            rules -= PORTABILITY
        libraries = library_path(self.options.python(), may_run=bool(arguments.python))
        self.request = Request(files, roots_of(root, paths, files, libraries), rules, after_a_run)
        self.cache_file = None if arguments.no_cache else cache.file_for(whole_paths)

    def helpers_for(self, path: str) -> Helpers:
        declared = declared_for(Path(path).parent, self.request.roots)
        helpers = Helpers.of(self.options.settings, declared)
        return helpers._replace(allows_cpu=self.request.after_a_run)

    def run(self) -> tuple[list[Diagnostic], Report]:
        found, gaps = check(self.request, self.cache_file)
        allowed = self.options.policy.allowed_packages
        found = [one for one in found if one.finding.stack[-1].package.lower() not in allowed]
        return list(map(self._adapted, found)), gaps

    def _adapted(self, found: Diagnostic) -> Diagnostic:
        """Return the finding with its advice and its fix adapted to this project's helpers."""
        finding = found.finding
        if finding.rule not in PORTABILITY:
            return found
        helpers = self.helpers_for(finding.frame.path)
        fix = found.fix and helpers.adapt(found.fix, finding.frame.package)
        lacks_helper = found.fix and found.fix.needs_a_helper and not helpers.is_available
        finding = replace(
            finding,
            help=helpers.in_text(finding.help),
            fix="" if fix is None else "safe" if fix.is_safe else "unsafe",
            limit=NO_HELPER if lacks_helper else "",
        )
        return found._replace(finding=finding, fix=fix)

    def wanted(self, found: list[Diagnostic]) -> list[Diagnostic]:
        """Return those that are neither ignored nor in the baseline."""
        kept = set(self.options.policy.kept(one.finding for one in found))
        return [one for one in found if one.finding in kept]

    def fix(self, found: list[Diagnostic]) -> list[Diagnostic]:
        """Make or show the fixes, and return the findings that they mend."""
        from ..check.fixes import apply

        unsafe = self.arguments.unsafe_fixes
        fixable = [one for one in self.wanted(found) if one.fix and (one.fix.is_safe or unsafe)]
        changes = list(apply.changes(fixable, self.helpers_for, self.request.roots, self.gaps))
        if self.arguments.diff:
            diff = "".join(line for c in changes for line in c.diff(shorten(c.path)))
            sys.stdout.buffer.write(diff.encode(errors="surrogateescape"))
        else:
            changes = apply.write(changes, self.gaps)
            source_files.forget()
        fixes = plural(sum(change.fixes for change in changes), "fix")
        verb = "would make" if self.arguments.diff else "made"
        announce(f"{verb} {fixes} in {plural(len(changes), 'file')}.")
        paths = {change.path for change in changes}
        return [one for one in fixable if one.finding.frame.path in paths]

    def list_unported(self, fixed: list[Diagnostic], found: list[Diagnostic]) -> None:
        """Name the lines that still need CUDA in each function that has been fixed in part."""
        left = {(one.finding.frame.path, one.owner): list[str]() for one in fixed}
        for one in sorted(self.wanted(found), key=lambda one: one.finding.place[1:]):
            frame = one.finding.frame
            if one.finding.rule in PORTABILITY and (frame.path, one.owner) in left:
                left[frame.path, one.owner].append(shorten(str(frame)))
        for (_, owner), places in left.items():
            if places:
                name = f"{owner}()" if owner else "the top level"
                announce(f"{name} is ported only in part. Left: {', '.join(dict.fromkeys(places))}")

    def _merge_by_helper(self, found: list[Diagnostic]) -> list[Finding]:
        """Make one error of the statements that start the driver through one helper."""
        groups: dict[tuple[Frame | None, str], list[Finding]] = {}
        # A baseline has to hold each statement, so that it can tell a new one.
        shared = [] if self.arguments.write_baseline else [one for one in found if one.helper]
        for one in self.wanted(shared):
            groups.setdefault((one.helper, one.finding.severity), []).append(one.finding)
        merged: dict[Finding, Finding | None] = {}
        for first, *others in groups.values():
            frames = dict.fromkeys(other.frame for other in others if other.frame != first.frame)
            notes = (Related(frame, "this starts it through the same helper") for frame in frames)
            merged |= dict.fromkeys(others) | {first: replace(first, related=tuple(notes))}
        return list(filter(None, (merged.get(one.finding, one.finding) for one in found)))

    def report(self, found: list[Diagnostic], gaps: Report) -> Report:
        report = Report("", self._merge_by_helper(found))
        report.extend(self.gaps)
        report.extend(gaps)
        return report


def main(arguments: argparse.Namespace) -> int:
    if path := arguments.write_helper:
        setting = f'helper-module = "{write_helper(path)}"'
        announce(f"wrote {path}. For fixes to use it, set {setting} in [tool.dormant].")
        return 0
    if arguments.diff and (arguments.output or arguments.write_baseline):
        raise DormantError("--diff prints no report, so it takes no --output or --write-baseline")
    job = Check(arguments)
    found, gaps = job.run()
    if arguments.diff:
        fixed, problems = job.fix(found), job.report([], gaps).problems
        job.list_unported(fixed, list(set(found) - set(fixed)))
        limits = {one.finding.limit for one in job.wanted(found)} - {""}
        for message in (*problems, *job.gaps.limits, *limits):
            announce(shorten(message))
        return 1 if fixed else 3 if problems else 0
    if arguments.fix and (fixed := job.fix(found)):
        found, gaps = job.run()
        job.list_unported(fixed, found)
    return job.options.deliver(job.report(found, gaps), sys.stdout)
