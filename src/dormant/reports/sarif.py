"""SARIF 2.1.0, for code scanning and for editors. A finding's chain is a code flow."""

import json
import os
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from .. import __version__, source_files
from ..events.findings import Finding, Related, Report
from ..events.frames import Frame
from ..events.rule import Rule
from ..rules.catalogue import RULES
from . import words
from .checkout import Checkout, annotation
from .paths import brief_place

SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
ROOT = "SRCROOT"
BRACKETS = str.maketrans({"[": r"\[", "]": r"\]"})

Json = dict[str, Any]


def _message(text: str) -> Json:
    # In a message, {0} is a placeholder and [text](target) is a link.
    text = text.replace("{", "{{").replace("}", "}}")
    return {"text": text.translate(BRACKETS) if "](" in text else text}


def _rule(rule: Rule) -> Json:
    return {
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join(rule.why.partition("\n\n")[0].split())},
        "help": {"text": rule.why, "markdown": rule.as_markdown()},
    }


def _artifact(frame: Frame, checkout: Checkout) -> Json:
    if name := checkout.name(frame):
        return {"uri": quote(os.fsencode(name)), "uriBaseId": ROOT}
    if os.path.isabs(frame.path) or os.path.exists(frame.path):
        return {"uri": Path(frame.path).absolute().as_uri()}
    return {"uri": quote(os.fsencode(frame.path))}  # a program's name, or generated code


def _location(frame: Frame, checkout: Checkout, message: str = "") -> Json:
    physical: Json = {"artifactLocation": _artifact(frame, checkout)}
    if frame.cell:  # a cell's lines are not the file's
        physical["region"] = {"startLine": 1}
        message = f"cell {frame.cell}, line {frame.line}: {message}".removesuffix(": ")
    elif frame.line > 0:
        physical["region"] = {"startLine": frame.line}
        if code := source_files.line_at(frame):
            physical["region"]["snippet"] = {"text": code}
    return {"physicalLocation": physical} | ({"message": _message(message)} if message else {})


def _flow(finding: Finding, checkout: Checkout) -> Json:
    steps = [
        {
            "location": _location(
                frame, checkout, source_files.line_at(frame).strip() or brief_place(frame)
            ),
            "nestingLevel": depth,
            "importance": "essential" if frame == finding.frame else "important",
        }
        for depth, frame in enumerate(finding.stack)
    ]
    return {"message": {"text": "How execution got there"}, "threadFlows": [{"locations": steps}]}


def _result(finding: Finding, checkout: Checkout) -> Json:
    anchor = checkout.anchor(finding)
    related = [] if anchor == finding.frame else [Related(finding.frame, "the line to change")]
    related += [note for note in finding.related if note.frame != anchor]
    return {
        "ruleId": finding.rule,
        "ruleIndex": list(RULES).index(finding.rule),
        "level": finding.severity,
        "message": _message(annotation(finding, anchor)),
        "locations": [_location(anchor, checkout)],
        "relatedLocations": [
            {"id": number, **_location(frame, checkout, note)}
            for number, (frame, note) in enumerate(related, start=1)
        ],
        **({"codeFlows": [_flow(finding, checkout)]} if finding.stack[1:] else {}),
    }


def write(report: Report, stream: TextIO) -> None:
    checkout = Checkout()
    notes = [("error", problem) for problem in words.problems(report)]
    notes += [("note", limit) for limit in words.limits(report)]
    rules = [_rule(rule) for rule in RULES.values()]
    run = {
        "tool": {"driver": {"name": "dormant", "version": __version__, "rules": rules}},
        "originalUriBaseIds": {ROOT: {"uri": checkout.root.as_uri().removesuffix("/") + "/"}},
        "invocations": [
            {
                "executionSuccessful": not report.problems,
                "exitCode": report.exit_status,
                "exitCodeDescription": words.verdict(report),
                "toolExecutionNotifications": [
                    {"level": level, "message": _message(text)} for level, text in notes
                ],
            }
        ],
        "results": [_result(finding, checkout) for finding in report.findings],
    }
    document = {"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}
    stream.write(json.dumps(document, indent=2) + "\n")
