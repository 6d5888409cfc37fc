"""How far a script is followed.

Following all that a training script does in its dependencies would take a minute. But the order
rules care only for what comes before it chooses its devices, or before a child uses one. So its
own code is traced first, to find that line, and the dependencies are then followed up to there.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ..events import RESTORED, Event, Kind
from .environment import chooses_devices


class Sight(NamedTuple):
    script: str = ""  # these three are empty where no dependency is followed
    last_path: str = ""
    last_line: int = 0


OWN_CODE = Sight()


def _turning_point(events: Iterable[Event]) -> Event | None:
    last = None
    for event in events:
        if chooses_devices(event) and event.value != RESTORED:
            last = event
        elif event.inside:
            uses = (inner for inner in event.inside if inner.kind is Kind.INIT)
            last = _turning_point(event.inside) or next(uses, last)
    return last


def needed_for(script: str, own_events: Iterable[Event]) -> Sight | None:
    """None if the order of what it does cannot matter."""
    last = _turning_point(own_events)
    return Sight(script, last.chain[-1].path, last.chain[-1].line) if last else None
