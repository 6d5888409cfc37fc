"""Writes a report. There is a module for each format, with a function `write(report, stream)`."""

from importlib import import_module
from typing import TextIO

from ..rules.findings import Report

FORMATS = ("text", "json")


def write_report(report: Report, format: str, stream: TextIO) -> None:
    import_module(f".{format}", __name__).write(report, stream)
