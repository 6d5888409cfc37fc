"""The rules about code that assumes CUDA. They read one file's syntax."""

import re

from ..reading.modules import Module
from .apis import cuda_only_apis
from .device_tests import cuda_only_tests
from .file import File, Hit
from .guards import Guards
from .hardcoded import hardcoded_backends, hardcoded_devices
from .loads import unmapped_loads
from .questions import Oracle

# Only the statements that hold one of these words are looked at, and only those are parsed.
WORDS = ("cuda", "nccl", "NCCL")
TORCH_LOAD = re.compile(r"torch(?:\.load\b| as | import [^\n]*\bload\b)")


def hits_in(module: Module, oracle: Oracle) -> list[Hit]:
    text = module.source.text
    loads = "load" in text and TORCH_LOAD.search(text) is not None
    if not loads and not any(word in text for word in WORDS):
        return []
    file = File(module, [*WORDS, *["load"] * loads])
    guards = Guards(file, oracle)
    rules = hardcoded_devices, hardcoded_backends, cuda_only_apis, cuda_only_tests, unmapped_loads
    return [hit for rule in rules for hit in rule(file, guards)]
