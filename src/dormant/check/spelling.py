"""What a name is taken to mean when nothing else is known of it. The manual prints this table."""

import functools
import re

from ..source_files.syntax import split_words

TABLE: dict[str, re.Pattern[str]] = {}


def _row(meaning: str, pattern: str) -> re.Pattern[str]:
    return TABLE.setdefault(meaning, re.compile(pattern))


CUDA = _row(
    "A word for CUDA",
    r"cuda\w*|cudnn|n?gpus?|nccl|nvidia|nvml|rocm|hip|sm\d*|capability|hopper|ampere|blackwell",
)
ACCELERATOR = _row(
    "A word for another accelerator", "npu|xpu|mps|mlu|musa|hpu|tpu|xla|neuron|ascend|habana"
)
ASKING = _row(
    "With one of these words too, a name asks whether there is such a device",
    r"is|has|have|can|use|using|with|on|avail\w*|enabled?|support\w*|found|ok",
)
COUNTING = _row(
    "So does one that has no other words but these",
    "n|num|count|ids?|idx|index|devices?|multi|torch|per|node",
)
DENIAL = _row("These words turn the question round", "no|not|non|disabled?|without|skip")
NEEDS_CUDA = _row("A decorator that is a guard", r"(?:require|need|only|register).*(?:cuda|gpu)")
EXIT = _row("A call that does not return", r"\w*\.(?:_?exit|quit|skipTest)|\w*parser\.error")
DEVICE = _row(
    "A parameter, variable or key that holds a device",
    r"(?i)(?:.*_)?(?:device(?:_type|_name|_str|_map)?|dev|map_location)",
)
BACKEND = _row("One that holds a backend", r"(?i)(?:.*_)?backend(?:_name)?")
INDEX = _row("One that holds an index", r"(?i)(?:\w+_)?rank")
OFFLOAD = _row("A statement that offloads", r"(?:\.cpu\(|\.to\(\W*cpu[^()]*)\)+$|offload\w*\(")
SIZE = _row("What only a tensor with dimensions is asked", r"\.(?:shape\[|size\()-?\d")
SETTINGS = _row(
    "One that holds settings, and is no tensor",
    r"(?i)(?:.*_)?(?:self|cls|args|opts?|options|c(?:on)?fi?g|flags|settings|hparams|ctx|env)",
)
ON_THE_CPU = _row(
    "A word for what is saved from the CPU",
    "dataloader|sampler|scheduler|rng|statistics|dataset|examples|features|vocab|config|quantized",
)
CHECKPOINT = _row(
    "A word for a checkpoint", "checkpoint|ch?kpt|resume|state|weights|optimizer|model"
)
PUBLISHED = _row("A word for what others have saved", "download|url|hub")


@functools.cache
def answer_on_cuda(name: str) -> bool | None:
    """Return what a name such as `use_gpu` or `is_npu_available` is on CUDA, or else None."""
    words = () if " " in name else split_words(name)
    for device, answer in ((CUDA, True), (ACCELERATOR, False)):
        rest = [word for word in words if not device.fullmatch(word) and not DENIAL.fullmatch(word)]
        is_question = any(map(ASKING.fullmatch, rest)) or all(map(COUNTING.fullmatch, rest))
        if is_question and any(map(device.fullmatch, words)):
            return answer != any(map(DENIAL.fullmatch, words))
    return None
