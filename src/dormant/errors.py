"""The errors that dormant raises on purpose."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class DormantError(Exception):
    """dormant cannot do what was asked. The message names the cause."""

    __module__ = "dormant"


class UnknownNameError(DormantError, ValueError):
    """A rule, machine, setting or kind of device that does not exist."""


def unknown(what: str, name: object, known: "Iterable[str]") -> UnknownNameError:
    from difflib import get_close_matches

    known = list(known)
    guess = "".join(f" Did you mean {close!r}?" for close in get_close_matches(str(name), known, 1))
    return UnknownNameError(f"unknown {what} {name!r}.{guess} Known: {', '.join(known)}.")
