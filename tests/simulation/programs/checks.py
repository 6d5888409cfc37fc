"""Lets one process, and so one import of torch, hold many checks that pass or fail apart."""

import contextlib
import json
import re
import traceback

import torch


@contextlib.contextmanager
def raises(pattern, kind=Exception):
    try:
        yield
    except kind as error:
        if not re.search(pattern, str(error)):
            raise
    else:
        raise AssertionError(f"nothing raised {pattern!r}")


def same(actual, expected, **tolerance):
    torch.testing.assert_close(actual, expected, check_device=False, **tolerance)


def run_all(namespace, output):
    failures = {}
    for name, function in list(namespace.items()):
        if name.startswith("check_"):
            try:
                failures[name] = function() or ""
            except Exception:
                failures[name] = traceback.format_exc()
    with open(output, "w") as file:
        json.dump(failures, file)
