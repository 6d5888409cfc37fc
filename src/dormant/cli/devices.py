"""Show what is installed, what is visible, and why the rest is hidden.

examples:
  dormant devices
  CUDA_VISIBLE_DEVICES=2,1,-1,0 dormant devices --machine 4xh100
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from ..errors import DormantError
from ..reports.terminal import is_styled, printable
from ..simulation.activate import simulate
from ..simulation.machines import parse_machine
from ..vendors import torch_build
from ..vendors.catalogue import VARIABLES, present
from ..vendors.choice import CPU, accelerator
from ..vendors.mistakes import find_mistakes
from ..vendors.vendor import Vendor

VERSION = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--machine", metavar="M", help="look at a simulated machine, such as 4xh100, instead"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--output", metavar="FILE", type=Path, help="default: stdout")


def _devices(vendor: Vendor) -> Iterator[dict[str, Any]]:
    selection = vendor.visible(detailed=True)
    in_view = {device.physical_index for device in selection.devices}
    shown = [device._replace(index=index) for index, device in enumerate(selection.devices)]
    installed = vendor.inventory() if vendor.is_simulated else vendor.installed()
    hidden = [device for device in installed if device.physical_index not in in_view]
    for device in sorted(shown + hidden, key=lambda device: device.physical_index):
        is_visible = device.index is not None
        reason = None if is_visible else selection.reason
        yield {"vendor": vendor.name, **vars(device), "visible": is_visible, "reason": reason}


def _notes(vendor: Vendor) -> Iterator[str]:
    if obstacle := torch_build.obstacle(vendor):
        yield f"The installed torch cannot use this hardware: {obstacle}."
    if not vendor.visible().certain:
        yield f"How {vendor.name}'s driver reads this value is unconfirmed."
    if vendor.unconfirmed:
        yield f"Assumed for {vendor.name}: {vendor.unconfirmed}"


def _survey() -> dict[str, Any]:
    """Return the report on this machine's devices, in the form of the JSON output."""
    vendors = list(present())
    notes = [*find_mistakes(os.environ), *(note for vendor in vendors for note in _notes(vendor))]
    return {
        "version": VERSION,
        "machine": os.environ.get("DORMANT_MACHINE", "real"),
        "accelerator": chosen.kind if (chosen := accelerator()) else CPU,
        "variables": {name: os.environ[name] for name in VARIABLES if name in os.environ},
        "devices": [device for vendor in vendors for device in _devices(vendor)],
        "notes": [{"message": note} for note in notes],
    }


def _cells(device: dict[str, Any]) -> list[str]:
    free, total = device["free_memory"], device["total_memory"]
    memory = " / ".join(f"{size / (1 << 30):.1f}" for size in (free, total) if size is not None)
    return [
        str(device["physical_index"]),
        f"{device['kind']}:{device['index']}" if device["visible"] else "hidden",
        device["name"] or device["vendor"],
        (device["uuid"] or "")[:12],
        memory,
        ".".join(map(str, device["compute_capability"] or ())),
    ]


def _write_text(survey: dict[str, Any], stream: TextIO) -> None:
    from rich.console import Console
    from rich.table import Table

    console = Console(
        file=stream,
        force_terminal=is_styled(stream),
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
    )
    if survey["machine"] != "real":
        console.print(f"Simulated machine: {survey['machine']}")
    for name, value in survey["variables"].items():
        console.print(f"{name}={value!a}")
    if survey["devices"]:
        headers = "Physical", "Visible as", "Name", "UUID", "Free / total GiB", "Compute"
        table = Table(*headers, box=None, pad_edge=False)
        for device in survey["devices"]:
            style = None if device["visible"] else "dim"
            table.add_row(*map(printable, _cells(device)), style=style)
        console.print(table, width=max(console.width, 90), crop=False)
    else:
        console.print("No accelerator is installed.")
    hidden = (device for device in survey["devices"] if not device["visible"])
    for vendor, reason in dict.fromkeys((device["vendor"], device["reason"]) for device in hidden):
        console.print(printable(f"Hidden {vendor} devices: {reason}."))
    console.print(f"dormant.accelerator_type() is {survey['accelerator']!r}.")
    for note in survey["notes"]:
        console.print(printable(f"note: {note['message']}"), style="yellow")


def _write(survey: dict[str, Any], format: str, stream: TextIO) -> None:
    if format == "json":
        stream.write(json.dumps(survey, indent=2) + "\n")
    else:
        _write_text(survey, stream)


def main(arguments: argparse.Namespace) -> int:
    if arguments.machine is not None and not parse_machine(arguments.machine).is_real:
        simulate(arguments.machine)
    survey = _survey()
    if arguments.output is None:
        _write(survey, arguments.format, sys.stdout)
        return 0
    try:
        with arguments.output.open("w", encoding="utf-8") as file:
            _write(survey, arguments.format, file)
    except OSError as error:
        raise DormantError(f"cannot write {arguments.output}: {error.strerror}") from error
    return 0
