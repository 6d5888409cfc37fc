"""The environment variables that bear on the driver."""

from collections.abc import Iterable

from ...calls.spellings import SWITCHES
from ...hardware.vendors import BUILT_IN
from ..events import COMPUTED, RESTORED, Event, Kind
from .values import Const, External, Value, texts

# For each backend, the variables that choose its devices.
VISIBILITY = {
    vendor.kind: {name for v in BUILT_IN if v.kind == vendor.kind for name in v.variables}
    for vendor in BUILT_IN
}
WATCHED = frozenset(SWITCHES).union(*VISIBILITY.values())
ENVIRON = External("os.environ")


def writes(pairs: Iterable[tuple[Value, Value]]) -> list[Event]:
    return [
        Event(Kind.SET, name, _spelled(name, value))
        for key, value in pairs
        for name in texts(key)
        if name in WATCHED
    ]


def _spelled(name: str, value: Value) -> str:
    if isinstance(value, Const) and value.unless == name:  # what the variable held before
        return RESTORED
    return str(value.value) if isinstance(value, Const) and not value.unless else COMPUTED


def chooses_devices(event: Event) -> bool:
    return event.kind is Kind.SET and event.subject not in SWITCHES


def is_switched_off(call: str, variables: dict[str, str]) -> bool:
    return any(
        variables.get(name) == value and call.startswith(calls)
        for name, (value, calls) in SWITCHES.items()
    )
