"""The half of a simulated machine that is in Python: it adapts frameworks as they are imported.

Like the recorder, it is loaded into any program, and so imports nothing until a framework does.
"""

import sys

from ...intercept.imports import AfterImport
from . import others, pytorch


def start() -> None:
    imports = AfterImport()
    sys.meta_path.insert(0, imports)
    pytorch.adapt(imports)
    others.adapt(imports)
