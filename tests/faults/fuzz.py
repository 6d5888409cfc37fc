"""Runs one of properties.py under libFuzzer, which steers its choices. It needs atheris.

PYTHONPATH=tests python -m faults.fuzz any_recording_is_refused_or_reported -max_total_time=300

For coverage of the C parser too, set CC="clang -fsanitize=address,fuzzer-no-link", and preload
atheris's asan_with_fuzzer.so.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["dormant"]):
    from faults import properties


class Steered(random.Random):
    """Takes a byte of the fuzzer's for each choice."""

    def __init__(self, data):
        self.data = iter(data)

    def randrange(self, *bounds):
        return self.choice(range(*bounds))

    def choice(self, options):
        return options[next(self.data, 1) % len(options)]


if __name__ == "__main__":
    holds = getattr(properties, sys.argv.pop(1))
    with tempfile.TemporaryDirectory() as folder:
        atheris.Setup(sys.argv, lambda data: holds(Steered(data), Path(folder)))
        atheris.Fuzz()
