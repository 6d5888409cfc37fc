"""Device calls that failed, and what had started the driver before them."""

from ..calls.errors import NOT_INITIALIZED
from .blame import Blame
from .recording import Event

CODES = {
    1: "invalid argument",
    2: "out of memory",
    NOT_INITIALIZED: "initialization error",
    100: "no CUDA-capable device is detected",
    101: "invalid device ordinal",
    201: "invalid device context",
    801: "operation not supported",
}


def error_text(failure: Event) -> str:
    code = failure.fields.get("code")
    if code is None:
        return '"{}"'.format(str(failure.fields.get("message")).partition(". ")[0])
    return f"error {code} ({CODES[code]})" if code in CODES else f"error {code}"


def describe_failure(failure: Event) -> str:
    caller = failure.name if failure.is_native else "torch"
    return f"{caller} failed here with {error_text(failure)}"


def last_failure(blame: Blame) -> str:
    """A sentence on the last device call that failed, beside the earlier initialiser."""
    failure = max(blame.run.events("failure"), key=lambda event: event.time, default=None)
    if failure is None:
        return ""
    where = str(blame.line(failure))
    text = f"A device call had failed at {where}, with {error_text(failure)}."
    start = failure.process.initialiser(failure.backend)
    if start and str(blame.line(start)) != where:
        text += f" The driver was first started at {blame.line(start)}."
    return text
