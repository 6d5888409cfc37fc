"""The options that several commands share, merged with the project's settings."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ..errors import DormantError
from ..project_python import project_python
from ..reports import FORMATS, write_report
from ..reports.terminal import printable
from ..settings import find_settings

if TYPE_CHECKING:  # `check` runs nothing, and `run` starts its command before it loads the rules
    from ..events.findings import Report
    from ..reports.selection import Policy
    from ..simulation.machines import Machine


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def command_in(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = arguments.command
    return words[1:] if words[:1] == ["--"] else words


def add_machine_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--machine",
        metavar="M",
        help="real, cpu, or a simulated one such as 4xh100 or 2xa100,1xt4 "
        "(default: real where there is an accelerator, else 2xh100)",
    )
    parser.add_argument(
        "--defer-init",
        action="store_true",
        help="answer torch's questions during imports without starting the driver",
    )


def add_report_options(parser: argparse.ArgumentParser, stream: str = "stdout") -> None:
    group = parser.add_argument_group("report")
    many: dict[str, Any] = {"type": names, "action": "extend"}
    group.add_argument("--format", choices=FORMATS, help="default: by the output's suffix, or text")
    group.add_argument("--output", metavar="FILE", type=Path, help=f"default: {stream}")
    group.add_argument("--select", metavar="RULES", help="report only these rules", **many)
    group.add_argument("--ignore", metavar="RULES", help="do not report these rules", **many)
    group.add_argument(
        "--allow-package", metavar="NAME", help="accept what this dependency does", **many
    )
    group.add_argument("--strict", action="store_true", help="count warnings as errors")
    baselines = group.add_mutually_exclusive_group()
    baselines.add_argument(
        "--baseline", metavar="FILE", type=Path, help="report only findings that are not in it"
    )
    baselines.add_argument(
        "--write-baseline", metavar="FILE", type=Path, help="accept all that is found now"
    )
    group.add_argument("--statistics", action="store_true", help="count the findings by rule")
    group.add_argument("--all-frames", action="store_true", help="do not fold frameworks' frames")


def check_writable(path: Path) -> None:
    if path.is_dir():
        raise DormantError(f"cannot write {path}: it is a folder")
    if path.suffix in (".py", ".ipynb") and path.exists():
        raise DormantError(f"will not overwrite {path}: it is source code")
    if not path.parent.is_dir():
        raise DormantError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise DormantError(f"cannot write {path}: permission denied")


def announce(message: str) -> None:
    print(f"dormant: {printable(message)}", file=sys.stderr, flush=True)


class Options:
    """The command line merged with the settings, and validated before any long run starts."""

    def __init__(self, arguments: argparse.Namespace, near: Path | None = None) -> None:
        self.arguments = arguments
        self.root, self.settings = find_settings(near)
        if arguments.format is None:
            suffix = arguments.output.suffix[1:].lower() if arguments.output else ""
            arguments.format = suffix if suffix in ("html", "json", "sarif") else "text"
        self.draws_timelines = arguments.format == "html"
        self._check_files()
        given = arguments.select, arguments.ignore, arguments.baseline
        if any(given) or self.settings.keys() - {"machine"}:
            self._check_policy()

    def _check_policy(self) -> None:
        from ..rules.catalogue import ONLY_IN_SOURCE

        if self.policy.rules <= ONLY_IN_SOURCE and self.arguments.command_name != "check":
            raise DormantError(f"only `dormant check` can find {min(self.policy.rules)}")

    @functools.cached_property
    def policy(self) -> Policy:
        from ..reports.selection import Policy

        arguments = self.arguments
        return Policy.of(
            # A new baseline takes in what the old one hid.
            {**self.settings, "baseline": ""} if arguments.write_baseline else self.settings,
            arguments.select,
            arguments.ignore,
            arguments.allow_package,
            arguments.strict,
            root=self.root,
            baseline=arguments.baseline,
        )

    def _check_files(self) -> None:
        output, written = self.arguments.output, self.arguments.write_baseline
        for path in filter(None, [output, written]):
            check_writable(path)
        baselines = written, self.arguments.baseline, self.root / self.settings.get("baseline", "")
        if output and output.resolve() in [path.resolve() for path in baselines if path]:
            raise DormantError(f"cannot write the report to {output}: that is the baseline")
        if written:
            from ..reports.baseline import existing_sections

            existing_sections(written)

    def machine(self) -> Machine:
        from ..launch.choice import default_machine
        from ..simulation.machines import parse_machine

        if self.arguments.machine is not None:
            return parse_machine(self.arguments.machine)
        machine, announcement = default_machine(self.settings.get("machine"))
        if announcement:
            announce(announcement)
        return machine

    def python(self) -> str:
        """Return the interpreter that has the project's packages."""
        python: str = self.arguments.python or project_python()
        if python not in (self.arguments.python, sys.executable):
            announce(f"using the packages of {python}. --python picks another.")
        return python

    def _accept(self, report: Report) -> Report:
        """Move the findings into the baseline that is to be written."""
        from ..reports import words
        from ..reports.baseline import write_baseline

        path = self.arguments.write_baseline
        command = "run" if self.arguments.command_name == "report" else self.arguments.command_name
        added, removed = write_baseline(path, command, report, self.root)
        count = words.plural(len(report.findings), "finding")
        announce(f"wrote {count} to {path} ({added} added, {removed} removed).")
        return replace(report, findings=[], baselined=len(report.findings))

    def _write(self, report: Report, stream: TextIO) -> None:
        format = self.arguments.format
        if self.arguments.statistics and format in ("text", "concise"):
            format = "statistics"
        write_report(report, format, stream, all_frames=self.arguments.all_frames)

    def deliver(self, report: Report, stream: TextIO) -> int:
        """Filter and write the report as the options ask, and return the exit status."""
        from ..reports import words

        report = self.policy.apply(report)
        if self.arguments.write_baseline:
            try:
                report = self._accept(report)
            except DormantError:
                self._write(report, sys.stderr)  # the run is not lost
                raise
        output, format = self.arguments.output, self.arguments.format
        if output is None:
            self._write(report, stream)
        else:
            try:
                with output.open("w", encoding="utf-8") as file:
                    self._write(report, file)
            except OSError as error:
                self._write(report, sys.stderr)
                raise DormantError(f"cannot write {output}: {error.strerror}") from error
        if self.arguments.statistics and format not in ("text", "concise"):
            write_report(report, "statistics", sys.stderr)
        elif output and (format in ("html", "sarif") or sys.stderr.isatty()):
            announce(f"{words.verdict(report)} Wrote {output}")
        return report.exit_status
