"""Show the findings in saved recordings.

example:
  dormant run --record recording -- python train.py
  dormant report recording --format json
"""

import argparse
import sys
from pathlib import Path

from ..diagnose import diagnose
from ..diagnose.reader import read_folders
from ..rules.findings import Report
from .options import Options, add_report_options


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", type=Path)
    add_report_options(parser)


def main(arguments: argparse.Namespace) -> int:
    options = Options(arguments)
    runs = read_folders(arguments.folders)
    report = Report(" + ".join(dict.fromkeys(run.machine for run in runs)))
    for run in runs:
        report.extend(diagnose(run))
    return options.deliver(report, sys.stdout)
