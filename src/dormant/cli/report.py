"""Show the findings in saved recordings.

example:
  dormant run --record recording -- python train.py
  dormant report recording --format html --output report.html
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..diagnose import diagnose
from ..model.findings import Report
from ..model.run import Run
from ..record.reader import read_folders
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


def _edited_since(folders: Sequence[Path], report: Report) -> Iterator[str]:
    """A limit for each file that the recording has no copy of, and that is newer than it."""
    files = (file for folder in folders for file in (folder, *folder.rglob("*.jsonl")))
    recorded = max(map(_modified, files))
    for path in dict.fromkeys(f.frame.path for f in report.findings if not f.frame.copy):
        if _modified(Path(path)) > recorded:
            yield f"{path} has changed since it was recorded, so its lines may have moved"


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except (OSError, ValueError):
        return 0


def main(arguments: argparse.Namespace) -> int:
    options = Options(arguments)
    report = report_on(read_folders(arguments.folders), options)
    report.limits += _edited_since(arguments.folders, report)
    return options.deliver(report, sys.stdout)
