"""Finds the files that may have a syntax error, without building their syntax trees.

An outline leaves most functions unparsed, yet an error in one must be named. Python's own parser
would take longer over them than all the rest of a check, so ruff's is asked first. It only clears
files: Python has the last word on the others, and on all of them if ruff is missing or fails.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence

WORTHWHILE = 25  # files; for fewer, starting ruff costs more than it saves


def doubtful(paths: Sequence[str]) -> set[str]:
    # ruff would take some names for patterns or variables, and pass over some suffixes.
    plain = [path for path in paths if path.endswith(".py") and "$" not in path]
    plain = list(filter(os.path.isfile, plain))
    if len(plain) < WORTHWHILE:
        return set(paths)
    options = "check --isolated --no-cache --no-fix --exit-zero --select E902 --output-format json"
    version = f"py3{sys.version_info.minor}"
    try:
        from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped, unused-ignore]

        done = subprocess.run(
            [find_ruff_bin(), *options.split(), "--target-version", version, *plain],
            env={"RAYON_NUM_THREADS": "1"},  # each of our workers has one core
            capture_output=True,
            check=True,
        )
        faulted = {diagnostic["filename"] for diagnostic in json.loads(done.stdout)}
    except (ImportError, OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        return set(paths)
    if done.stderr or not faulted <= set(plain):
        return set(paths)
    return set(paths) - set(plain) | faulted
