"""Show the findings in saved recordings.

example:
  dormant run --record recording -- python train.py
  dormant report recording --format html --output report.html
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from ..diagnose import diagnose
from ..diagnose.reader import read_folders
from ..diagnose.recording import Run
from ..rules.findings import Report
from .options import Options, add_report_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", type=Path)
    add_report_options(parser)


def report_on(runs: Sequence[Run], options: Options) -> Report:
    report = Report(" + ".join(dict.fromkeys(run.machine for run in runs)))
    for run in runs:
        judged = diagnose(run)
        if options.draws_timelines:
            from ..diagnose.timeline import timeline

            judged.timelines.append(timeline(run, judged.findings))
        report.extend(judged)
    return report


def main(arguments: argparse.Namespace) -> int:
    options = Options(arguments)
    return options.deliver(report_on(read_folders(arguments.folders), options), sys.stdout)
