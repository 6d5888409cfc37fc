"""What the tests of faults share."""

import shlex
import subprocess
import sys

import pytest
from support import DORMANT

RUN = [*DORMANT, "run", "--machine", "2xh100"]
RECORD = ["--record", "recording"]
LATE = """
    driver.cuInit(0)  # reported: late-visibility
    os.environ[VARIABLE] = "1"
    driver.cuDeviceGetCount(byref(number))
"""


def add_small_torch(project):
    """Its one backend has no driver below it, so only the Python recorder sees the call."""
    project.write("torch/__init__.py", "from . import xpu")
    project.write("torch/xpu.py", "def _is_compiled(): return True\ndef _lazy_init(): pass")


def small_and_large(small, large):
    """Sizes for `make test` and for `make test-field`."""
    return [small, pytest.param(large, marks=pytest.mark.field)]


def mount(project, options, folder, then="true"):
    """Put all that the project runs from now on in a namespace, with a tmpfs on `folder`."""
    path = project.folder / folder
    path.mkdir()
    script = f'mount -t tmpfs -o {options} tmpfs {shlex.quote(str(path))} && {then} && exec "$@"'
    prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    execute = project.execute
    try:
        execute(*prefix, sys.executable, "-S", "-c", "", check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this machine does not let a test mount in a namespace of its own")
    project.execute = lambda *command, **more: execute(*prefix, *command, **more)
    return path
