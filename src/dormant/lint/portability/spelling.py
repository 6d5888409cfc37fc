"""What a name is taken to mean when nothing else is known of it. The manual prints this table."""

import functools
import re
from typing import NamedTuple

from ...hardware.vendors import BUILT_IN
from ..reading.syntax import split_words


class Spelling(NamedTuple):
    meaning: str
    pattern: re.Pattern[str]

    def matches(self, text: str) -> bool:
        return self.pattern.fullmatch(text) is not None

    def is_in(self, name: str) -> bool:
        """As one of the words that the name is made of."""
        return any(map(self.matches, split_words(name)))


TABLE: list[Spelling] = []


def _row(meaning: str, *patterns: str) -> Spelling:
    TABLE.append(Spelling(meaning, re.compile("|".join(patterns))))
    return TABLE[-1]


CUDA = _row(
    "A word for CUDA",
    r"cuda\w*|cudnn|n?gpus?|nccl|nvidia|nvml|rocm|hip|sm\d+|capability|hopper|ampere|blackwell",
)
ACCELERATOR = _row(
    "A word for another accelerator",
    *sorted({vendor.kind for vendor in BUILT_IN} - {"cuda"} | {"xla", "ascend", "habana"}),
)
OTHER_BACKEND = _row(
    "Another backend", *sorted({vendor.backend for vendor in BUILT_IN} - {"nccl"} | {"gloo", "mpi"})
)
ASKING = _row(
    "With one of these words too, a name asks whether there is such a device",
    r"is|has|have|can|use|using|with|on|avail\w*|enabled?|support\w*|found|ok",
)
COUNTING = _row(
    "So does one that has no other words but these",
    "n|num|count|ids?|index|devices?|multi|torch|test|run|per|node|accelerator",
)
DENIAL = _row("These words turn the question round", "no|not|non|disabled?|without|skip")
CHECK = _row(
    "A call or a decorator with one of these words lets by only the device that it names",
    r"requires?|assert|check|ensure|importorskip|only|register\w*|impl|op|kernel|dispatch|run",
)
EXIT = _row(
    "A call that does not return",
    r"(?:.*\.)?_?exit|quit|\w*parser\.error|(?:pytest|self)\.(?:skip|skipTest|xfail|fail)",
)
NEEDS_CUDA = _row(
    "The message of an error by which code refuses to go on without CUDA",
    r"(?is).*(?:\b(?:requires?|needs?|only|no)\b[\w -]{0,30}\bcuda\b(?![ _-]?(?:graph|\d|>))"
    r"|\bcuda\b[\w ]{0,12} (?:required|needed|not available|unavailable)).*",
)
IMPORTING = _row("A word for a call that imports the module that it is given", "import")
FINDS_A_DEVICE = _row(
    "A call that finds the accelerator", r"\w*(?:accelerator|available_device)\w*"
)
NVIDIA_CODE = _row(
    "An imported name that stands for a CUDA extension",
    r".*(?:_cuda\.\w+|nvrtc.*|(?:NCCL|Nccl)[A-Z][a-z].*)",
)
DEVICE = _row(
    "A parameter, variable or key that holds a device",
    r"(?i)(?:.*_)?(?:device(?:_type|_name|_str|_map)?|dev|map_location)",
)
BACKEND = _row("One that holds a backend", r"(?i)(?:.*_)?backend(?:_name)?")
INDEX = _row("One that holds an index", r"(?i)(?:\w+_)?(?:rank|gpu_(?:id|idx|index))|gpu")
MODEL = _row("One that has a device of its own", "model|module|tensor|weight|param")
SETTINGS = _row(
    "One that holds settings, and is no tensor",
    r"(?i)(?:.*[._])?(?:self|cls|args|opts?|options|c(?:on)?fi?g|flags|settings|hparams|ctx|env)",
)
ON_THE_ACCELERATOR = _row(
    'One that means "is on the accelerator"', r"_?(?:\w+_)?(?:on_device|(?:on|is)_accelerator)"
)
ON_THE_CPU = _row(
    "A word for what is saved from the CPU",
    "dataloader|sampler|scheduler|rng|statistics|dataset|examples|features|vocab|config|quantized",
)
CHECKPOINT = _row("A word for a checkpoint", "checkpoint|ckpt|resume|state|weights|optimizer")
PUBLISHED = _row("A word for what others have saved", "download|url|hub|pretrained")
RANK = _row("A word for a rank", "rank")


def is_alternative(word: str) -> bool:
    """Whether it names a device or a backend that is not CUDA's."""
    return word == "cpu" or ACCELERATOR.matches(word) or OTHER_BACKEND.matches(word)


@functools.cache
def answer_elsewhere(name: str) -> bool | None:
    """On another accelerator, the answer to the question that a name asks, if it asks one."""
    words = () if " " in name else split_words(name)
    for device, answer in ((ACCELERATOR, True), (CUDA, False)):
        rest = [word for word in words if not device.matches(word) and not DENIAL.matches(word)]
        is_asked = any(map(ASKING.matches, rest)) or all(map(COUNTING.matches, rest))
        if is_asked and any(map(device.matches, words)):
            return answer != any(map(DENIAL.matches, words))
    return None
