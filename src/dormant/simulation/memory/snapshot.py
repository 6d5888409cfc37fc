"""Writes torch's own memory snapshot, for the viewer at pytorch.org/memory_viz."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ... import torch_compat
from ...ranks import global_rank
from . import usage

VARIABLE = "DORMANT_MEMORY_SNAPSHOT"
MOST_ENTRIES = 100_000  # the last that many allocations and frees


def _without_our_frames(snapshot: dict[str, Any]) -> dict[str, Any]:
    entries = [entry for trace in snapshot["device_traces"] for entry in trace]
    entries += [each for segment in snapshot["segments"] for each in (segment, *segment["blocks"])]
    for entry in entries:
        frames = entry.get("frames", ())
        entry["frames"] = [f for f in frames if not f["filename"].startswith(usage.OURS)]
    return snapshot


def write(path: Path) -> None:
    """Write the snapshot, with the rank in its name if the process has one."""
    if (rank := global_rank(os.environ)) is not None:
        path = path.with_suffix(f".rank{rank}{path.suffix}")
    snapshot = _without_our_frames(torch_compat.memory_snapshot())
    if any(snapshot["device_traces"]):
        with open(path, "ab") as file:  # a dry run would put back what "wb" overwrites
            file.truncate(0)
            pickle.dump(snapshot, file)


def install(path: Path, at_exit: Callable[[Callable[[], None]], None]) -> None:
    """Keep a history, and write it when the process ends."""
    torch_compat.record_memory_history("all", stacks="python", max_entries=MOST_ENTRIES)
    at_exit(lambda: write(path))
