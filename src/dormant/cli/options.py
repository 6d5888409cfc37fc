"""The options that several commands share, merged with the project's settings."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any, TextIO

from ..errors import DormantError
from ..launch.choice import default_machine
from ..reports import FORMATS, write_report
from ..rules.findings import Report
from ..rules.policy import Policy
from ..settings import load_settings
from ..simulation.machines import Machine, parse_machine


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number of seconds, not {text!r}")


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
    group.add_argument("--format", choices=FORMATS, default="text")
    group.add_argument("--output", metavar="FILE", type=Path, help=f"default: {stream}")
    group.add_argument("--select", metavar="RULES", help="report only these rules", **many)
    group.add_argument("--ignore", metavar="RULES", help="do not report these rules", **many)
    group.add_argument(
        "--allow-package", metavar="NAME", help="accept what this dependency does", **many
    )
    group.add_argument("--strict", action="store_true", help="count warnings as errors")


class Options:
    """Made before any work starts, so that a slip in an option never costs a long run."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.settings = load_settings()
        self.policy = Policy.of(
            self.settings,
            arguments.select,
            arguments.ignore,
            arguments.allow_package,
            arguments.strict,
        )
        if output := arguments.output:
            if output.is_dir():
                raise DormantError(f"cannot write {output}: it is a folder")
            if not output.parent.is_dir():
                raise DormantError(f"cannot write {output}: there is no folder {output.parent}")
            if not os.access(output if output.exists() else output.parent, os.W_OK):
                raise DormantError(f"cannot write {output}: permission denied")

    def machine(self) -> Machine:
        if self.arguments.machine is not None:
            return parse_machine(self.arguments.machine)
        machine, announcement = default_machine(self.settings.get("machine"))
        if announcement:
            print(f"dormant: {announcement}", file=sys.stderr, flush=True)
        return machine

    def deliver(self, report: Report, stream: TextIO) -> int:
        """Write what the user wants of the report, and return the exit status."""
        report = self.policy.apply(report)
        output = self.arguments.output
        if output is None:
            write_report(report, self.arguments.format, stream)
            return report.exit_status
        try:
            with output.open("w", encoding="utf-8") as file:
                write_report(report, self.arguments.format, file)
        except OSError as error:
            write_report(report, self.arguments.format, sys.stderr)
            raise DormantError(f"cannot write {output}: {error.strerror}") from error
        return report.exit_status
